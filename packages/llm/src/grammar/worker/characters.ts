import { CharSet } from "refa";
import { type ByteRange, choice, type Term } from "./terms.js";

export const MAX_CHARACTER = 0x10ffff;
export const ANY_CHARACTER = CharSet.all(MAX_CHARACTER);

const SURROGATES = CharSet.fromRange(MAX_CHARACTER, { min: 0xd800, max: 0xdfff });
/** The last character that takes one byte, two, and three. */
const LENGTH_LIMITS = [0x7f, 0x7ff, 0xffff];
const utf8 = new TextEncoder();

export function charactersOf(text: string): CharSet {
  const codes = Array.from(text, (character) => character.codePointAt(0) as number);
  return CharSet.empty(MAX_CHARACTER).union(codes.map((code) => ({ min: code, max: code })));
}

/** Splits a range of characters until, in each piece, every byte varies by itself. */
function byteRanges(min: number, max: number): ByteRange[][] {
  const splitAfter = (last: number): ByteRange[][] => [...byteRanges(min, last), ...byteRanges(last + 1, max)];
  const limit = LENGTH_LIMITS.find((last) => min <= last && last < max);
  if (limit !== undefined) return splitAfter(limit);
  const [low, high] = [min, max].map((code) => utf8.encode(String.fromCodePoint(code)));
  for (let trailing = 1; trailing < low.length; trailing++) {
    const mask = (1 << (6 * trailing)) - 1;
    if ((min | mask) === (max | mask)) break;
    if ((min & mask) !== 0) return splitAfter(min | mask);
    if ((max & mask) !== mask) return splitAfter((max & ~mask) - 1);
  }
  return [Array.from(low, (byte, index) => ({ min: byte, max: high[index] }))];
}

/** How the characters of a set are written. */
export type Spelling = (characters: CharSet) => Term;

/** One of the characters, as well-formed UTF-8. */
export const plain: Spelling = (characters) =>
  choice(...characters.without(SURROGATES).ranges.flatMap(({ min, max }) => byteRanges(min, max)));

export const NEEDS_ESCAPE = charactersOf('"\\').union([{ min: 0, max: 0x1f }]);

/** One of the characters, inside a JSON string. */
export const quoted: Spelling = (characters) => {
  const escapes = Array.from(characters.intersect(NEEDS_ESCAPE).characters(), (code) =>
    JSON.stringify(String.fromCharCode(code)).slice(1, -1),
  );
  return choice(plain(characters.without(NEEDS_ESCAPE)), ...escapes);
};
