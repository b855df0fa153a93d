import type { BlockDescription, ItemField } from "./description.js";
import { codes, setWordAt, wordAt, wordsOf } from "./fields.js";
import { nibbles } from "./simple.js";

// E2M1 codes with an 8-bit float scale. The table holds twice the E2M1 values, which makes them integers.

export const DOUBLED_E2M1 = {
  kind: "table",
  bits: 4,
  table: [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12],
} as const;

/** An E8M0 scale, halved, as a bf16. The two smallest are subnormal there. */
const halvedExponent: ItemField = {
  read({ bytes, count, stride }, plane) {
    for (let block = 0; block < count; block++) {
      const exponent = bytes[block * stride];
      plane[block] = exponent < 2 ? 0x20 << exponent : (exponent - 1) << 7;
    }
  },
  write({ bytes, count, stride }, plane) {
    for (let block = 0; block < count; block++) {
      const bits = plane[block];
      bytes[block * stride] = bits < 0x80 ? bits >>> 6 : (bits >>> 7) + 1;
    }
  },
};

/** Four unsigned E4M3 scales. ggml reads the NaN code, 0x7f, as zero, and otherwise ignores the top bit. */
const unsignedE4m3: ItemField = {
  read({ bytes, count, stride }, plane) {
    const words = wordsOf(plane);
    for (let block = 0; block < count; block++) {
      const stored = wordAt(bytes, block * stride);
      const magnitudes = stored & 0x7f7f7f7f;
      const nans = ((magnitudes + 0x01010101) & ~stored & 0x80808080) >>> 7;
      words[block] = magnitudes - nans * 0x7f;
    }
  },
  write({ bytes, stride }, plane) {
    for (const [block, word] of wordsOf(plane).entries()) setWordAt(bytes, block * stride, word);
  },
};

export const mxfp4: BlockDescription = {
  ggmlType: 39,
  blockValues: 32,
  blockBytes: 17,
  layout: { codes: DOUBLED_E2M1, superScales: { type: "bf16", group: 32 } },
  powerOfTwo: true,
  search: { inward: 7, outward: 8, trials: 2, weightedTrials: 3 },
  fields: { superScales: halvedExponent, low: nibbles(1) },
};

export const nvfp4: BlockDescription = {
  ggmlType: 40,
  blockValues: 64,
  blockBytes: 36,
  layout: { codes: DOUBLED_E2M1, factor: 0.5, groupScales: { type: "e4m3", group: 16 } },
  search: { inward: 7.5, outward: 3.75, trials: 10, weightedTrials: 10 },
  fields: { groupScales: unsignedE4m3, low: codes({ at: 4, items: 64, bits: 4, width: 8 }) },
};
