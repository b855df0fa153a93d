import type { BlockDescription, BlockShape, WordField } from "./description.js";
import { affine, codes, half, setWordAt, wordAt } from "./fields.js";

// Blocks of 32 values with one f16 scale, and in the `_1` formats one f16 offset.

export const F16_PER_32 = { type: "f16", group: 32 } as const;

export function nibbles(at: number): WordField {
  return codes({ at, items: 32, bits: 4, width: 16 });
}

/** Bit i of a word belongs to value i. As a shuffle that would be a move a bit; a product moves four at once. */
function fifthBits(at: number): WordField {
  return {
    read({ bytes, count, stride }, plane) {
      for (let block = 0; block < count; block++) {
        const stored = wordAt(bytes, block * stride + at);
        let word = 0;
        for (let quad = 0; quad < 8; quad++) {
          word |= (Math.imul((stored >>> (4 * quad)) & 15, 0x00204081) & 0x01010101) << quad;
        }
        plane[block] = word;
      }
    },
    write({ bytes, count, stride }, plane) {
      for (let block = 0; block < count; block++) {
        let stored = 0;
        for (let quad = 0; quad < 8; quad++) {
          stored |= (Math.imul((plane[block] >>> quad) & 0x01010101, 0x10204080) >>> 28) << (4 * quad);
        }
        setWordAt(bytes, block * stride + at, stored);
      }
    },
  };
}

export const q4_0: BlockDescription = {
  ggmlType: 2,
  blockValues: 32,
  blockBytes: 18,
  layout: { codes: affine(4, 8), superScales: F16_PER_32 },
  search: { inward: 0.5, outward: 1.25, mirrorEvery: 3, trials: 2, weightedTrials: 32 },
  fields: { superScales: half(0), low: nibbles(2) },
};

export const q4_1: BlockDescription = {
  ggmlType: 3,
  blockValues: 32,
  blockBytes: 20,
  layout: { codes: affine(4, 0), superScales: F16_PER_32, superOffsets: F16_PER_32 },
  search: { inward: 1, outward: 2, trials: 1, weightedTrials: 64 },
  fields: { superScales: half(0), superOffsets: half(2), low: nibbles(4) },
};

export const q5_0: BlockDescription = {
  ggmlType: 6,
  blockValues: 32,
  blockBytes: 22,
  layout: { codes: affine(5, 16), superScales: F16_PER_32 },
  search: { inward: 1.5, outward: 1.25, mirrorEvery: 4, trials: 3, weightedTrials: 32 },
  fields: { superScales: half(0), high: fifthBits(2), low: nibbles(6) },
};

export const q5_1: BlockDescription = {
  ggmlType: 7,
  blockValues: 32,
  blockBytes: 24,
  layout: { codes: affine(5, 0), superScales: F16_PER_32, superOffsets: F16_PER_32 },
  search: { inward: 2, outward: 1, trials: 1, weightedTrials: 64 },
  fields: { superScales: half(0), superOffsets: half(2), high: fifthBits(4), low: nibbles(8) },
};

export const q8_0: BlockDescription = {
  ggmlType: 8,
  blockValues: 32,
  blockBytes: 34,
  layout: { codes: affine(8, 0), superScales: F16_PER_32 },
  // ggml never writes −128, and a kernel that negates a code could not take it.
  levelRange: [-127, 127],
  search: { inward: 7.5, outward: 0.2, trials: 3, weightedTrials: 6 },
  fields: { superScales: half(0), low: codes({ at: 2, items: 32, bits: 8, width: 32 }) },
};

export const q1_0: BlockShape = {
  ggmlType: 41,
  blockValues: 128,
  blockBytes: 18,
  layout: { codes: { kind: "table", bits: 1, table: [-1, 1] }, superScales: { type: "f16", group: 128 } },
  fields: { superScales: half(0), low: codes({ at: 2, items: 128, bits: 1, width: 1 }) },
};

export const q2_0: BlockShape = {
  ggmlType: 42,
  blockValues: 64,
  blockBytes: 18,
  layout: { codes: affine(2, 1), superScales: { type: "f16", group: 64 } },
  fields: { superScales: half(0), low: codes({ at: 2, items: 64, bits: 2, width: 1 }) },
};

/** Bare FP8 numbers. A file's rows may have any length, but kernels take 32 values at a time. */
export const f8_e4m3: BlockShape = {
  blockValues: 32,
  blockBytes: 32,
  layout: { codes: { kind: "e4m3", bits: 8 } },
  fields: { low: codes({ at: 0, items: 32, bits: 8, width: 32 }) },
};
