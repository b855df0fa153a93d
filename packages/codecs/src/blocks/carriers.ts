import type { CarrierFormat } from "@plumbline/vocab";
import { encodeBody } from "../codecs/scaled.js";
import { wholeCount } from "../errors.js";
import type { BlockShape, Field } from "./description.js";
import { codes, setWordAt, wordAt } from "./fields.js";
import { DOUBLED_E2M1 } from "./fp4.js";

// A carrier's block is a small tensor as the scaled codecs keep one: an f32 scale, any E4M3 group scales, the codes.

/** `words` whole words of each block, from byte `at`. */
function wordsAt(at: number, words: number): Field<Int32Array | Uint32Array | Uint16Array> {
  const byteOf = (word: number, stride: number): number => Math.floor(word / words) * stride + at + 4 * (word % words);
  return {
    read({ bytes, count, stride }, plane) {
      for (let word = 0; word < count * words; word++) plane[word] = wordAt(bytes, byteOf(word, stride));
    },
    write({ bytes, count, stride }, plane) {
      for (let word = 0; word < count * words; word++) setWordAt(bytes, byteOf(word, stride), plane[word]);
    },
  };
}

function fp8(values: 64 | 128): BlockShape {
  return {
    blockValues: values,
    blockBytes: 4 + values,
    layout: {
      lowBits: 8,
      highBits: 0,
      zero: 0,
      e4m3Codes: true,
      group: values,
      groupScale: "none",
      superGroup: values,
      superScale: "f32",
      offset: false,
    },
    fields: { superScales: wordsAt(0, 1), low: codes({ at: 4, items: values, bits: 8, width: 32 }) },
  };
}

function nvfp4(values: 64 | 128): BlockShape {
  const groups = values / 16;
  return {
    blockValues: values,
    blockBytes: 4 + groups + values / 2,
    layout: { ...DOUBLED_E2M1, factor: 0.5, group: 16, groupScale: "e4m3", superGroup: values, superScale: "f32" },
    fields: {
      superScales: wordsAt(0, 1),
      groupScales: wordsAt(4, groups / 4),
      low: codes({ at: 4 + groups, items: values, bits: 4, width: 1 }),
    },
  };
}

export const CARRIERS: Record<CarrierFormat, BlockShape> = {
  fp8_128: fp8(128),
  fp8_64: fp8(64),
  nvfp4_128: nvfp4(128),
  nvfp4_64: nvfp4(64),
};

export function isCarrier(format: string): format is CarrierFormat {
  return Object.hasOwn(CARRIERS, format);
}

/** Each block takes its scale from its own greatest magnitude. */
export function encodeCarrier(format: CarrierFormat, values: Float32Array): Uint8Array {
  const { blockValues, blockBytes, layout } = CARRIERS[format];
  const blocks = wholeCount(format, values.length, blockValues, "values");
  const bytes = new Uint8Array(blocks * blockBytes);
  for (let block = 0; block < blocks; block++) {
    const own = values.subarray(block * blockValues, (block + 1) * blockValues);
    bytes.set(encodeBody(layout.e4m3Codes ? "fp8/tensor" : "nvfp4/g16", own), block * blockBytes);
  }
  return bytes;
}
