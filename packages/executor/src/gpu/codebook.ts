import type { Codes } from "@plumbline/codecs/internal";
import type { Weight } from "@plumbline/ir";
import { nibbleCodebookOf } from "../backend/nibble-codebook.js";
import { layoutOfWeight } from "../backend/weight-bytes.js";

/** A codebook with a nibble n for each level, which is `least + n · step`. One load then gives eight levels. */
export interface Nibbles {
  readonly least: number;
  readonly step: number;
  /** If a code's top bit only takes this off its word, as it does in iq1_s. Half of the codebook is then left out. */
  readonly drop?: number;
}

/** What kernels look a format's codes up in. The device has one copy, which all matrices share. */
export interface Codebook {
  readonly words: Uint32Array;
  readonly entryWords: 1 | 2;
  readonly nibbles?: Nibbles;
}

/** For each byte of two codes: the level of the low code in byte 0, and of the high one in byte 2. */
function pairTable(table: readonly number[]): Codebook {
  const level = (code: number): number => table[code] & 0xff;
  const words = Uint32Array.from({ length: 256 }, (_, pair) => level(pair & 15) | (level(pair >> 4) << 16));
  return { words, entryWords: 1 };
}

function pack(codes: Codes): Codebook | undefined {
  if (codes.kind === "table" && codes.bits === 4) return pairTable(codes.table);
  if (codes.kind !== "codebook") return undefined;
  const shrunk = codes.size === 8 ? nibbleCodebookOf(codes) : undefined;
  if (!shrunk?.step)
    return { words: new Uint32Array(codes.vectors.slice().buffer), entryWords: codes.size === 8 ? 2 : 1 };
  const { words, levels, step } = shrunk;
  const half = words.length / 2;
  const drop = (words[0] - words[half]) >>> 0;
  const isFolded = words.subarray(half).every((word, code) => word === (words[code] - drop) >>> 0);
  return {
    words: isFolded ? words.subarray(0, half) : words,
    entryWords: 1,
    nibbles: { least: levels[0], step, ...(isFolded && { drop }) },
  };
}

const known = new WeakMap<Codes, Codebook | undefined>();

/** Formats with the same codes get the same object. */
export function codebookFor(weight: Pick<Weight, "format">): Codebook | undefined {
  const codes = layoutOfWeight(weight)?.codes;
  if (codes && !known.has(codes)) known.set(codes, pack(codes));
  return codes && known.get(codes);
}
