// Weights in the formats that have no encoder. Random bits reach every code, sign and scale.
import { decodeValues, encodeValues, layoutOf, storageOf } from "@plumbline/codecs";
import type { WeightFormat } from "@plumbline/ir";
import { DECODE_ONLY_FORMATS } from "@plumbline/vocab";
import type { CarrierFormat, DecodeOnlyFormat } from "@plumbline/vocab/internal";
import type { Random } from "./random.js";

type Unencoded = DecodeOnlyFormat | Extract<CarrierFormat, `int${string}`>;

export function isDecodeOnly(format: WeightFormat): format is Unencoded {
  return format.startsWith("int") || DECODE_ONLY_FORMATS.some((each) => each === format);
}

/** Gives a block of integers a scale and an offset of about the right size, and a zero that is one of its codes. */
function fitTerms(random: Random, format: Unencoded, block: Uint8Array, size: number): void {
  const { codes, superScales, superOffsets, zeros } = layoutOf(format);
  const scale = ((0.2 + random.uniform()) * size) / 2 ** codes.bits;
  const floats = Float32Array.from(superOffsets ? [scale, (-random.uniform() * size) / 2] : [scale]);
  const bytes = encodeValues(superScales?.type ?? "f32", floats);
  block.set(bytes);
  if (zeros) block[bytes.length] = random.below(2 ** codes.bits);
}

/** Blocks of `count` values in all. Each is drawn again until its largest value is between `size / 64` and `size`. */
export function randomBlocks(random: Random, format: Unencoded, count: number, size: number): Uint8Array {
  const { blockValues, blockBytes } = storageOf(format);
  const bytes = new Uint8Array((count / blockValues) * blockBytes);
  const drawn = new Uint8Array(bytes.length);
  const blockIn = (all: Uint8Array, index: number): Uint8Array =>
    all.subarray(index * blockBytes, (index + 1) * blockBytes);
  const blocks = count / blockValues;
  for (let kept = 0; kept < blocks; ) {
    for (let at = 0; at < drawn.length; at++) drawn[at] = random.below(256);
    for (let index = 0; index < blocks; index++) {
      if (format.startsWith("int")) fitTerms(random, format, blockIn(drawn, index), size);
    }
    const values = decodeValues(format, drawn);
    for (let index = 0; index < blocks && kept < blocks; index++) {
      let largest = 0;
      for (let at = index * blockValues; at < (index + 1) * blockValues; at++)
        largest = Math.max(largest, Math.abs(values[at]));
      if (largest <= size && largest >= size / 64) blockIn(bytes, kept++).set(blockIn(drawn, index));
    }
  }
  return bytes;
}
