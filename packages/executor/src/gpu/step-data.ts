import { isOp, type Rope } from "@plumbline/ir";
import type { CacheSpec } from "@plumbline/ir/internal";
import { pagesFor, type Span } from "../backend/backend.js";
import { countedBy, MOST_PENALIZED } from "../backend/penalties.js";
import { blockTableOf, poolOf, poolsOf } from "../backend/pools.js";
import { anglesOf, magnitudeOf } from "../backend/rows.js";
import { MOST_BIASES, truncates } from "../backend/steering.js";
import { SURVEYED } from "../backend/survey.js";
import { ceilDiv } from "../base/counting.js";
import { drawKey } from "../base/gumbel.js";
import { type Limits, nodesOf, type Plan } from "../plan/plan.js";
import {
  COUNTED,
  FIRST_ROW,
  HEADER,
  IMAGE,
  OUTPUT,
  OUTPUT_QUADS,
  PENALTIES,
  ROW,
  SAMPLING,
  SPAN,
  STEERING,
  SURVEYING,
  TILE,
} from "./layouts/step.js";

/** Rows of one sequence that a workgroup of the prompt's attention takes together. */
export const QUERY_TILE = 32;

/** What decides a step's workgroup counts. */
export interface StepShape {
  readonly tokens: number;
  readonly outputs: number;
  /** The first output row's place among the token rows; `tokens` if there is none. */
  readonly firstWanted: number;
  readonly tiles: number;
  readonly spans: number;
  /** Whether any span's recurrent state must first be cleared or copied. */
  readonly preparesState: boolean;
  /** The most keys that any row attends to. */
  readonly longest: number;
  /** The most rows that any span has. */
  readonly longestSpan: number;
  readonly bidirectional: boolean;
  /** Whether any output row needs top-k, top-p or min-p. */
  readonly filtered: boolean;
  /** Whether any has penalties or biases. */
  readonly adjusted: boolean;
  readonly surveyed: boolean;
  /** The most lists that any has in its survey; 0 if the survey's own launches are not needed. */
  readonly lists: number;
}

function firstOutputRow(spans: readonly Span[]): number {
  let row = 0;
  for (const { tokens, outputs } of spans) {
    row += tokens.length - outputs;
    if (outputs > 0) break;
  }
  return row;
}

export function stepShape(spans: readonly Span[]): StepShape {
  const total = (count: (span: Span) => number): number => spans.reduce((sum, span) => sum + count(span), 0);
  const filtered = spans.some((span) => span.outputs > 0 && truncates(span.sampling));
  // The draw without filters makes a brief survey as it goes.
  const listsOf = ({ outputs, survey }: Span): number =>
    outputs === 0 || !survey ? 0 : survey.among ? 2 : Number(filtered || survey.count !== undefined);
  return {
    tokens: total((span) => span.tokens.length),
    outputs: total((span) => span.outputs),
    firstWanted: firstOutputRow(spans),
    tiles: total((span) => ceilDiv(span.tokens.length, QUERY_TILE)),
    spans: spans.length,
    preparesState: spans.some((span) => span.position === 0 || span.snapshot !== undefined),
    longest: Math.max(...spans.map((span) => span.position + span.tokens.length)),
    longestSpan: Math.max(...spans.map((span) => span.tokens.length)),
    bidirectional: spans.some((span) => span.bidirectional),
    filtered,
    adjusted: spans.some((span) => span.outputs > 0 && (span.penalties ?? span.biases) !== undefined),
    surveyed: spans.some((span) => span.outputs > 0 && span.survey !== undefined),
    lists: Math.max(...spans.map(listsOf)),
  };
}

/** Writes the step buffer. The angles come from the host because WGSL bounds the error of `sin` only within ±π. */
export class StepData {
  /** Quads in a row's record. */
  readonly rowQuads: number;
  readonly bytes: number;
  readonly pools: readonly number[];
  /** How many tokens `sample` chooses among; 0 if the plan has none. */
  readonly vocabulary: number;
  readonly #limits: Limits;
  readonly #ropes = new Map<string, { readonly rope: Rope; readonly firstWord: number }>();
  readonly #anglesByPlace = new Map<number | string, Float32Array>();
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
    this.#limits = plan.limits;
    this.pools = poolsOf(plan.limits);
    const nodes = nodesOf(plan);
    const logits = nodes.find(({ op }) => op === "sample")?.inputs[0];
    this.vocabulary = plan.stages.find(({ slots }) => logits && slots[logits])?.slots[logits as string].width ?? 0;
    const lists = [Math.min(context, MOST_PENALIZED) + outputs, 2 * MOST_BIASES, 2 * ceilDiv(this.vocabulary, 32)];
    const steering = logits ? lists.reduce((quads, words) => quads + ceilDiv(words, 4), 0) : 0;
    const tables = sequences * (2 + ceilDiv(this.pools.length * pagesFor(context), 4) + steering);
    this.bytes = 16 * (FIRST_ROW + tokens * (this.rowQuads + 1) + OUTPUT_QUADS * outputs + tables);
    this.#words = new Uint32Array(this.bytes / 4);
    this.#floats = new Float32Array(this.#words.buffer);
  }

  /** Where this rope's angles start within a row's record. */
  angleWord(rope: Rope): number {
    return this.#ropes.get(JSON.stringify(rope))?.firstWord as number;
  }

  /** Which of a page's numbers is a cache's. */
  poolIndex(spec: CacheSpec): number {
    return this.pools.indexOf(poolOf(spec, this.#limits));
  }

  #angles(span: Span, position: number): Float32Array {
    const place = span.ropePositions?.[position - span.position].join() ?? position;
    const known = span.earlierRopePositions ? undefined : this.#anglesByPlace.get(place);
    if (known) return known;
    const angles = new Float32Array(4 * this.rowQuads - 4);
    for (const { rope, firstWord } of this.#ropes.values()) {
      const magnitude = magnitudeOf(rope, span, position);
      for (const [pair, angle] of anglesOf(rope, span, position).entries()) {
        angles[firstWord - 4 + 2 * pair] = magnitude * Math.cos(angle);
        angles[firstWord - 3 + 2 * pair] = magnitude * Math.sin(angle);
      }
    }
    // Images bring new places without end.
    if (this.#anglesByPlace.size >= 2 * this.#limits.context) this.#anglesByPlace.clear();
    if (!span.earlierRopePositions) this.#anglesByPlace.set(place, angles);
    return angles;
  }

  /** Writes a span's record and its block tables, and returns the quad after them. */
  #writeSpan(span: Span, quad: number): number {
    const { pools } = this;
    const end = span.position + span.tokens.length;
    const count = pagesFor(end);
    const { position: firstPosition, adapter = 0, secondPart = 0 } = span;
    SPAN.write(this.#words, quad, { lastPosition: end - 1, adapter, firstPosition, secondPart });
    for (const [index, pool] of pools.entries()) {
      const pages = blockTableOf(span, pool);
      for (let page = 0; page < count; page++) this.#words[4 * (quad + 1) + page * pools.length + index] = pages[page];
    }
    return quad + 1 + ceilDiv(count * pools.length, 4);
  }

  /**
   * Writes what steers a span's output rows, whose records start at quad `first`, with its lists from quad `free`.
   * Returns the next free quad.
   */
  #writeSteering(
    { tokens, outputs, penalties, biases = [], allowed, survey }: Span,
    first: number,
    free: number,
  ): number {
    const [words, floats] = [this.#words, this.#floats];
    const firstWord = 4 * free;
    const firstBiasWord = firstWord + (penalties ? penalties.earlier.length + 1 : 0);
    const firstMaskWord = firstBiasWord + 2 * biases.length;
    const firstAmongWord = firstMaskWord + (allowed?.length ?? 0);
    const { count: listed = 0, of = "given", among } = survey ?? {};
    if (penalties) {
      words.set(penalties.earlier, firstWord);
      words[firstBiasWord - 1] = tokens[tokens.length - 1];
    }
    for (const [index, [token, bias]] of biases.entries()) {
      words[firstBiasWord + 2 * index] = token;
      floats[firstBiasWord + 2 * index + 1] = bias;
    }
    if (allowed) words.set(allowed, firstMaskWord);
    if (among) words.set(among, firstAmongWord);
    for (let back = outputs - 1, quad = first; back >= 0; back--, quad += OUTPUT_QUADS) {
      const { first = 0, end = 0, firstAnswered = 0 } = penalties ? countedBy(penalties, back) : {};
      COUNTED.write(words, quad + 2, {
        firstWord: firstWord + first,
        count: end - first,
        firstAnswered: firstAnswered - first,
      });
      if (penalties) PENALTIES.write(floats, quad + 3, { inverse: 1 / penalties.repetition, ...penalties });
      const isMasked = allowed !== undefined && back === 0;
      STEERING.write(words, quad + 4, {
        firstBiasWord,
        biases: biases.length,
        firstMaskWord: isMasked ? firstMaskWord : 0,
      });
      SURVEYING.write(words, quad + 5, {
        listed,
        of: SURVEYED.indexOf(of),
        firstAmongWord: among ? firstAmongWord : 0,
        isBrief: Number(survey !== undefined && survey.count === undefined),
      });
    }
    return ceilDiv(firstAmongWord + (among?.length ?? 0), 4);
  }

  /** The words are valid until the next call. */
  encode(spans: readonly Span[]): { words: Uint32Array; shape: StepShape } {
    const shape = stepShape(spans);
    const words = this.#words;
    const firstOutput = FIRST_ROW + shape.tokens * this.rowQuads;
    const firstTile = firstOutput + OUTPUT_QUADS * shape.outputs;
    HEADER.write(words, 0, { tokens: shape.tokens, outputs: shape.outputs, firstOutput, firstTile });
    let row = 0;
    let outputQuad = firstOutput;
    let tileQuad = firstTile + shape.spans;
    let spanQuad = firstTile + shape.tiles;

    for (const [index, span] of spans.entries()) {
      const { tokens, sequence, outputs, sampling, snapshot = -1 } = span;
      IMAGE.write(words, spanQuad++, { lastPosition: span.bidirectional ? span.position + tokens.length - 1 : 0 });
      const table = 4 * (spanQuad + 1);
      spanQuad = this.#writeSpan(span, spanQuad);
      if (outputs > 0 && this.vocabulary > 0) spanQuad = this.#writeSteering(span, outputQuad, spanQuad);
      for (let i = 0; i < tokens.length; i++, row++) {
        const position = span.position + i;
        const rowQuad = FIRST_ROW + row * this.rowQuads;
        const sequences = sequence | ((1 + (span.rowSnapshots?.[i] ?? -1)) << 16);
        ROW.write(words, rowQuad, { token: tokens[i], position, table, sequences });
        this.#floats.set(this.#angles(span, position), 4 * (rowQuad + 1));
        if (i % QUERY_TILE === 0) {
          const tile = { firstRow: row, rows: Math.min(QUERY_TILE, tokens.length - i) };
          if (i > 0) TILE.write(words, tileQuad++, { spanRows: 0, snapshot: 0, ...tile });
          else TILE.write(words, firstTile + index, { spanRows: tokens.length, snapshot: 1 + snapshot, ...tile });
        }
        if (i < tokens.length - outputs) continue;
        const topK = Math.min(sampling.topK, 2 ** 31);
        OUTPUT.write(words, outputQuad, { row, sequence, drawKey: drawKey(sampling.seed, position), topK });
        SAMPLING.write(this.#floats, outputQuad + 1, sampling);
        outputQuad += OUTPUT_QUADS;
      }
    }
    return { words: words.subarray(0, 4 * spanQuad), shape };
  }
}
