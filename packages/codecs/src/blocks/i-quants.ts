// Blocks of 256 values, in which one code chooses four or eight of them from a codebook.
import type { Layout } from "../layout/layout.js";
import { IQ1, IQ2_S, IQ2_XS, IQ2_XXS, IQ3_S, IQ3_XXS } from "./codebooks.js";
import type { BlockShape, Field, WordField } from "./description.js";
import { half, striped } from "./fields.js";
import { type BitPlace, shuffled } from "./shuffle.js";

const VALUES = 256;

function layout(codes: Layout["codes"], group: 16 | 32, factor: number): Layout {
  return { codes, factor, superScales: { type: "f16", group: VALUES }, groupScales: { type: "odd4", group } };
}

/** A plane with `items` numbers in each block, `width` bits apart. A block stores the low `bits` of each. */
function numbers(at: number, items: number, width: number, stored: BitPlace, bits = width): Field<ArrayBufferView> {
  return shuffled({ at, items, bits, stored, planar: (item, bit) => item * width + bit });
}

/** Numbers that are stored one after another. */
function packed(at: number, items: number, bits: number): Field<ArrayBufferView> {
  return numbers(at, items, bits, (item, bit) => item * bits + bit);
}

/** Where the signs of values 0 to 7 go in a word of a code plane. */
function spread(eight: number): number {
  const place = striped(1, 4);
  return [0, 1, 2, 3, 4, 5, 6, 7].reduce((word, value) => word | (((eight >> value) & 1) << place(value, 0)), 0);
}

/** The eighth sign makes the number of negative values even. */
function withParity(seven: number): number {
  return seven | ((seven.toString(2).replaceAll("0", "").length & 1) << 7);
}

/**
 * `count` bits give the signs of each eight values. Those of each 32 values start `step` bytes after the last, and lie
 * `gap` bits apart. They are spread by table, since each bit has a way of its own to go.
 */
function signs(field: { at: number; count: 7 | 8; step: number; gap: number; firstBit?: number }): WordField {
  const { at, count, step, gap, firstBit = 0 } = field;
  const mask = 2 ** count - 1;
  let table: Int32Array | undefined;
  return {
    read({ bytes, count: blocks, stride }, plane) {
      table ??= Int32Array.from({ length: mask + 1 }, (_, bits) => spread(count === 7 ? withParity(bits) : bits));
      const spreads = table;
      for (let block = 0, word = 0; block < blocks; block++) {
        for (let from = block * stride + at, end = word + VALUES / 32; word < end; word++, from += step) {
          let all = 0;
          for (let eight = 0, bit = firstBit; eight < 4; eight++, bit += gap) {
            const pair = bytes[from + (bit >> 3)] | (bytes[from + ((bit + count - 1) >> 3)] << 8);
            all |= spreads[(pair >> (bit & 7)) & mask] << (2 * eight);
          }
          plane[word] = all;
        }
      }
    },
  };
}

/** Each 32 values have 16 bits: three high bits of each code, a scale of three bits, and the top bit of all four codes. */
export const iq1_s: BlockShape = {
  ggmlType: 19,
  blockValues: VALUES,
  blockBytes: 50,
  layout: layout(IQ1, 32, 1 / 8),
  fields: {
    superScales: half(0),
    low: packed(2, 32, 8),
    highIndices: numbers(34, 32, 4, (code, bit) => 16 * (code >> 2) + (bit < 3 ? 3 * (code & 3) + bit : 15)),
    groupScales: numbers(34, 8, 4, (group, bit) => 16 * group + 12 + bit, 3),
  },
};

/** Each of the last four 16-bit words has four scales of three bits, and a quarter of the f16. */
export const iq1_m: BlockShape = {
  ggmlType: 29,
  blockValues: VALUES,
  blockBytes: 56,
  layout: layout(IQ1, 16, 1 / 8),
  fields: {
    low: packed(0, 32, 8),
    highIndices: packed(32, 32, 4),
    groupScales: numbers(48, 16, 4, (group, bit) => 16 * (group >> 2) + 3 * (group & 3) + bit, 3),
    superScales: numbers(48, 1, 16, (_, bit) => 16 * (bit >> 2) + 12 + (bit & 3)),
  },
};

/** Each 32 values have 64 bits: four codes, four times seven signs, and a scale. */
export const iq2_xxs: BlockShape = {
  ggmlType: 16,
  blockValues: VALUES,
  blockBytes: 66,
  layout: layout(IQ2_XXS, 32, 1 / 8),
  fields: {
    superScales: half(0),
    low: numbers(2, 32, 8, (code, bit) => 64 * (code >> 2) + 8 * (code & 3) + bit),
    high: signs({ at: 6, count: 7, step: 8, gap: 7 }),
    groupScales: numbers(2, 8, 4, (group, bit) => 64 * group + 60 + bit),
  },
};

/** Each eight values have 16 bits: a code and seven signs. */
export const iq2_xs: BlockShape = {
  ggmlType: 17,
  blockValues: VALUES,
  blockBytes: 74,
  layout: layout(IQ2_XS, 16, 1 / 8),
  fields: {
    superScales: half(0),
    low: numbers(2, 32, 8, (code, bit) => 16 * code + bit),
    highIndices: numbers(2, 32, 2, (code) => 16 * code + 8, 1),
    high: signs({ at: 2, count: 7, step: 8, gap: 16, firstBit: 9 }),
    groupScales: packed(66, 16, 4),
  },
};

export const iq2_s: BlockShape = {
  ggmlType: 22,
  blockValues: VALUES,
  blockBytes: 82,
  layout: layout(IQ2_S, 16, 1 / 8),
  fields: {
    superScales: half(0),
    low: packed(2, 32, 8),
    high: signs({ at: 34, count: 8, step: 4, gap: 8 }),
    highIndices: packed(66, 32, 2),
    groupScales: packed(74, 16, 4),
  },
};

/** After the codes, each 32 values have 32 bits: four times seven signs, and a scale. */
export const iq3_xxs: BlockShape = {
  ggmlType: 18,
  blockValues: VALUES,
  blockBytes: 98,
  layout: layout(IQ3_XXS, 32, 1 / 4),
  fields: {
    superScales: half(0),
    low: packed(2, 64, 8),
    high: signs({ at: 66, count: 7, step: 4, gap: 7 }),
    groupScales: numbers(66, 8, 4, (group, bit) => 32 * group + 28 + bit),
  },
};

export const iq3_s: BlockShape = {
  ggmlType: 21,
  blockValues: VALUES,
  blockBytes: 110,
  layout: layout(IQ3_S, 32, 1),
  fields: {
    superScales: half(0),
    low: packed(2, 64, 8),
    highIndices: packed(66, 64, 1),
    high: signs({ at: 74, count: 8, step: 4, gap: 8 }),
    groupScales: packed(106, 8, 4),
  },
};
