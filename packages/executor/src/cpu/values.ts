import type { Rope } from "@plumbline/ir";
import type { Format } from "@plumbline/vocab";
import { PAGE_TOKENS } from "../backend/backend.js";
import { type CacheUser, cachedBytes, cacheFormatOf, storedValueDim } from "../backend/cache-format.js";
import { hasScales, type State, stateFormatOf, VALUE_BYTES } from "../backend/recurrence.js";
import { roundUp } from "../base/counting.js";
import type { Group, PlannedNode } from "../plan/plan.js";
import { BLOCK_VALUES } from "./tiling.js";

/** Two threads that write to one cache line slow each other, and some processors fetch lines in pairs. */
const ALIGNMENT = 128;
export const LINE_WORDS = ALIGNMENT / 4;

export function aligned(bytes: number): number {
  return roundUp(bytes, ALIGNMENT);
}

/** See assembly/quantize.ts: each block is there as bytes and as 16-bit integers, each time with a summary. */
export function quantizedRowBytes(width: number): number {
  return (width / BLOCK_VALUES) * (3 * BLOCK_VALUES + 2 * 32);
}

export const INT13_GROUP = 128;

/** A row of activations in a format. All but these three are kept as f32. */
export function activationRowBytes(format: Format | undefined, width: number): number {
  if (format === "int13/g128") return Math.ceil(width / INT13_GROUP) * (2 * INT13_GROUP + 16);
  if (format === "int15/g32") return 2 * quantizedRowBytes(width);
  return format === "int8/g32" ? quantizedRowBytes(width) : 4 * width;
}

export function rowBytesOf({ pipeline, width }: PlannedNode): number {
  return activationRowBytes(pipeline.output, width);
}

/** The values that never leave a group, which the plan gives no place. */
export function temporariesOf(group: Group): PlannedNode[] {
  return group.nodes.filter((node) => node.width > 0 && !group.outputs.includes(node.name));
}

/** Up to this many rows, each thread repeats a little work into temporaries of its own rather than wait for it. */
export const FEW_ROWS = 2;

/** A thread has room of its own for at least this many columns of every row of a temporary. */
export const OWN_COLUMNS = 256;

/** A temporary's room in the memory that threads share, and in each one's own. */
export function sharedBytes(node: PlannedNode, rows: number): number {
  return aligned(rows * rowBytesOf(node));
}

export function ownBytes(node: PlannedNode, rows: number): number {
  return Math.max(sharedBytes(node, FEW_ROWS), 4 * rows * OWN_COLUMNS);
}

/** `Format` in assembly/floats.ts. */
export const FORMAT_CODES = { f32: 0, f16: 1, bf16: 2, fp8: 3, q8_0: 4 } as const;

/** One head's keys and values in one page; see assembly/cache.ts. */
export function cacheHeadBytes(node: CacheUser, format = cacheFormatOf(node)): number {
  return (
    PAGE_TOKENS * (cachedBytes(format, node.headDim) + cachedBytes(format, roundUp(storedValueDim(node), PAGE_TOKENS)))
  );
}

/** Equal ropes share one table of turns. */
export function ropeKey({ headDim: _, ...turning }: Rope): string {
  return JSON.stringify(turning);
}

/** A row's turns: a cosine and a signed sine for each rotated dimension. */
export function turnsBytes(rope: Rope): number {
  return 16 * rope.frequencies.length;
}

/** The size of this many columns of a state, in whole strips; see assembly/state.ts. */
export function stripsBytes(node: State & PlannedNode, columns = node.columns): number {
  const format = stateFormatOf(node);
  return roundUp(columns, 16) * (node.height * VALUE_BYTES[format] + (hasScales(node, format) ? 4 : 0));
}

/** What one sequence takes. */
export function stateBytes(node: State & PlannedNode): number {
  return aligned(node.matrices * stripsBytes(node));
}
