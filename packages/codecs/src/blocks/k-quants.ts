import type { BlockDescription, WordField } from "./description.js";
import { codes, groupBytes, half, signedScales, striped } from "./fields.js";

// Blocks of 256 values, in groups whose small integer scales are themselves scaled by an f16.

const TWO_LEVELS = { superGroup: 256, superScale: "f16" } as const;

/**
 * Twelve bytes hold eight 6-bit scales (`part` 0) and eight offsets (`part` 1). The first four of each have a byte to
 * themselves. The last four share the nibbles of bytes 8 to 11, and borrow the top two bits of the first four's bytes.
 */
function sixBits(part: 0 | 1): WordField {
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
  layout: { ...TWO_LEVELS, lowBits: 2, highBits: 0, zero: 0, group: 16, groupScale: "u4", offset: true },
  groupScaleRange: [0, 15],
  search: { inward: 0.6, outward: 1.2, trials: 12, weightedTrials: 32 },
  fields: {
    groupScales: groupBytes({ at: 0, items: 16, bits: 8, stored: striped(8, 16) }),
    low: codes({ at: 16, items: 256, bits: 2, width: 32 }),
    superScales: half(80),
    superOffsets: half(82, "negated"),
  },
};

export const q3_k: BlockDescription = {
  ggmlType: 11,
  blockValues: 256,
  blockBytes: 110,
  layout: { ...TWO_LEVELS, lowBits: 2, highBits: 1, zero: 4, group: 16, groupScale: "i8", offset: false },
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
  layout: { ...TWO_LEVELS, lowBits: 4, highBits: 0, zero: 0, group: 32, groupScale: "i8", offset: true },
  groupScaleRange: [0, 63],
  search: { inward: 1.1, outward: 1.1, trials: 40, weightedTrials: 64 },
  fields: { ...SIX_BIT_HEADER, low: codes({ at: 16, items: 256, bits: 4, width: 32 }) },
};

export const q5_k: BlockDescription = {
  ggmlType: 13,
  blockValues: 256,
  blockBytes: 176,
  layout: { ...TWO_LEVELS, lowBits: 4, highBits: 1, zero: 0, group: 32, groupScale: "i8", offset: true },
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
  layout: { ...TWO_LEVELS, lowBits: 4, highBits: 2, zero: 32, group: 16, groupScale: "i8", offset: false },
  groupScaleRange: [-128, 127],
  search: { inward: 8, outward: 1.25, mirrorEvery: 2, trials: 12, weightedTrials: 16 },
  fields: {
    low: codes({ at: 0, items: 256, bits: 4, width: 64 }),
    high: codes({ at: 128, items: 256, bits: 2, width: 32 }),
    groupScales: groupBytes({ at: 192, items: 16, bits: 8, stored: striped(8, 16) }),
    superScales: half(208),
  },
};
