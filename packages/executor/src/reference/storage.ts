// What a cache or a recurrent state gives back of the values that it is given.
import type { NodeOf } from "@plumbline/ir";
import type { CacheFormat, StateFormat } from "@plumbline/vocab";
import { cacheFormatOf, SCALED_RUN } from "../backend/cache-format.js";
import { E4M3, type Emulation } from "../backend/emulation.js";
import { type Recurrence, stateFormatOf } from "../backend/recurrence.js";
import type { PlannedNode } from "../plan/plan.js";
import { emulateRun, nearestOn } from "./emulated.js";
import type { CacheEntry } from "./ops.js";
import { exponentOf, INT8_GROUP, largestMagnitude, roundHalfToEven, roundToF16 } from "./rounding.js";

export type CacheWriter = NodeOf<"kv_write"> & PlannedNode;
export type StateWriter = (NodeOf<"conv1d_update"> | Recurrence) & PlannedNode;

/** E4M3 codes that all share one f32 scale. */
export function fp8Of({ length }: Float32Array): Emulation {
  return { grid: E4M3, scale: "f32", group: length };
}

function roundToFp8(run: Float32Array): Float32Array {
  return emulateRun(fp8Of(run), run, undefined);
}

/** As in ggml, the codes are chosen before the scale is rounded to f16. */
export function roundToQ8(block: Float32Array): Float32Array {
  const scale = Math.fround(largestMagnitude(block) / 127);
  return block.map((value) => (scale === 0 ? 0 : roundHalfToEven(value / scale) * roundToF16(scale)));
}

const CACHE_ROUNDINGS: Record<CacheFormat, (run: Float32Array) => Float32Array> = {
  f32: (run) => run,
  f16: (run) => run.map(roundToF16),
  q8_0: roundToQ8,
  fp8: roundToFp8,
};

/** The runs of a key or a value that are rounded together. None crosses from one head into the next. */
export function cacheRuns(node: CacheWriter): { start: number; end: number }[] {
  const { heads, headDim } = node;
  const length = cacheFormatOf(node) === "q8_0" ? INT8_GROUP : SCALED_RUN;
  const runs = [];
  for (let head = 0; head < heads * headDim; head += headDim) {
    for (let start = head; start < head + headDim; start += length) {
      runs.push({ start, end: Math.min(start + length, head + headDim) });
    }
  }
  return runs;
}

export function kvWrite(node: CacheWriter, key: Float32Array, value: Float32Array): CacheEntry {
  const round = CACHE_ROUNDINGS[cacheFormatOf(node)];
  const stored = (row: Float32Array): Float32Array => {
    const out = new Float32Array(row.length);
    for (const { start, end } of cacheRuns(node)) out.set(round(row.subarray(start, end)), start);
    return out;
  };
  return { key: stored(key), value: stored(value) };
}

function roundToBf16(x: number): number {
  const spacing = 2 ** (Math.max(exponentOf(x), -126) - 7);
  return Number.isFinite(x) ? roundHalfToEven(x / spacing) * spacing : x;
}

/** For a value that has no scale. */
export const STATE_ROUNDINGS: Record<StateFormat, (value: number) => number> = {
  f32: (value) => value,
  f16: roundToF16,
  bf16: roundToBf16,
  fp8: (value) => nearestOn(E4M3, value),
};

/** The indices of each column of each head of a recurrence's state. */
export function stateColumns({ heads, keyDim, valueDim }: Recurrence): number[][] {
  return Array.from({ length: heads * valueDim }, (_, column) => {
    const top = Math.floor(column / valueDim) * keyDim * valueDim + (column % valueDim);
    return Array.from({ length: keyDim }, (_, row) => top + row * valueDim);
  });
}

/** Follows each row, whose own result is of the state before this. So no result depends on how rows fall into steps. */
export function roundState(node: StateWriter, state: Float32Array): void {
  const format = stateFormatOf(node);
  if (format === "f32") return;
  if (format !== "fp8" || node.op === "conv1d_update") state.set(state.map(STATE_ROUNDINGS[format]));
  else {
    for (const column of stateColumns(node)) {
      const rounded = roundToFp8(Float32Array.from(column, (index) => state[index]));
      for (const [row, index] of column.entries()) state[index] = rounded[row];
    }
  }
}
