// What a KV cache gives back of the values that it is given.

import type { NodeOf } from "@plumbline/ir";
import type { CacheSpec } from "@plumbline/ir/internal";
import type { CacheFormat } from "@plumbline/vocab/internal";
import { PAGE_TOKENS, type Span } from "../../backend/backend.js";
import { cacheFormatOf, SCALED_RUN } from "../../backend/cache-format.js";
import type { PlannedNode } from "../../plan/plan.js";
import { asHalves, asInt8, type Bounded, bounded, reach, slice, unknown } from "../bounded.js";
import { asFp8, greatestOf, roundToFp8, widened } from "../emulated.js";
import { type CacheEntry, operands, type ReferenceOp, type Rule } from "../op.js";
import { f16Spacing, INT8_GROUP, largestMagnitude, roundHalfToEven, roundToF16, roundToInt8 } from "../rounding.js";

type CacheWriter = NodeOf<"kv_write"> & PlannedNode;

export function cacheIndex({ keep = 0 }: CacheSpec, span: Span, position: number): number {
  const pages = span.windowPages?.[keep] ?? span.pages;
  return pages[Math.floor(position / PAGE_TOKENS)] * PAGE_TOKENS + (position % PAGE_TOKENS);
}

/** As in ggml, the codes are chosen before the scale is rounded to f16. */
function roundToQ8(block: Float32Array): Float32Array {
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
function cacheRuns(node: CacheWriter, width: number): { start: number; end: number }[] {
  const size = width / node.heads;
  const length = cacheFormatOf(node) === "q8_0" ? INT8_GROUP : SCALED_RUN;
  const runs = [];
  for (let head = 0; head < width; head += size) {
    for (let start = head; start < head + size; start += length) {
      runs.push({ start, end: Math.min(start + length, head + size) });
    }
  }
  return runs;
}

function kvWrite(node: CacheWriter, key: Float32Array, value: Float32Array = new Float32Array()): CacheEntry {
  const round = CACHE_ROUNDINGS[cacheFormatOf(node)];
  const stored = (row: Float32Array): Float32Array => {
    const out = new Float32Array(row.length);
    for (const { start, end } of cacheRuns(node, row.length)) out.set(round(row.subarray(start, end)), start);
    return out;
  };
  return { key: stored(key), value: stored(value) };
}

/** The codes are those of `int8/g32`. The scale then goes to either f16 neighbour. */
function asQ8(x: Bounded): Bounded {
  const [least, most] = widened(greatestOf(x)).map((size) => size / 127);
  const coded = asInt8(x, roundToInt8(x.values));
  const rounded = roundToQ8(x.values);
  return bounded(rounded, (i) => {
    const size = reach(coded, i);
    if (size === 0) return 0;
    const rescaling = Math.min(127, size / least) * f16Spacing(most);
    return coded.errors[i] + Math.abs(coded.values[i] - rounded[i]) + rescaling;
  });
}

const CACHE_BOUNDS: Record<CacheFormat, (run: Bounded) => Bounded> = {
  f32: (run) => run,
  f16: (run) => asHalves(run, run.values.map(roundToF16)),
  q8_0: asQ8,
  fp8: asFp8,
};

function kvWriteBound(node: CacheWriter, key: Bounded, value = unknown(0)): CacheEntry<Bounded> {
  const bound = CACHE_BOUNDS[cacheFormatOf(node)];
  const stored = (row: Bounded): Bounded => {
    const out = unknown(row.values.length);
    for (const { start, end } of cacheRuns(node, row.values.length)) {
      const { values, errors } = bound(slice(row, start, end - start));
      out.values.set(values, start);
      out.errors.set(errors, start);
    }
    return out;
  };
  return { key: stored(key), value: stored(value) };
}

function writing<Value>(
  entryOf: (node: CacheWriter, key: Value, value?: Value) => CacheEntry<Value>,
): Rule<"kv_write", Value> {
  return (node, rows, { caches }) => {
    const cache = caches.get(node.name) ?? [];
    caches.set(node.name, cache);
    for (const row of rows) {
      const [key, value] = operands(node, row);
      cache[cacheIndex(node, row.span, row.position)] = entryOf(node, key, value);
    }
    return [];
  };
}

export const kvWriteOp: ReferenceOp<"kv_write"> = { compute: writing(kvWrite), bound: writing(kvWriteBound) };
