// From a block's codes to its levels, four signed bytes in each word.
import type { Codes } from "@plumbline/codecs/internal";
import { type ProgramBuilder, wgsl } from "@plumbline/ir";
import { times } from "../../base/counting.js";
import type { Codebook } from "../codebook.js";
import { QUADS } from "./activations.js";
import type { U32 } from "./arithmetic.js";
import type { Entries } from "./codebooks.js";

export const EACH_BYTE = 0x01010101;

export function field(word: U32, bit: number, bits: number): U32 {
  return word.shr(bit).and(2 ** bits - 1);
}

/** A word's low bits. As a remainder, unlike a mask, they show Dawn's compiler that an index needs no clamp. */
function indexIn(word: U32, bits: number): U32 {
  return word.mod(2 ** bits);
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
      const [[first], [second]] = [bit, bit + 8].map((from) => entries(indexIn(word.shr(from), 8)));
      return k.let("twoPairs", first.add(second.shl(8)));
    }),
  );
  return [
    ...pairs.map(([front, back]) => front.and(0xffff).or(back.shl(16))),
    ...pairs.map(([front, back]) => front.shr(16).or(back.and(0xffff0000))),
  ];
}

/** Where the bits of a block's codes are that lie above their low bytes: `bits` apart in a word, from a bit on. */
interface HighBits {
  readonly word: U32;
  readonly first: number;
  readonly bits: number;
}

/** A block's codes, each in the low bits of a word. Bytes 0 and 2 of a word get their high bits at once, as do 1 and 3. */
function vectorCodes(k: ProgramBuilder, low: readonly U32[], high?: HighBits): U32[] {
  return low.flatMap((word, index) => {
    const bytes = times(4, (byte) => word.shr(8 * byte));
    if (!high) return bytes;
    const own = k.let("highBits", high.word.shr(high.first + 4 * high.bits * index));
    const doubled = k.let("doubled", own.and(0xffff).or(own.shl(16 - 2 * high.bits).and(0xffff0000)));
    const [even, odd] = times(2, (byte) => {
      const above = doubled.shl(8 - high.bits * byte).and(0xff00ff00);
      return k.let("twoCodes", bytes[byte].and(0x00ff00ff).or(above));
    });
    return [even, odd, even.shr(16), odd.shr(16)];
  });
}

/** Codes that each choose a vector, before any signs. */
export function vectorLevels(
  k: ProgramBuilder,
  { bits }: Codes & { kind: "codebook" },
  { nibbles }: Codebook,
  entries: Entries,
  low: readonly U32[],
  high?: HighBits,
): U32[] {
  return vectorCodes(k, low, high).flatMap((word) => {
    const code = k.let("code", indexIn(word, bits));
    if (!nibbles) return entries(code);
    const { drop, step, least } = nibbles;
    const [entry] = entries(drop === undefined ? code : indexIn(code, bits - 1));
    const eight = k.let("nibbles", drop === undefined ? entry : entry.sub(code.shr(bits - 1).mul(drop)));
    return [eight, eight.shr(4)].map((four) => lessZero(four.and(0x0f * EACH_BYTE).mul(step), -least));
  });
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
