import { BPE } from "@huggingface/tokenizers";
import type { TokenizerSpec } from "./spec.js";

/** When two neighbours join: lowest first, leftmost among equals, never if `undefined`. */
type Rank = (left: string, right: string) => number | undefined;

/** A link in the library's list of a word's pieces. */
interface Piece {
  readonly token: string;
  readonly next: Piece;
  /** Below 1, and growing from left to right. */
  readonly bias: number;
  score?: number;
}

/**
 * The library's merge loop over tables of our own. Its tables take several times the time and memory to build, and
 * cannot say that merges tie, as SentencePiece's do. `add_node` is its one lookup of a rank; that is private, so
 * package.json pins the library's version.
 */
export function createBpe(spec: TokenizerSpec): BPE {
  const ids = new Map<string, number>();
  spec.tokens.forEach((token, id) => {
    ids.set(token, id);
  });
  // No run of merges over plain text may arrive at a control token.
  for (const { content, special } of spec.added) if (special) ids.delete(content);

  const rank = "merges" in spec.order ? rankByMerges(spec.order.merges) : rankByScores(spec.order.scores, ids);
  const bpe = new BPE({
    type: "BPE",
    vocab: {},
    merges: [],
    unk_token: spec.unknown,
    byte_fallback: spec.alphabet === "sentencepiece",
    ignore_merges: spec.wholeWords,
  });
  return Object.assign(bpe, { tokens_to_ids: ids }, queueingBy(rank));
}

function queueingBy(rank: Rank): object {
  return {
    add_node(queue: { push(piece: Piece): void }, piece: Piece): void {
      const found = rank(piece.token, piece.next.token);
      if (found === undefined) return;
      piece.score = found + piece.bias;
      queue.push(piece);
    },
  };
}

function rankByMerges(merges: readonly string[]): Rank {
  const ranks = new Map<string, number>();
  merges.forEach((merge, rank) => {
    ranks.set(merge, rank);
  });
  return (left, right) => ranks.get(`${left} ${right}`);
}

/** SentencePiece joins any neighbours that make a token, the one with the highest score first. */
function rankByScores(scores: readonly number[], ids: ReadonlyMap<string, number>): Rank {
  const descending = [...new Set(scores)].sort((a, b) => b - a);
  const ranks = new Map(descending.map((score, rank) => [score, rank]));
  return (left, right) => {
    const id = ids.get(left + right);
    return id === undefined ? undefined : ranks.get(scores[id]);
  };
}
