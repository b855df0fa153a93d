import { type NodeOf, windowOf } from "@plumbline/ir";
import type { Span } from "../../backend/backend.js";
import { type Bounded, bounded, DIVISION, expError, roundings, slice, TINY, ULP, unknown } from "../bounded.js";
import { dot } from "../math.js";
import { type CacheEntry, type Context, type ReferenceOp, type Row, rowByRow } from "../op.js";
import { cacheIndex } from "./kv-write.js";

/** The `cacheIndex` of each key that a row attends to. */
function visibleKeys({ mask }: NodeOf<"paged_attention">, span: Span, position: number): number[] {
  const end = mask === "bidirectional" ? span.position + span.tokens.length : position + 1;
  const length = Math.min(end, windowOf(mask));
  return Array.from({ length }, (_, index) => cacheIndex(span, end - length + index));
}

/** `history` has an entry for each position that the query attends to. */
export function attention(
  node: NodeOf<"paged_attention">,
  query: Float32Array,
  history: readonly CacheEntry[],
): Float32Array {
  const { heads, kvHeads, headDim, scale } = node;
  const out = new Float32Array(query.length);
  for (let head = 0; head < heads; head++) {
    const q = query.subarray(head * headDim, (head + 1) * headDim);
    const start = Math.floor((head * kvHeads) / heads) * headDim;
    const scores = history.map(({ key }) => dot(q, key.subarray(start, start + headDim)) * scale);
    const highest = scores.reduce((a, b) => Math.max(a, b));
    const masses = scores.map((score) => Math.exp(score - highest));
    const total = masses.reduce((a, b) => a + b);
    for (let i = 0; i < headDim; i++) {
      let sum = 0;
      for (let t = 0; t < history.length; t++) sum += masses[t] * history[t].value[start + i];
      out[head * headDim + i] = sum / total;
    }
  }
  return out;
}

/** A key's share of a softmax before the division, with the least and the most that a kernel can make of it. */
interface Share {
  readonly mass: number;
  readonly least: number;
  readonly most: number;
}

function scoreOf(query: Bounded, key: Bounded, scale: number): { score: number; error: number } {
  const { length } = query.values;
  let score = 0;
  let magnitude = 0;
  let most = 0;
  for (let i = 0; i < length; i++) {
    const term = query.values[i] * key.values[i];
    score += term;
    magnitude += Math.abs(term);
    most += (Math.abs(query.values[i]) + query.errors[i]) * (Math.abs(key.values[i]) + key.errors[i]);
  }
  return { score: score * scale, error: (most - magnitude + roundings(length + 4) * most) * Math.abs(scale) };
}

function sharesOf(query: Bounded, history: readonly CacheEntry<Bounded>[], scale: number): Share[] {
  const scored = history.map(({ key }) => scoreOf(query, key, scale));
  const highest = scored.reduce((most, { score }) => Math.max(most, score), -Infinity);
  // An online softmax may rescale a weight once for each key, by factors whose exponents add up to its gap.
  const rescaling = history.length * (expError(0) + ULP);
  return scored.map(({ score, error }) => {
    const gap = highest - score;
    const drift = error + expError(gap) + ULP * gap + rescaling;
    return { mass: Math.exp(-gap), least: Math.exp(-gap - drift), most: Math.exp(drift - gap) + TINY };
  });
}

function attendHead(node: NodeOf<"paged_attention">, query: Bounded, history: readonly CacheEntry<Bounded>[]): Bounded {
  const entries = history.map(({ key, value }) => ({ key: key.values, value: value.values }));
  const out = attention({ ...node, heads: 1, kvHeads: 1 }, query.values, entries);
  const shares = sharesOf(query, history, node.scale);
  const summing = roundings(2 * history.length + DIVISION + 2);
  const sums = new Float64Array(out.length);
  for (const [t, { mass, most }] of shares.entries()) {
    const { values, errors } = history[t].value;
    for (let i = 0; i < out.length; i++) {
      // Shares add up to 1, so a wrong one matters only as far as its value is from the result.
      const moved = (most - mass) * Math.abs(values[i] - out[i]);
      sums[i] += moved + most * (errors[i] + summing * (Math.abs(values[i]) + errors[i]));
    }
  }
  const leastTotal = shares.reduce((sum, { least }) => sum + least, 0);
  return bounded(out, (i) => sums[i] / leastTotal + history.length * TINY);
}

/** The outputs of heads that are not chosen get an infinite error. */
export function attentionBound(
  node: NodeOf<"paged_attention">,
  query: Bounded,
  history: readonly CacheEntry<Bounded>[],
  chosen: readonly number[] = Array.from({ length: node.heads }, (_, head) => head),
): Bounded {
  const { heads, kvHeads, headDim } = node;
  const out = unknown(node.width);
  for (const head of chosen) {
    const start = Math.floor((head * kvHeads) / heads) * headDim;
    const own = history.map(({ key, value }) => ({
      key: slice(key, start, headDim),
      value: slice(value, start, headDim),
    }));
    const { values, errors } = attendHead(node, slice(query, head * headDim, headDim), own);
    out.values.set(values, head * headDim);
    out.errors.set(errors, head * headDim);
  }
  return out;
}

function historyOf<Value>(
  node: NodeOf<"paged_attention">,
  { caches }: Context<Value>,
  { span, position }: Row<Value>,
): CacheEntry<Value>[] {
  const cache = caches.get(node.inputs[1]) ?? [];
  return visibleKeys(node, span, position).map((index) => cache[index]);
}

export const attentionOp: ReferenceOp<"paged_attention"> = {
  compute: rowByRow((node, [query], context, row) => attention(node, query, historyOf(node, context, row))),
  bound: rowByRow((node, [query], context, row) =>
    attentionBound(node, query, historyOf(node, context, row), context.chosenHeads?.(node)),
  ),
};
