import { isOp, type Rope } from "@plumbline/ir";
import { PAGE_TOKENS, type Sampling, type Span } from "../backend/backend.js";
import { ceilDiv } from "../base/counting.js";
import { drawKey } from "../base/gumbel.js";
import { nodesOf, type Plan } from "../plan/plan.js";

/** Rows of one sequence that a workgroup of the prompt's attention takes together. */
export const QUERY_TILE = 32;

/** What decides a step's workgroup counts. */
export interface StepShape {
  readonly tokens: number;
  readonly outputs: number;
  readonly tiles: number;
  readonly spans: number;
  /** Whether any span's recurrent state must first be cleared or copied. */
  readonly preparesState: boolean;
  /** The most keys that any row attends to. */
  readonly longest: number;
  /** Whether any output row needs top-k, top-p or min-p. */
  readonly filtered: boolean;
}

function isFiltered({ temperature, topK, topP, minP }: Sampling): boolean {
  return temperature > 0 && (topK > 0 || topP < 1 || minP > 0);
}

export function stepShape(spans: readonly Span[]): StepShape {
  const total = (count: (span: Span) => number): number => spans.reduce((sum, span) => sum + count(span), 0);
  return {
    tokens: total((span) => span.tokens.length),
    outputs: total((span) => span.outputs),
    tiles: total((span) => ceilDiv(span.tokens.length, QUERY_TILE)),
    spans: spans.length,
    preparesState: spans.some((span) => span.position === 0 || span.snapshot !== undefined),
    longest: Math.max(...spans.map((span) => span.position + span.tokens.length)),
    filtered: spans.some((span) => span.outputs > 0 && isFiltered(span.sampling)),
  };
}

/**
 * All that kernels know about a step, in one buffer of 4-word quads and one upload:
 *
 *     header        token rows, output rows, quad of the first output, quad of the first tile
 *     each row      token, position, word of its block table, sequence; then cosine and sine for each rotary pair
 *     each output   row, sequence, draw key, top-k; temperature, top-p, min-p, 0
 *     each tile     first row, rows; for each span's first, which come first, the span's rows and 1 + its snapshot
 *     each span     its block table, after a word with its last position
 *
 * The angles come from the host because WGSL bounds the error of `sin` only within ±π.
 */
export class StepData {
  /** Quads in a row's record. */
  readonly rowQuads: number;
  readonly bytes: number;
  readonly #ropes = new Map<string, { readonly rope: Rope; readonly firstWord: number }>();
  readonly #anglesByPosition = new Map<number, Float32Array>();
  readonly #words: Uint32Array;
  readonly #floats: Float32Array;

  constructor(plan: Plan) {
    let rowWords = 4;
    for (const rope of new Set(nodesOf(plan).flatMap((node) => (isOp(node, "rope") ? [node.rope] : [])))) {
      const key = JSON.stringify(rope);
      if (this.#ropes.has(key)) continue;
      this.#ropes.set(key, { rope, firstWord: rowWords });
      rowWords += 2 * rope.frequencies.length;
    }
    this.rowQuads = ceilDiv(rowWords, 4);
    const { tokens, outputs, sequences, context } = plan.limits;
    const tables = ceilDiv(sequences * (1 + ceilDiv(context, PAGE_TOKENS)), 4);
    this.bytes = 16 * (1 + tokens * (this.rowQuads + 1) + 2 * outputs + tables);
    this.#words = new Uint32Array(this.bytes / 4);
    this.#floats = new Float32Array(this.#words.buffer);
  }

  /** Where this rope's angles start within a row's record. */
  angleWord(rope: Rope): number {
    return this.#ropes.get(JSON.stringify(rope))?.firstWord as number;
  }

  #angles(position: number): Float32Array {
    let angles = this.#anglesByPosition.get(position);
    if (angles) return angles;
    angles = new Float32Array(4 * this.rowQuads - 4);
    for (const { rope, firstWord } of this.#ropes.values()) {
      for (const [pair, frequency] of rope.frequencies.entries()) {
        angles[firstWord - 4 + 2 * pair] = rope.magnitude * Math.cos(position * frequency);
        angles[firstWord - 3 + 2 * pair] = rope.magnitude * Math.sin(position * frequency);
      }
    }
    this.#anglesByPosition.set(position, angles);
    return angles;
  }

  /** The words are valid until the next call. */
  encode(spans: readonly Span[]): { words: Uint32Array; shape: StepShape } {
    const shape = stepShape(spans);
    const words = this.#words;
    let row = 0;
    let outputQuad = 1 + shape.tokens * this.rowQuads;
    let spanQuad = outputQuad + 2 * shape.outputs;
    let tileQuad = spanQuad + shape.spans;
    let tableWord = 4 * (spanQuad + shape.tiles);
    words.set([shape.tokens, shape.outputs, outputQuad, spanQuad]);

    for (const { tokens, position, pages, sequence, outputs, sampling, snapshot = -1 } of spans) {
      words.set([row, Math.min(QUERY_TILE, tokens.length), tokens.length, 1 + snapshot], 4 * spanQuad++);
      for (let i = 0; i < tokens.length; i++, row++) {
        const record = 4 * (1 + row * this.rowQuads);
        words.set([tokens[i], position + i, tableWord + 1, sequence], record);
        this.#floats.set(this.#angles(position + i), record + 4);
        if (i > 0 && i % QUERY_TILE === 0)
          words.set([row, Math.min(QUERY_TILE, tokens.length - i), 0, 0], 4 * tileQuad++);
        if (i < tokens.length - outputs) continue;
        const topK = Math.min(sampling.topK, 2 ** 31);
        words.set([row, sequence, drawKey(sampling.seed, position + i), topK], 4 * outputQuad++);
        this.#floats.set([sampling.temperature, sampling.topP, sampling.minP, 0], 4 * outputQuad++);
      }
      const table = pages.slice(0, ceilDiv(position + tokens.length, PAGE_TOKENS));
      words[tableWord++] = position + tokens.length - 1;
      words.set(table, tableWord);
      tableWord += table.length;
    }
    return { words: words.subarray(0, tableWord), shape };
  }
}
