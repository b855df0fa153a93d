import type { Group, Limits } from "../../plan/plan.js";
import type { Kernel } from "../../plan/target.js";
import type { Batch } from "../context/batch.js";

/**
 * Computes `count` columns of a row, from `column`. Elementwise ops take any columns, and ops on heads any whole
 * heads; the rest always compute the whole row. Fused kernels are made of these, so fusing changes no bit.
 */
export type RowTask = (batch: Batch, row: number, column: number, count: number) => void;

/** What the host knows of a kernel. The code that runs it is in worker/binders.ts. */
export interface CpuKernel extends Kernel {
  /** The memory that each thread needs at `Bank.scratch`. */
  scratchBytes?(group: Group): number;
  /** The memory that the threads share at `Workspace.exchangeAt`. */
  exchangeBytes?(group: Group, limits: Limits): number;
}

/** Computes `count` columns, from the first of a tile, for all rows. */
export type ColumnTask = (batch: Batch, rows: number, column: number, count: number) => void;
