import type { BlockDescription, WordField } from "./description.js";
import { affine, codes, half, wordAt } from "./fields.js";

// Blocks of 256 values that are −1, 0 or 1 times one f16.

const layout = { codes: affine(2, 1), superScales: { type: "f16", group: 256 } } as const;

/** Runs of stored words. A byte is a fraction in base 3, and digit d holds the run's d-th stripe of values. */
const TRIT_RUNS = [
  { at: 0, words: 8, digits: 5, firstQuad: 0 },
  { at: 32, words: 4, digits: 5, firstQuad: 40 },
  { at: 48, words: 1, digits: 4, firstQuad: 60 },
];
const WORDS_PER_BLOCK = 16;
const EVEN_BYTES = 0x00ff00ff;

const wordOfQuad = (quad: number): number => 2 * (quad >>> 3) + (quad & 1);
const shiftOfQuad = (quad: number): number => quad & 6;

const trits: WordField = {
  read({ bytes, count, stride }, plane) {
    for (const { at, words, digits, firstQuad } of TRIT_RUNS) {
      for (let block = 0; block < count; block++) {
        for (let word = 0; word < words; word++) {
          // Tripling a fraction carries its next digit out of the byte, so each byte gets 16 bits of room.
          let even = wordAt(bytes, block * stride + at + 4 * word);
          let odd = even >>> 8;
          for (let digit = 0, quad = firstQuad + word; digit < digits; digit++, quad += words) {
            even = (even & EVEN_BYTES) * 3;
            odd = (odd & EVEN_BYTES) * 3;
            const four = ((even >>> 8) & EVEN_BYTES) | (odd & ~EVEN_BYTES);
            plane[block * WORDS_PER_BLOCK + wordOfQuad(quad)] |= four << shiftOfQuad(quad);
          }
        }
      }
    }
  },
  write({ bytes, count, stride }, plane) {
    for (const { at, words, digits, firstQuad } of TRIT_RUNS) {
      for (let block = 0; block < count; block++) {
        for (let word = 0; word < words; word++) {
          let numbers = 0;
          for (let digit = 0, quad = firstQuad + word; digit < digits; digit++, quad += words) {
            const four = (plane[block * WORDS_PER_BLOCK + wordOfQuad(quad)] >>> shiftOfQuad(quad)) & 0x03030303;
            numbers = (Math.imul(numbers, 3) + four) | 0;
          }
          if (digits === 4) numbers = Math.imul(numbers, 3);
          for (let byte = 0; byte < 4; byte++) {
            // Rounded up, so that the digits come back exactly.
            const fraction = ((((numbers >>> (8 * byte)) & 0xff) * 256 + 242) / 243) | 0;
            bytes[block * stride + at + 4 * word + byte] = fraction;
          }
        }
      }
    }
  },
};

export const tq1_0: BlockDescription = {
  ggmlType: 34,
  blockValues: 256,
  blockBytes: 54,
  layout,
  levelRange: [-1, 1],
  search: { inward: 0, outward: 3.75, trials: 2, weightedTrials: 4 },
  fields: { low: trits, superScales: half(52) },
};

export const tq2_0: BlockDescription = {
  ggmlType: 35,
  blockValues: 256,
  blockBytes: 66,
  layout,
  // Code 3 would fit, but the format does not define it, and other runtimes' kernels rely on that.
  levelRange: [-1, 1],
  search: { inward: 0, outward: 3.75, trials: 2, weightedTrials: 4 },
  fields: { low: codes({ at: 0, items: 256, bits: 2, width: 32 }), superScales: half(64) },
};
