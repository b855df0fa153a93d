// The step buffer: all that kernels know about a step, in one upload. It is made of quads, in this order:
//
//     HEADER
//     for each token row    ROW, then a cosine and a sine for each rotary pair
//     for each output row   OUTPUT, SAMPLING, COUNTED, PENALTIES, STEERING and SURVEYING
//     for each query tile   TILE. Each span's first tile comes before any other.
//     for each span         IMAGE and SPAN, then for each of its pages a number from each pool; then its penalties' tokens, its biases and its masks
import type { Expr } from "@plumbline/ir";

/** Up to four named words of one quad. */
class QuadRecord<Field extends string> {
  readonly #fields: readonly Field[];

  constructor(...fields: Field[]) {
    this.#fields = fields;
  }

  write(words: Uint32Array | Float32Array, quad: number, values: Readonly<Record<Field, number>>): void {
    for (let lane = 0; lane < this.#fields.length; lane++) words[4 * quad + lane] = values[this.#fields[lane]];
  }

  read<T extends "vec4u" | "vec4f">(quad: Expr<T>): Record<Field, Expr<T>["x"]> {
    const lanes = [quad.x, quad.y, quad.z, quad.w];
    return Object.fromEntries(this.#fields.map((field, lane) => [field, lanes[lane]])) as Record<Field, Expr<T>["x"]>;
  }
}

/** The row counts, and the quads at which two of the sections start. */
export const HEADER = new QuadRecord("tokens", "outputs", "firstOutput", "firstTile");
/**
 * `table` is the word just past its span's SPAN. The low half of `sequences` is the row's own, and the high half is
 * 1 + its entry of `Span.rowSnapshots`, or 0.
 */
export const ROW = new QuadRecord("token", "position", "table", "sequences");
export const OUTPUT = new QuadRecord("row", "sequence", "drawKey", "topK");
/** These are floats. */
export const SAMPLING = new QuadRecord("temperature", "topP", "minP");
/** The tokens that a row's penalties count: their first word, how many they are, and the index of the answer's first. */
export const COUNTED = new QuadRecord("firstWord", "count", "firstAnswered");
/** These are floats. `inverse` is 1 / `repetition`. */
export const PENALTIES = new QuadRecord("repetition", "inverse", "presence", "frequency");
/** Biases are pairs of a token and a float. `firstMaskWord` is 0 for a row with no mask. */
export const STEERING = new QuadRecord("firstBiasWord", "biases", "firstMaskWord");
/** `of` is a place in `SURVEYED`. `firstAmongWord` is 0 for a row with no second list. `isBrief` is 1 or 0. */
export const SURVEYING = new QuadRecord("listed", "of", "firstAmongWord", "isBrief");
/** In a span's first tile, `spanRows` counts all the span's rows and `snapshot` is 1 + `Span.snapshot`; else 0. */
export const TILE = new QuadRecord("firstRow", "rows", "spanRows", "snapshot");
/** The last position of a `bidirectional` span; else 0. */
export const IMAGE = new QuadRecord("lastPosition");
export const SPAN = new QuadRecord("lastPosition", "adapter", "firstPosition", "secondPart");

/** The quad of the first ROW. */
export const FIRST_ROW = 1;
export const OUTPUT_QUADS = 6;
