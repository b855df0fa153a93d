// Attention that keeps less than a key and a value for each position, or that reads only some of them.
import type { Value } from "./builder.js";
import type { NodeOf } from "./graph.js";
import { attentionOver } from "./ops.js";
import { expectShape, expectTokenRows, headCount } from "./shapes.js";

/** Kernels keep a score for each in registers. */
const MOST_INDEX_HEADS = 64;
/** Kernels keep four queries in workgroup memory. */
const MOST_HEAD_DIM = 768;

/** A cache with one key for each position, and no value. */
function keysOnly(key: Value): Value {
  expectTokenRows("kv_write", key);
  return key.graph.append({ op: "kv_write", heads: 1, headDim: key.width, valueDim: 0 }, [key], 0);
}

function expectNarrow(name: string, headDim: number): void {
  expectShape(headDim <= MOST_HEAD_DIM, `${name} has heads of ${headDim}; the limit is ${MOST_HEAD_DIM}.`);
}

/** Causal attention of every head to one key a position, whose last `valueDim` values serve as its value too. */
export function latentAttention(q: Value, key: Value, valueDim: number, scale: number): Value {
  const headDim = key.width;
  expectTokenRows("paged_attention", q);
  const heads = headCount(q, headDim);
  const fits = valueDim > 0 && valueDim <= headDim && headDim % 4 === 0 && valueDim % 4 === 0;
  expectShape(fits, `A latent of ${valueDim} cannot end a key of ${headDim}; both must be multiples of 4.`);
  expectNarrow(key.name, headDim);
  expectTokenRows("paged_attention", q);
  const shape = { heads, kvHeads: 1, headDim, valueDim, latent: true };
  return q.graph.append(
    { op: "paged_attention", ...shape, scale, mask: "causal" },
    [q, keysOnly(key)],
    heads * valueDim,
  );
}

/**
 * Caches `key`, and scores each whole block of `block` positions up to a row's by the key at its last position. There is
 * room for `blocks` of them, which bounds the context.
 */
export function indexScores(q: Value, key: Value, block: number, blocks: number): Value {
  const heads = headCount(q, key.width);
  expectShape(heads <= MOST_INDEX_HEADS, `${q.name} has ${heads} heads; the limit is ${MOST_INDEX_HEADS}.`);
  const areCounts = [block, blocks].every((count) => Number.isInteger(count) && count >= 1);
  expectShape(areCounts, `index_scores has ${blocks} blocks of ${block}; expected whole numbers.`);
  expectTokenRows("index_scores", q);
  const operation = { op: "index_scores", heads, kvHeads: 1, headDim: key.width, valueDim: 0, block } as const;
  return q.graph.append(operation, [q, keysOnly(key)], blocks);
}

/** The numbers of a row's `count` best whole blocks of `block` positions, in order. */
export function indexSelect(scores: Value, block: number, count: number): Value {
  expectTokenRows("index_select", scores);
  const fits = [block, count].every((each) => Number.isInteger(each) && each >= 1) && count <= scores.width;
  expectShape(fits, `index_select is to choose ${count} of ${scores.width} blocks of ${block}.`);
  return scores.graph.append({ op: "index_select", block, blocks: scores.width }, [scores], count);
}

/** Causal attention to the blocks that `indexSelect` chose, and to the positions after the last whole block. */
export function sparseAttention(q: Value, cache: Value, chosen: Value, scale?: number): Value {
  const { operation, width: count } = chosen;
  expectShape(operation.op === "index_select", `${chosen.name} is not the result of indexSelect.`);
  expectTokenRows("paged_attention", q);
  const dense = attentionOver(q, cache, scale);
  expectNarrow(cache.name, Math.max(dense.headDim, dense.valueDim));
  const selection = { block: (operation as NodeOf<"index_select">).block, count };
  return q.graph.append({ ...dense, selection }, [q, cache, chosen], dense.heads * dense.valueDim);
}
