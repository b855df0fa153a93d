import { eachOf, type Work } from "../base/slices.js";
import type { TokenizerSpec } from "./spec.js";

type Order = Exclude<TokenizerSpec["order"], { logProbabilities: unknown }>;

/** When two neighbours join: lowest first, leftmost among equals, never if `undefined`. */
type Rank = (left: string, right: string) => number | undefined;

/** A queued merge is one number: its rank times this, plus where its left piece starts. No word is this long. */
const PLACES = 2 ** 24;
const BETWEEN_PAUSES = 1024;
/** V8 keeps a longer substring as a view of the whole text, which the cache would then keep alive. */
const LONGEST_CACHED = 12;
const MOST_CACHED = 10_000;

const utf8 = new TextEncoder();

/**
 * Byte-pair encoding. The library's tables take several times the time and memory to build, cannot say that merges
 * tie, as SentencePiece's do, and its loop cannot pause within a long word.
 */
export class Bpe {
  readonly #ids: ReadonlyMap<string, number>;
  readonly #cache = new Map<string, readonly number[]>();
  readonly #rank: Rank;
  readonly #wholeWords: boolean;
  readonly #hasBytePieces: boolean;
  readonly #unknown: readonly number[];

  static *building(spec: TokenizerSpec, order: Order): Work<Bpe> {
    const ids = yield* indexOf(spec.tokens);
    const unknownId = spec.unknown === undefined ? undefined : ids.get(spec.unknown);
    // No run of merges over plain text may arrive at a control token.
    for (const { content, special } of spec.added) if (special) ids.delete(content);
    const rank = "merges" in order ? yield* rankByMerges(order.merges) : yield* rankByScores(order.scores, ids);
    return new Bpe(spec, ids, rank, unknownId);
  }

  private constructor(
    { wholeWords, alphabet }: TokenizerSpec,
    ids: ReadonlyMap<string, number>,
    rank: Rank,
    unknownId?: number,
  ) {
    this.#ids = ids;
    this.#rank = rank;
    this.#wholeWords = wholeWords;
    this.#hasBytePieces = alphabet === "sentencepiece";
    this.#unknown = unknownId === undefined ? [] : [unknownId];
  }

  *encode(word: string): Work<readonly number[]> {
    const whole = this.#wholeWords ? this.#ids.get(word) : undefined;
    if (whole !== undefined) return [whole];
    const cached = this.#cache.get(word);
    if (cached) return cached;
    const ids: number[] = [];
    let count = 0;
    for (const piece of yield* merge(word, this.#rank)) {
      if (++count % BETWEEN_PAUSES === 0) yield;
      if (piece === "") continue;
      const id = this.#ids.get(piece);
      if (id === undefined) ids.push(...this.#fallback(piece));
      else ids.push(id);
    }
    if (this.#cache.size === MOST_CACHED) this.#cache.clear();
    if (word.length <= LONGEST_CACHED) this.#cache.set(word, ids);
    return ids;
  }

  /** For a piece that is no token. */
  #fallback(piece: string): readonly number[] {
    if (!this.#hasBytePieces) return this.#unknown;
    const names = Array.from(utf8.encode(piece), (byte) => `<0x${byte.toString(16).toUpperCase().padStart(2, "0")}>`);
    const ids = names.map((name) => this.#ids.get(name));
    return ids.every((id) => id !== undefined) ? ids : this.#unknown;
  }
}

/** The word's pieces, with an empty text in the place of each that has joined the one before it. */
function* merge(word: string, rank: Rank): Work<string[]> {
  const pieces = Array.from(word);
  const after = pieces.map((_, at) => at + 1);
  const before = pieces.map((_, at) => at - 1);
  /** The rank of each piece with its present neighbour. A queued merge with another rank is out of date. */
  const ranks = new Array<number | undefined>(pieces.length);
  const queue: number[] = [];
  function offer(at: number): void {
    const found = after[at] < pieces.length ? rank(pieces[at], pieces[after[at]]) : undefined;
    ranks[at] = found;
    if (found !== undefined) push(queue, found * PLACES + at);
  }

  for (let at = 0; at < pieces.length; at++) {
    offer(at);
    if ((at + 1) % BETWEEN_PAUSES === 0) yield;
  }
  for (let count = 1; queue.length > 0; count++) {
    if (count % BETWEEN_PAUSES === 0) yield;
    const first = pop(queue);
    const at = first % PLACES;
    if (ranks[at] !== (first - at) / PLACES) continue;
    const right = after[at];
    pieces[at] += pieces[right];
    pieces[right] = "";
    ranks[right] = undefined;
    after[at] = after[right];
    if (after[at] < pieces.length) before[after[at]] = at;
    offer(at);
    if (at > 0) offer(before[at]);
  }
  return pieces;
}

function push(heap: number[], key: number): void {
  let at = heap.length;
  for (; at > 0 && heap[(at - 1) >> 1] > key; at = (at - 1) >> 1) heap[at] = heap[(at - 1) >> 1];
  heap[at] = key;
}

function pop(heap: number[]): number {
  const least = heap[0];
  const key = heap.pop() as number;
  let at = 0;
  for (let child = 1; child < heap.length; at = child, child = 2 * at + 1) {
    if (child + 1 < heap.length && heap[child + 1] < heap[child]) child++;
    if (heap[child] >= key) break;
    heap[at] = heap[child];
  }
  if (at < heap.length) heap[at] = key;
  return least;
}

/** Each item's last place. */
function* indexOf<Item>(items: readonly Item[]): Work<Map<Item, number>> {
  const places = new Map<Item, number>();
  yield* eachOf(items, (item, place) => places.set(item, place));
  return places;
}

function* rankByMerges(merges: readonly string[]): Work<Rank> {
  const ranks = yield* indexOf(merges);
  return (left, right) => ranks.get(`${left} ${right}`);
}

/** SentencePiece joins any neighbours that make a token, the one with the highest score first. */
function* rankByScores(scores: readonly number[], ids: ReadonlyMap<string, number>): Work<Rank> {
  const ranks = yield* indexOf([...Float64Array.from(scores).sort().reverse()]);
  return (left, right) => {
    const id = ids.get(left + right);
    return id === undefined ? undefined : ranks.get(scores[id]);
  };
}
