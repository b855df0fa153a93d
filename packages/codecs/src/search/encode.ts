import type { BlockFormat } from "@plumbline/vocab/internal";
import type { BlockDescription } from "../blocks/description.js";
import { fromPlanes } from "../blocks/repack.js";
import { notFinite, outOfRange, wholeCount } from "../errors.js";
import { BF16, E4M3, encodeMinifloat, F16, type Overflow } from "../floats/minifloat.js";
import { type Exports, wasmBytes } from "../generated/search.js";
import type { Layout, Planes } from "../layout/layout.js";
import { emptyPlanes } from "../layout/planes.js";
import { repeatWeights, weightsOf } from "./importance.js";
import { Machine } from "./machine.js";
import { rangeOf, settingsOf } from "./settings.js";

export interface EncodeOptions {
  /**
   * For block formats: how much an error matters in each column, such as the mean square of the activations that the
   * column meets. Its length is a row's, and it repeats for each row.
   */
  readonly importance?: Float32Array;
  /** `native` by default. A block format has no infinity, so unless told to saturate it refuses what it cannot hold. */
  readonly overflow?: Overflow;
}

let shared: Machine<Exports> | undefined;

/** Fills `planes` with what the machine has just found. */
export function readPlanes(machine: Machine, layout: Layout, planes: Planes): void {
  const { groupScales, groupOffsets, superScales, superOffsets } = planes;
  planes.low.set(machine.words("LOW_PLANE", planes.low.length));
  planes.high.set(machine.words("HIGH_PLANE", planes.high.length));

  const type = layout.groupScales?.type;
  const groups = groupScales.length * (type === "u4" ? 2 : 1);
  const scales = machine.floats("SCALES", groups);
  const offsets = machine.floats("OFFSETS", groups);
  if (type === "e4m3") {
    for (let group = 0; group < groups; group++) scales[group] /= layout.factor ?? 1;
    encodeMinifloat(E4M3, scales, groupScales as Uint8Array, "error");
  } else if (type === "u4") {
    for (let byte = 0; byte < groupScales.length; byte++) {
      groupScales[byte] = scales[2 * byte] | (scales[2 * byte + 1] << 4);
      groupOffsets[byte] = offsets[2 * byte] | (offsets[2 * byte + 1] << 4);
    }
  } else {
    groupScales.set(scales);
    groupOffsets.set(offsets.subarray(0, groupOffsets.length));
  }

  const oneLevel = type === undefined;
  const floatScales = machine.floats(oneLevel ? "SCALES" : "SUPER_SCALES", superScales.length);
  const floatOffsets = machine.floats(oneLevel ? "OFFSETS" : "SUPER_OFFSETS", superOffsets.length);
  encodeMinifloat(layout.superScales?.type === "bf16" ? BF16 : F16, floatScales, superScales as Uint16Array, "error");
  encodeMinifloat(F16, floatOffsets, superOffsets as Uint16Array, "error");
}

/** Clamps `values`, which start at position `start` of the input, or refuses the first that does not fit. */
export function confine(
  format: string,
  values: Float32Array,
  start: number,
  range: number[],
  overflow?: Overflow,
): void {
  const [least, greatest] = range;
  for (let index = 0; index < values.length; index++) {
    const value = values[index];
    if (value >= least && value <= greatest) continue;
    if (!Number.isFinite(value)) throw notFinite(format, value, start + index);
    const limit = value < 0 ? least : greatest;
    if (overflow !== "saturate") throw outOfRange(format, value, start + index, Math.abs(limit));
    values[index] = limit;
  }
}

/** Searches for the blocks with the least squared error, weighted by importance. Each block is found by itself. */
export function encodeBlocks(
  format: BlockFormat,
  description: BlockDescription,
  values: Float32Array,
  options: EncodeOptions,
): Uint8Array {
  const { layout, blockValues, blockBytes } = description;
  const bytes = new Uint8Array(wholeCount(format, values.length, blockValues, "values") * blockBytes);
  const weights = options.importance && weightsOf(format, options.importance, values.length);
  const settings = settingsOf(description, weights !== undefined);
  const range = rangeOf(settings);
  shared ??= new Machine(wasmBytes());
  const machine = shared;
  machine.configure(description, settings);

  let planes = emptyPlanes(layout, Math.min(machine.capacity, values.length));
  for (let start = 0; start < values.length; start += machine.capacity) {
    const count = Math.min(machine.capacity, values.length - start);
    const staged = machine.floats("VALUES", count);
    staged.set(values.subarray(start, start + count));
    if (!machine.wasm.allWithin(count, ...range)) confine(format, staged, start, range, options.overflow);
    if (weights) repeatWeights(machine.floats("WEIGHTS", count), weights, start);
    machine.wasm.encode(count);

    if (start > 0 && count < machine.capacity) planes = emptyPlanes(layout, count);
    readPlanes(machine, layout, planes);
    const firstByte = (start / blockValues) * blockBytes;
    fromPlanes(format, planes, bytes.subarray(firstByte, firstByte + (count / blockValues) * blockBytes));
  }
  return bytes;
}
