import type { Group, Limits } from "../../plan/plan.js";
import type { Kernel } from "../../plan/target.js";
import type { Batch } from "../context/batch.js";
import type { Site } from "../context/site.js";
import type { Phase } from "../context/team.js";

/**
 * Computes `count` columns of a row, from `column`. Elementwise ops take any columns, and ops on heads any whole
 * heads; the rest always compute the whole row. Fused kernels are made of these, so fusing changes no bit.
 */
export type RowTask = (batch: Batch, row: number, column: number, count: number) => void;

/** The planner reads a kernel's declarations on the host; each worker binds it. */
export interface CpuKernel extends Kernel {
  /** The memory that each thread needs at `Bank.scratch`. */
  scratchBytes?(group: Group): number;
  /** The memory that the threads share at `Workspace.exchangeAt`. */
  exchangeBytes?(group: Group, limits: Limits): number;
  /** The phases that run the group. Threads meet between one and the next. */
  bind(group: Group, site: Site): Phase[];
}
