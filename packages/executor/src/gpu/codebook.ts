import type { Layout } from "@plumbline/codecs";
import { nibbleCodebookOf } from "../backend/nibble-codebook.js";
import { codebookOf } from "../backend/weight-bytes.js";

/** A codebook with a nibble n for each level, which is `least + n · step`. One load then gives eight levels. */
export interface Nibbles {
  readonly least: number;
  readonly step: number;
  /** If a code's top bit only takes this off its word, as it does in iq1_s. Half of the codebook is then left out. */
  readonly drop?: number;
}

interface PackedCodebook {
  readonly bytes: Uint8Array;
  readonly nibbles?: Nibbles;
}

function pack(layout: Layout): PackedCodebook {
  const { codes } = layout;
  const shrunk = codes.kind === "codebook" && codes.size === 8 ? nibbleCodebookOf(codes) : undefined;
  if (!shrunk?.step) return { bytes: codebookOf(layout) };
  const { words, levels, step } = shrunk;
  const half = words.length / 2;
  const drop = (words[0] - words[half]) >>> 0;
  const isFolded = words.subarray(half).every((word, code) => word === (words[code] - drop) >>> 0);
  return {
    bytes: new Uint8Array(words.buffer, 0, 4 * (isFolded ? half : words.length)),
    nibbles: { least: levels[0], step, ...(isFolded && { drop }) },
  };
}

const known = new WeakMap<Layout, PackedCodebook>();

/** Every matrix has its own copy of its codebook, so that is made as small as a kernel can cheaply read. */
export function packedCodebook(layout: Layout | undefined): PackedCodebook {
  if (!layout) return { bytes: new Uint8Array() };
  if (!known.has(layout)) known.set(layout, pack(layout));
  return known.get(layout) as PackedCodebook;
}
