import type { BlockDescription, ItemField } from "./description.js";
import { affine, codes, groupBytes, half, signedScales, striped } from "./fields.js";
import { type BitPlace, shuffled } from "./shuffle.js";

// Blocks of 256 values, in groups whose small integer scales are themselves scaled by an f16.

const F16_PER_256 = { type: "f16", group: 256 } as const;
const SCALED_BY_16 = { superScales: F16_PER_256, groupScales: { type: "i8", group: 16 } } as const;
const OFFSET_BY_32 = {
  superScales: F16_PER_256,
  superOffsets: F16_PER_256,
  groupScales: { type: "i8", group: 32 },
  groupOffsets: { type: "u8", group: 32 },
} as const;

/** Sixteen bytes, each with a scale (`part` 0) in its low nibble and an offset (`part` 1) in its high one. */
function fourBits(part: 0 | 1): ItemField {
  const stored: BitPlace = (item, bit) => 8 * item + 4 * part + bit;
  return {
    ...shuffled({ at: 0, items: 16, bits: 4, stored, planar: striped(4, 1) }),
    // As a shuffle this is a move an item, which would double the time that the format takes to load.
    read({ bytes, count, stride }, plane) {
      for (let to = 0; to < 8 * count; to++) {
        const from = (to >>> 3) * stride + 2 * (to & 7);
        plane[to] = ((bytes[from] >>> (4 * part)) & 15) | ((bytes[from + 1] >>> (4 * part)) << 4);
      }
    },
  };
}

/**
 * Twelve bytes hold eight 6-bit scales (`part` 0) and eight offsets (`part` 1). The first four of each have a byte to
 * themselves. The last four share the nibbles of bytes 8 to 11, and borrow the top two bits of the first four's bytes.
 */
function sixBits(part: 0 | 1): ItemField {
  const stored = (item: number, bit: number): number => {
    const byte = 4 * part + (item % 4);
    if (item < 4) return 8 * byte + bit;
    return bit < 4 ? 8 * (item + 4) + 4 * part + bit : 8 * byte + 2 + bit;
  };
  return groupBytes({ at: 4, items: 8, bits: 6, stored });
}

const SIX_BIT_HEADER = {
  superScales: half(0),
  superOffsets: half(2, "negated"),
  groupScales: sixBits(0),
  groupOffsets: sixBits(1),
};

export const q2_k: BlockDescription = {
  ggmlType: 10,
  blockValues: 256,
  blockBytes: 84,
  layout: {
    codes: affine(2, 0),
    superScales: F16_PER_256,
    superOffsets: F16_PER_256,
    groupScales: { type: "u4", group: 16 },
    groupOffsets: { type: "u4", group: 16 },
  },
  groupScaleRange: [0, 15],
  search: { inward: 0.6, outward: 1.2, trials: 12, weightedTrials: 32 },
  fields: {
    groupScales: fourBits(0),
    groupOffsets: fourBits(1),
    low: codes({ at: 16, items: 256, bits: 2, width: 32 }),
    superScales: half(80),
    superOffsets: half(82, "negated"),
  },
};

export const q3_k: BlockDescription = {
  ggmlType: 11,
  blockValues: 256,
  blockBytes: 110,
  layout: { codes: affine(3, 4), ...SCALED_BY_16 },
  groupScaleRange: [-32, 31],
  search: { inward: 0.5, outward: 2, mirrorEvery: 3, trials: 4, weightedTrials: 16 },
  fields: {
    high: codes({ at: 0, items: 256, bits: 1, width: 32 }),
    low: codes({ at: 32, items: 256, bits: 2, width: 32 }),
    groupScales: signedScales({ at: 96, items: 16, low: striped(4, 8), high: striped(2, 4, 8) }),
    superScales: half(108),
  },
};

export const q4_k: BlockDescription = {
  ggmlType: 12,
  blockValues: 256,
  blockBytes: 144,
  layout: { codes: affine(4, 0), ...OFFSET_BY_32 },
  groupScaleRange: [0, 63],
  search: { inward: 1.1, outward: 1.1, trials: 40, weightedTrials: 64 },
  fields: { ...SIX_BIT_HEADER, low: codes({ at: 16, items: 256, bits: 4, width: 32 }) },
};

export const q5_k: BlockDescription = {
  ggmlType: 13,
  blockValues: 256,
  blockBytes: 176,
  layout: { codes: affine(5, 0), ...OFFSET_BY_32 },
  groupScaleRange: [0, 63],
  search: { inward: 2, outward: 1, trials: 24, weightedTrials: 64 },
  fields: {
    ...SIX_BIT_HEADER,
    high: codes({ at: 16, items: 256, bits: 1, width: 32 }),
    low: codes({ at: 48, items: 256, bits: 4, width: 32 }),
  },
};

export const q6_k: BlockDescription = {
  ggmlType: 14,
  blockValues: 256,
  blockBytes: 210,
  layout: { codes: affine(6, 32), ...SCALED_BY_16 },
  groupScaleRange: [-128, 127],
  search: { inward: 8, outward: 1.25, mirrorEvery: 2, trials: 12, weightedTrials: 16 },
  fields: {
    low: codes({ at: 0, items: 256, bits: 4, width: 64 }),
    high: codes({ at: 128, items: 256, bits: 2, width: 32 }),
    groupScales: groupBytes({ at: 192, items: 16, bits: 8, stored: striped(8, 16) }),
    superScales: half(208),
  },
};
