import type { Codec } from "../contract/codec.js";
import { defineCodec } from "../contract/define.js";
import { CodecError, checkMagnitudes } from "../errors.js";
import { badOption, checkChoice } from "../options.js";

const CALIBRATIONS = ["min-max", "percentile", "least-error"] as const;

export interface AffineOptions {
  /** How `train` chooses the range; `min-max` by default. Values outside it are clipped. */
  readonly calibration?: (typeof CALIBRATIONS)[number];
  /** For `percentile`: the range runs from 100 less this percentile to this one. 99.9 by default. */
  readonly percentile?: number;
}

/** value = scale × (code − zeroPoint). The zero point is an integer, so a zero within the range is exact. */
interface Mapping {
  readonly scale: number;
  readonly zeroPoint: number;
}

const TOP_CODE = 255;
const LARGEST_F32 = 3.4028234663852886e38;

function mappingFor(least: number, greatest: number): Mapping {
  const scale = (greatest - least) / TOP_CODE || Math.abs(least) || 1;
  return { scale, zeroPoint: Math.round(0 - least / scale) || 0 };
}

function valueAt({ scale, zeroPoint }: Mapping, code: number): number {
  return Math.max(-LARGEST_F32, Math.min(scale * (code - zeroPoint), LARGEST_F32));
}

function quantile(sorted: Float32Array, fraction: number): number {
  return sorted[Math.round(fraction * (sorted.length - 1))];
}

/** How many of the sorted values are below `bound`. */
function countBelow(sorted: Float32Array, bound: number): number {
  let low = 0;
  for (let high = sorted.length; low < high; ) {
    const middle = (low + high) >>> 1;
    if (sorted[middle] < bound) low = middle + 1;
    else high = middle;
  }
  return low;
}

/** A mapping's squared error on the samples, less a constant, in time that hardly depends on their number. */
function errorMeter(sorted: Float32Array): (mapping: Mapping) => number {
  const centre = quantile(sorted, 0.5);
  const sums = new Float64Array(sorted.length + 1);
  for (let index = 0; index < sorted.length; index++) sums[index + 1] = sums[index] + (sorted[index] - centre);
  return (mapping) => {
    let error = 0;
    for (let code = 0, start = 0; code <= TOP_CODE; code++) {
      const end = code === TOP_CODE ? sorted.length : countBelow(sorted, valueAt(mapping, code + 0.5));
      const value = valueAt(mapping, code) - centre;
      error += value * (value * (end - start) - 2 * (sums[end] - sums[start]));
      start = end;
    }
    return error;
  };
}

/** Starts from the whole range and moves each end in turn, by ever finer steps, while the error falls. */
function leastErrorMapping(sorted: Float32Array): Mapping {
  const errorOf = errorMeter(sorted);
  let ends = [sorted[0], sorted[sorted.length - 1]];
  let leastError = errorOf(mappingFor(ends[0], ends[1]));
  for (const fraction of [1 / 32, 1 / 32, 1 / 256, 1 / 256, 1 / 2048]) {
    for (const end of [0, 1]) {
      const from = ends;
      for (let steps = -31; steps <= 31; steps++) {
        const tried = from.with(end, from[end] + steps * fraction * (from[1] - from[0]));
        const error = errorOf(mappingFor(tried[0], tried[1]));
        if (error >= leastError) continue;
        ends = tried;
        leastError = error;
      }
    }
  }
  return mappingFor(ends[0], ends[1]);
}

function calibrate(samples: Float32Array, { calibration, percentile }: Required<AffineOptions>): Mapping {
  if (samples.length === 0) {
    throw new CodecError(
      "affine",
      "bad-length",
      "found no samples; expected at least one.",
      "train on typical values.",
    );
  }
  checkMagnitudes("affine", samples);
  const sorted = samples.toSorted();
  if (calibration === "least-error") return leastErrorMapping(sorted);
  const kept = calibration === "percentile" ? percentile / 100 : 1;
  return mappingFor(quantile(sorted, 1 - kept), quantile(sorted, kept));
}

export function affineCodec(options: AffineOptions): Codec<"tensor.f32", "tensor.u8"> {
  const { calibration = "min-max", percentile = 99.9 } = options;
  checkChoice("affine", "calibration", calibration, CALIBRATIONS);
  if (!(percentile > 50 && percentile <= 100))
    throw badOption("affine", "percentile", percentile, "above 50, up to 100");
  return defineCodec({
    name: "affine",
    input: "tensor.f32",
    output: "tensor.u8",
    training: {
      fit: (samples): Mapping => calibrate(samples, { calibration, percentile }),
      save: (mapping) => ({ ...mapping }),
      restore(saved) {
        const { scale, zeroPoint } = Object(saved);
        return Number.isFinite(scale) && scale > 0 && Number.isInteger(zeroPoint) ? { scale, zeroPoint } : undefined;
      },
    },
    encode(values, { state: { scale, zeroPoint } }) {
      checkMagnitudes("affine", values);
      // This array clips and rounds, ties to even, as it stores.
      const codes = new Uint8ClampedArray(values.length);
      for (let index = 0; index < values.length; index++) codes[index] = values[index] / scale + zeroPoint;
      return new Uint8Array(codes.buffer);
    },
    decode(codes, { state }) {
      const table = Float32Array.from({ length: TOP_CODE + 1 }, (_, code) => valueAt(state, code));
      const values = new Float32Array(codes.length);
      for (let index = 0; index < codes.length; index++) values[index] = table[codes[index]];
      return values;
    },
  });
}
