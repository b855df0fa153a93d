import type { Codes } from "@plumbline/codecs/internal";

type Codebook = Codes & { readonly kind: "codebook" };

/** A codebook of few levels, with a word for each vector. */
export interface NibbleCodebook {
  /** By nibble. With signs, a nibble's top bit negates its level. */
  readonly levels: readonly number[];
  /** If the levels are evenly spaced: the distance between them. */
  readonly step?: number;
  /** Byte i has the nibble of value i, and above it that of value i + 4. */
  readonly words: Uint32Array;
}

const known = new WeakMap<Codebook, NibbleCodebook | undefined>();

function shrink({ vectors, size, signs }: Codebook): NibbleCodebook | undefined {
  const used = [...new Set(vectors)].sort((a, b) => a - b);
  const count = signs ? 8 : 16;
  if (used.length > count) return undefined;
  const steps = Array.from({ length: 16 }, (_, i) => i + 1);
  const step = steps.find((each) =>
    used.every((level) => (level - used[0]) % each === 0 && level - used[0] < count * each),
  );
  const nibbleOf = (level: number): number => (step ? (level - used[0]) / step : used.indexOf(level));
  const levels = new Array<number>(16).fill(0);
  for (const level of used) {
    levels[nibbleOf(level)] = level;
    if (signs) levels[8 + nibbleOf(level)] = -level;
  }
  const words = new Uint32Array(vectors.length / size);
  for (const [index, level] of vectors.entries()) {
    words[Math.floor(index / size)] |= nibbleOf(level) << (8 * (index % 4) + ((index % size) & 4));
  }
  return { levels, step, words };
}

/** `undefined` for other codes, and for a codebook with too many levels. */
export function nibbleCodebookOf(codes: Codes | undefined): NibbleCodebook | undefined {
  if (codes?.kind !== "codebook") return undefined;
  if (!known.has(codes)) known.set(codes, shrink(codes));
  return known.get(codes);
}
