// From a block's codes to its levels, four signed bytes in each word.
import type { Codes } from "@plumbline/codecs/internal";
import { type ProgramBuilder, wgsl } from "@plumbline/ir";
import { times } from "../../base/counting.js";
import type { Codebook } from "../codebook.js";
import { BLOCK } from "../packing.js";
import { QUADS } from "./activations.js";
import type { U32 } from "./arithmetic.js";
import type { Entries } from "./codebooks.js";

export const EACH_BYTE = 0x01010101;

export function field(word: U32, bit: number, bits: number): U32 {
  return word.shr(bit).and(2 ** bits - 1);
}

/** Quad `quad` of a plane of `words.length` bits, one code in each byte. */
export function codesOf(words: readonly U32[], quad: number): U32 {
  const bits = words.length;
  if (bits === 8) return words[quad];
  return words[quad % bits].shr(bits * Math.floor(quad / bits)).and((2 ** bits - 1) * EACH_BYTE);
}

/** Takes `zero` off each byte, where nothing borrows from its neighbour. */
export function lessZero(word: U32, zero: number): U32 {
  const top = 0x80 * EACH_BYTE;
  return zero === 0 ? word : word.add(top - zero * EACH_BYTE).xor(top);
}

/** Codes of one or two bits. A level is a sum over its code's bits and their product, which all bytes take at once. */
export function smallTableLevels(k: ProgramBuilder, table: readonly number[], codes: readonly U32[]): U32[] {
  const [a, b, c, d] = table;
  return times(QUADS, (quad) => {
    const own = k.let("codes", codesOf(codes, quad));
    const [low, high] = [own.and(EACH_BYTE), own.shr(1).and(EACH_BYTE)];
    const terms = [
      [low, b - a],
      ...(codes.length > 1 ? [[high, c - a] as const, [low.and(high), d - c - b + a] as const] : []),
    ] as const;
    const raised = terms.reduce((sum, [bits, step]) => sum.add(bits.mul(step >>> 0)), wgsl.u32((a + 0x80) * EACH_BYTE));
    return raised.xor(0x80 * EACH_BYTE);
  });
}

/** Codes of four bits. A byte has a code of quad q and one of quad q + 4, and one entry gives both their levels. */
export function tableLevels(k: ProgramBuilder, entries: Entries, codes: readonly U32[]): U32[] {
  const pairs = codes.map((word) =>
    [0, 16].map((bit) => {
      const [[first], [second]] = [bit, bit + 8].map((from) => entries(field(word, from, 8)));
      return k.let("twoPairs", first.add(second.shl(8)));
    }),
  );
  return [
    ...pairs.map(([front, back]) => front.and(0xffff).or(back.shl(16))),
    ...pairs.map(([front, back]) => front.shr(16).or(back.and(0xffff0000))),
  ];
}

/** Codes that each choose a vector, before any signs. `highBits` gives a code's bits above its low byte. */
export function vectorLevels(
  k: ProgramBuilder,
  { size, bits }: Codes & { kind: "codebook" },
  { nibbles }: Codebook,
  entries: Entries,
  low: readonly U32[],
  highBits: (value: number) => U32,
): U32[] {
  return times(BLOCK / size, (vector) => {
    const lowByte = field(low[vector >> 2], 8 * (vector & 3), 8);
    const code = k.let("code", bits > 8 ? lowByte.or(highBits(vector * size).shl(8)) : lowByte);
    if (!nibbles) return entries(code);
    const { drop, step, least } = nibbles;
    const [entry] = entries(drop === undefined ? code : field(code, 0, bits - 1));
    const word = k.let("nibbles", drop === undefined ? entry : entry.sub(code.shr(bits - 1).mul(drop)));
    return [word, word.shr(4)].map((four) => lessZero(four.and(0x0f * EACH_BYTE).mul(step), -least));
  }).flat();
}

/** Negates the levels whose bits are set in a plane of signs. They are positive, so no byte carries into the next. */
export function withSigns(
  k: ProgramBuilder,
  { vectors }: Codes & { kind: "codebook" },
  levels: readonly U32[],
  signs: U32,
): U32[] {
  const areOdd = vectors.every((level) => level & 1);
  return levels.map((word, quad) => {
    const negative = k.let("negative", codesOf([signs], quad));
    return areOdd ? word.xor(negative.mul(0xfe)) : word.xor(negative.mul(0xff)).add(negative);
  });
}
