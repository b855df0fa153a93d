import { decodeValues, encodeValues, type Planes, storageOf, toPlanes } from "@plumbline/codecs";
import { BLOCK_FORMATS } from "@plumbline/vocab";
import type { BlockFormat } from "@plumbline/vocab/internal";

export type Distribution = "gaussian" | "heavy-tailed" | "uniform";
export type Role = "scale" | "offset" | "group scale" | "group offset" | "code" | "high code" | "unused";

export interface Bit {
  readonly set: boolean;
  readonly role: Role;
  /** The values of the block that change if this bit is flipped. */
  readonly reaches: readonly number[];
}

export interface Study {
  readonly format: BlockFormat;
  readonly bitsPerValue: number;
  /** The root-mean-square error, over the values' own. */
  readonly error: number;
  /** Counts of errors in equal bins from −`span` to `span`. The end bins take what lies beyond. */
  readonly histogram: { readonly span: number; readonly counts: readonly number[] };
  /** The first block: its values before and after, and each byte's bits, highest first. */
  readonly original: Float32Array;
  readonly decoded: Float32Array;
  readonly bytes: readonly (readonly Bit[])[];
}

export type Score = Pick<Study, "format" | "bitsPerValue" | "error">;

const COUNT = 65_536;
const BINS = 41;
const ROLES: Partial<Record<keyof Planes, Role>> = {
  superScales: "scale",
  superOffsets: "offset",
  groupScales: "group scale",
  groupOffsets: "group offset",
  low: "code",
  high: "high code",
};

function rms(values: Float32Array): number {
  return Math.sqrt(values.reduce((sum, value) => sum + value * value, 0) / values.length);
}

/** The same values on every visit, with a root mean square of 1. */
function draw(distribution: Distribution): Float32Array {
  let seed = 2024;
  const uniform = (): number => {
    seed = (seed * 48_271) % 2_147_483_647;
    return seed / 2_147_483_647;
  };
  const gaussian = (): number => Math.sqrt(-2 * Math.log(uniform())) * Math.cos(2 * Math.PI * uniform());
  const draws = {
    gaussian,
    "heavy-tailed": () => gaussian() * Math.exp(0.7 * gaussian()),
    uniform: () => uniform() - 0.5,
  };
  const values = Float32Array.from({ length: COUNT }, draws[distribution]);
  const scale = rms(values);
  return values.map((value) => value / scale);
}

/** Learns what each bit does by flipping it, so that no format's layout is written down here. */
function bitsOf(format: BlockFormat, block: Uint8Array): Bit[][] {
  const planes = toPlanes(format, block);
  const values = decodeValues(format, block);
  const names = Object.keys(ROLES) as (keyof Planes)[];
  return Array.from(block, (byte, at) =>
    [128, 64, 32, 16, 8, 4, 2, 1].map((mask) => {
      const flipped = block.with(at, byte ^ mask);
      const otherPlanes = toPlanes(format, flipped);
      const otherValues = decodeValues(format, flipped);
      const plane = names.find((name) => planes[name].join() !== otherPlanes[name].join());
      const reaches = [...values.keys()].filter((index) => values[index] !== otherValues[index]);
      return { set: (byte & mask) !== 0, role: (plane && ROLES[plane]) ?? "unused", reaches };
    }),
  );
}

function histogramOf(errors: Float32Array): Study["histogram"] {
  const span = Number((4 * rms(errors)).toPrecision(1));
  const counts = new Array<number>(BINS).fill(0);
  for (const error of errors)
    counts[Math.min(Math.max(Math.floor((BINS * (error + span)) / (2 * span)), 0), BINS - 1)]++;
  return { span, counts };
}

function roundTrip(
  format: BlockFormat,
  values: Float32Array,
): { stored: Uint8Array; errors: Float32Array; score: Score } {
  const stored = encodeValues(format, values);
  const errors = decodeValues(format, stored).map((value, index) => value - values[index]);
  return { stored, errors, score: { format, bitsPerValue: (8 * stored.length) / values.length, error: rms(errors) } };
}

export function study(format: BlockFormat, distribution: Distribution): Study {
  const values = draw(distribution);
  const { stored, errors, score } = roundTrip(format, values);
  const { blockBytes, blockValues } = storageOf(format);
  const block = stored.slice(0, blockBytes);
  return {
    ...score,
    histogram: histogramOf(errors),
    original: values.slice(0, blockValues),
    decoded: decodeValues(format, block),
    bytes: bitsOf(format, block),
  };
}

export function scoreAll(distribution: Distribution): Score[] {
  const values = draw(distribution);
  return BLOCK_FORMATS.map((format) => roundTrip(format, values).score);
}
