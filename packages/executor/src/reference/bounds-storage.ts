// How far what a kernel stores in a cache or a recurrent state can be from what the reference does.
import type { CacheFormat, StateFormat } from "@plumbline/vocab";
import { cacheFormatOf } from "../backend/cache-format.js";
import { E4M3 } from "../backend/emulation.js";
import { stateFormatOf } from "../backend/recurrence.js";
import {
  asHalves,
  asInt8,
  type Bounded,
  bounded,
  DIVISION,
  F16_TINY,
  reach,
  roundings,
  slice,
  TINY,
  unknown,
} from "./bounds-arithmetic.js";
import { boundedRun, greatestOf, widened } from "./bounds-emulated.js";
import type { BoundedEntry } from "./bounds-ops.js";
import { f16Spacing, roundToF16, roundToInt8 } from "./rounding.js";
import {
  type CacheWriter,
  cacheRuns,
  fp8Of,
  roundToQ8,
  STATE_ROUNDINGS,
  type StateWriter,
  stateColumns,
} from "./storage.js";

function asFp8(x: Bounded): Bounded {
  return boundedRun(fp8Of(x.values), x, undefined);
}

/** The codes are those of `int8/g32`. The scale then goes to either f16 neighbour, or to zero if it is subnormal. */
function asQ8(x: Bounded): Bounded {
  const [least, most] = widened(greatestOf(x)).map((size) => size / 127);
  const coded = asInt8(x, roundToInt8(x.values));
  const rounded = roundToQ8(x.values);
  return bounded(rounded, (i) => {
    const size = reach(coded, i);
    if (size === 0) return 0;
    const rescaling = Math.min(127, size / least) * f16Spacing(most) + (least < F16_TINY ? size : 0);
    return coded.errors[i] + Math.abs(coded.values[i] - rounded[i]) + rescaling;
  });
}

const CACHE_BOUNDS: Record<CacheFormat, (run: Bounded) => Bounded> = {
  f32: (run) => run,
  f16: (run) => asHalves(run, run.values.map(roundToF16)),
  q8_0: asQ8,
  fp8: asFp8,
};

export function kvWrite(node: CacheWriter, key: Bounded, value: Bounded): BoundedEntry {
  const bound = CACHE_BOUNDS[cacheFormatOf(node)];
  const stored = (row: Bounded): Bounded => {
    const out = unknown(row.values.length);
    for (const { start, end } of cacheRuns(node)) {
      const { values, errors } = bound(slice(row, start, end - start));
      out.values.set(values, start);
      out.errors.set(errors, start);
    }
    return out;
  };
  return { key: stored(key), value: stored(value) };
}

/** Kernels round a state as the reference does, so a value is in doubt only where its range holds a tie. */
function asNearest({ values, errors }: Bounded, round: (value: number) => number): Bounded {
  const rounded = values.map(round);
  return bounded(rounded, (i) =>
    Math.max(round(values[i] + errors[i]) - rounded[i], rounded[i] - round(values[i] - errors[i])),
  );
}

/** Half the spacing: of normal values, over their size; and of subnormal ones, before any scale. */
const HALF_SPACINGS: Record<Exclude<StateFormat, "f32">, { relative: number; least: number }> = {
  f16: { relative: 2 ** -11, least: 2 ** -25 },
  bf16: { relative: 2 ** -8, least: TINY },
  fp8: { relative: 2 ** -4 + roundings(2 * DIVISION + 3), least: 2 ** -10 },
};

/**
 * Each error of a recurrence's state is the length of its column's. After rounding, that is at most the length of the
 * single values' doubts, which are mostly none; and at most what it was, plus how far each side's rounding moves it.
 */
function roundColumn(column: Bounded, format: keyof typeof HALF_SPACINGS): { values: Float32Array; error: number } {
  const { values, errors } = format === "fp8" ? asFp8(column) : asNearest(column, STATE_ROUNDINGS[format]);
  const { relative, least } = HALF_SPACINGS[format];
  const [before] = column.errors;
  const scale = format === "fp8" ? widened(greatestOf(column))[1] / E4M3.largest : 1;
  const ours = Math.hypot(...values.map((value, i) => value - column.values[i]));
  const theirs =
    relative * (Math.hypot(...column.values) + before) +
    Math.sqrt(values.length) * (least * scale + E4M3.largest * TINY);
  return { values, error: Math.min(Math.hypot(...errors), before + ours + theirs) };
}

export function roundState(node: StateWriter, state: Bounded): void {
  const format = stateFormatOf(node);
  if (format === "f32") return;
  if (node.op === "conv1d_update") {
    const { values, errors } = asNearest(state, STATE_ROUNDINGS[format]);
    state.values.set(values);
    state.errors.set(errors);
    return;
  }
  for (const indices of stateColumns(node)) {
    const column = {
      values: Float32Array.from(indices, (index) => state.values[index]),
      errors: Float64Array.from(indices, (index) => state.errors[index]),
    };
    const { values, error } = roundColumn(column, format);
    for (const [row, index] of indices.entries()) {
      state.values[index] = values[row];
      state.errors[index] = error;
    }
  }
}
