import { loadedGaps } from "#grids";
import { CodecError } from "../errors.js";
import type { Codes } from "../layout/layout.js";

type Codebook = Codes & { readonly kind: "codebook" };
type Grid = keyof NonNullable<ReturnType<typeof loadedGaps>>;

function vectorsOf(grid: Grid, size: number, levels: readonly number[]): number[] {
  const gaps = loadedGaps()?.[grid];
  if (!gaps) {
    const fix = "await loadCodebooks([format]) first.";
    throw new CodecError(grid, "not-loaded", "found that its codebook has not been fetched.", fix);
  }
  let point = 0;
  return gaps
    .trim()
    .split(/\s+/)
    .flatMap((gap) => {
      point += Number.parseInt(gap, 36);
      return Array.from(
        { length: size },
        (_, digit) => levels[Math.floor(point / levels.length ** digit) % levels.length],
      );
    });
}

/** Codes whose vectors are unpacked when first read. They are the grid's points in each of `levelSets` in turn. */
function codebook(grid: Grid, shape: Omit<Codebook, "kind" | "vectors">, ...levelSets: number[][]): Codebook {
  let vectors: Int8Array | undefined;
  return {
    kind: "codebook",
    ...shape,
    get vectors() {
      vectors ??= Int8Array.from(levelSets.flatMap((levels) => vectorsOf(grid, shape.size, levels)));
      return vectors;
    },
  };
}

/** In eighths: −1, 0 or 1, plus an eighth; or with the top bit of the code, less an eighth. */
export const IQ1 = codebook("iq1", { bits: 12, size: 8, signs: false }, [-7, 1, 9], [-9, -1, 7]);

const IQ2_LEVELS = [8, 25, 43];
export const IQ2_XXS = codebook("iq2_xxs", { bits: 8, size: 8, signs: true }, IQ2_LEVELS);
export const IQ2_XS = codebook("iq2_xs", { bits: 9, size: 8, signs: true }, IQ2_LEVELS);
export const IQ2_S = codebook("iq2_s", { bits: 10, size: 8, signs: true }, IQ2_LEVELS);

export const IQ3_XXS = codebook("iq3_xxs", { bits: 8, size: 4, signs: true }, [4, 12, 20, 28, 36, 44, 52, 62]);
export const IQ3_S = codebook("iq3_s", { bits: 9, size: 4, signs: true }, [1, 3, 5, 7, 9, 11, 13, 15]);
