import type { NodeOf } from "@plumbline/ir";
import { biasRadius, reachOf } from "@plumbline/ir/internal";
import { stepValue } from "@plumbline/vocab";
import type { Span } from "../../backend/backend.js";
import type { PlannedNode } from "../../plan/plan.js";
import {
  asHalves,
  type Bounded,
  bounded,
  DIVISION,
  exact,
  expError,
  reach,
  roundings,
  slice,
  TINY,
  ULP,
  unknown,
} from "../bounded.js";
import { dot } from "../math.js";
import { type CacheEntry, type Context, type ReferenceOp, type Row, rowByRow } from "../op.js";
import { INT13, roundToF16 } from "../rounding.js";
import { cacheIndex } from "./kv-write.js";

type Attention = NodeOf<"paged_attention">;

/** What is added to a query head's score of the key at an index of its history. */
type Bias = (head: number, key: number) => number;

const NO_BIAS: Bias = () => 0;

function firstKey(node: Attention, position: number): number {
  return Math.max(0, position - reachOf(node.mask).before);
}

/** The relative error of a softmax weight in f16, and the share of the peak's weight below which it may be lost. */
const HALF_WEIGHT = { error: 2 ** -10, least: 2 ** -21 };

/** On matrix units, `scores` rounds the queries to f16 and `softmax` its weights. */
function isHalf({ pipeline }: Partial<PlannedNode>, step: "scores" | "softmax"): boolean {
  return pipeline !== undefined && stepValue(pipeline, step)?.precision === "f16";
}

/** In integers, queries, keys, values and softmax weights are all rounded as `int13/g128`. */
function isInt13({ pipeline }: Partial<PlannedNode>): boolean {
  return pipeline !== undefined && stepValue(pipeline, "scores")?.precision === "i16";
}

/** Half a code, and a little for the arithmetic that finds it, as a share of a group's largest magnitude. */
const INT13_ERROR = 0.52 / INT13[0];

/** `largest` is at least the largest magnitude in a value's group. */
function inInt13({ values, errors }: Bounded, largest: (index: number) => number): Bounded {
  return { values, errors: errors.map((error, i) => error + INT13_ERROR * largest(i) + TINY) };
}

function asOneGroup(x: Bounded): Bounded {
  const largest = x.values.reduce((most, _, i) => Math.max(most, reach(x, i)), 0);
  return inInt13(x, () => largest);
}

/** A key's groups run along it, and those of the values across the positions. */
function historyInInt13(history: readonly CacheEntry<Bounded>[]): CacheEntry<Bounded>[] {
  const largest = Array.from(history[0].value.values, (_, i) =>
    history.reduce((most, { value }) => Math.max(most, reach(value, i)), 0),
  );
  return history.map(({ key, value }) => ({ key: asOneGroup(key), value: inInt13(value, (i) => largest[i]) }));
}

/** The `cacheIndex` of each key that a row attends to. */
function visibleKeys(node: Attention, span: Span, position: number, chosen?: Float32Array): number[] {
  const after = node.imageRows && span.bidirectional ? Infinity : reachOf(node.mask).after;
  const first = firstKey(node, position);
  const last = Math.min(span.position + span.tokens.length - 1, position + after);
  const reached = Array.from({ length: last + 1 - first }, (_, index) => first + index);
  return selected(node, reached, chosen).map((key) => cacheIndex(node, span, key));
}

/** Of the positions from 0 to a row's own, those in a chosen block or past the last whole one. */
function selected({ selection }: Attention, positions: number[], chosen?: Float32Array): number[] {
  if (!selection || !chosen) return positions;
  const whole = Math.floor(positions.length / selection.block);
  const blocks = new Set([...chosen.subarray(0, whole), whole]);
  return positions.filter((position) => blocks.has(Math.floor(position / selection.block)));
}

function capped({ softcap }: Attention, score: number): number {
  return softcap ? softcap * Math.tanh(score / softcap) : score;
}

/** `history` has an entry for each position that the query attends to. */
export function attention(
  node: Attention,
  query: Float32Array,
  history: readonly CacheEntry[],
  sinks?: ArrayLike<number>,
  bias = NO_BIAS,
): Float32Array {
  const { heads, kvHeads, headDim, valueDim, scale } = node;
  const out = new Float32Array(heads * valueDim);
  for (let head = 0; head < heads; head++) {
    const q = query.subarray(head * headDim, (head + 1) * headDim);
    const kvHead = Math.floor((head * kvHeads) / heads);
    const scores = history.map(
      ({ key }, t) => capped(node, dot(q, key.subarray(kvHead * headDim)) * scale) + bias(head, t),
    );
    if (sinks) scores.push(sinks[head]);
    const highest = scores.reduce((a, b) => Math.max(a, b));
    const masses = scores.map((score) => Math.exp(score - highest));
    const total = masses.reduce((a, b) => a + b);
    const sums = new Float64Array(valueDim);
    for (const [t, { value }] of history.entries()) {
      for (let i = 0; i < valueDim; i++) sums[i] += masses[t] * value[kvHead * valueDim + i];
    }
    for (let i = 0; i < valueDim; i++) out[head * valueDim + i] = sums[i] / total;
  }
  return out;
}

/** A key's share of a softmax before the division, with the least and the most that a kernel can make of it. */
interface Share {
  readonly mass: number;
  readonly least: number;
  readonly most: number;
}

function scoreOf(node: Attention, query: Bounded, key: Bounded): { score: number; error: number } {
  const { scale, softcap = 0 } = node;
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
  const error = (most - magnitude + roundings(length + 4) * most) * Math.abs(scale);
  // tanh never steepens an error. Kernels make it of (1 − e)/(1 + e), whose own error is absolute: e is at most 1.
  return { score: capped(node, score * scale), error: error + softcap * (expError(1) + roundings(DIVISION + 8)) };
}

function withBias({ score, error }: { score: number; error: number }, bias: number): { score: number; error: number } {
  return { score: score + bias, error: error + (bias && roundings(2) * (Math.abs(score) + error + Math.abs(bias))) };
}

/** `rounding` is how far a weight may be moved, as a share of the highest. */
function sharesOf(scored: readonly { score: number; error: number }[], rounding: number): Share[] {
  const highest = scored.reduce((most, { score }) => Math.max(most, score), -Infinity);
  // An online softmax may rescale a weight once for each key, by factors whose exponents add up to its gap.
  const rescaling = scored.length * (expError(0) + ULP);
  const shares = scored.map(({ score, error }) => {
    const gap = highest - score;
    const drift = error + expError(gap) + ULP * gap + rescaling;
    return { mass: Math.exp(-gap), least: Math.exp(-gap - drift), most: Math.exp(drift - gap) + TINY };
  });
  const moved = rounding && rounding * shares.reduce((peak, { most }) => Math.max(peak, most), 0);
  return shares.map(({ mass, least, most }) => ({ mass, least: Math.max(0, least - moved), most: most + moved }));
}

function attendHead(
  node: Attention,
  query: Bounded,
  history: readonly CacheEntry<Bounded>[],
  sinks: number[],
  bias: Bias,
): Bounded {
  const entries = history.map(({ key, value }) => ({ key: key.values, value: value.values }));
  const out = attention(
    { ...node, heads: 1, kvHeads: 1 },
    query.values,
    entries,
    sinks.length > 0 ? sinks : undefined,
    bias,
  );
  const scored = history.map(({ key }, t) => withBias(scoreOf(node, query, key), bias(0, t)));
  const shares = sharesOf(
    [...scored, ...sinks.map((score) => ({ score, error: TINY }))],
    isInt13(node) ? INT13_ERROR : 0,
  );
  const zeros = exact(new Float32Array(out.length));
  // Weights are rounded for the values' sum alone: the total that divides it is of the unrounded ones.
  const rounding = isHalf(node, "softmax") ? HALF_WEIGHT : { error: 0, least: 0 };
  const summing = roundings(2 * shares.length + DIVISION + 2) + rounding.error;
  const sums = new Float64Array(out.length);
  for (const [t, { mass, most }] of shares.entries()) {
    const { values, errors } = history[t]?.value ?? zeros;
    for (let i = 0; i < out.length; i++) {
      // Shares add up to 1, so a wrong one matters only as far as its value is from the result.
      const moved = (most - mass) * Math.abs(values[i] - out[i]);
      const size = Math.abs(values[i]) + errors[i];
      sums[i] += moved + most * (errors[i] + summing * size) + rounding.least * size;
    }
  }
  const leastTotal = shares.reduce((sum, { least }) => sum + least, 0);
  return bounded(out, (i) => sums[i] / leastTotal + history.length * TINY);
}

/** The outputs of heads that are not chosen get an infinite error. */
export function attentionBound(
  node: Attention,
  query: Bounded,
  history: readonly CacheEntry<Bounded>[],
  sinks?: ArrayLike<number>,
  chosen: readonly number[] = Array.from({ length: node.heads }, (_, head) => head),
  bias = NO_BIAS,
): Bounded {
  const { heads, kvHeads, headDim, valueDim } = node;
  const out = unknown(node.width);
  for (const head of chosen) {
    const kvHead = Math.floor((head * kvHeads) / heads);
    const own = history.map(({ key, value }) => ({
      key: slice(key, kvHead * headDim, headDim),
      value: slice(value, kvHead * valueDim, valueDim),
    }));
    const ownQuery = slice(query, head * headDim, headDim);
    const { values, errors } = attendHead(
      node,
      isInt13(node) ? asOneGroup(ownQuery) : ownQuery,
      isInt13(node) ? historyInInt13(own) : own,
      sinks ? [sinks[head]] : [],
      (_, key) => bias(head, key),
    );
    out.values.set(values, head * valueDim);
    out.errors.set(errors, head * valueDim);
  }
  return out;
}

function historyOf<Value>(
  node: Attention,
  { caches }: Context<Value>,
  { span, position }: Row<Value>,
  chosen: Float32Array | undefined,
  part: (key: Value, start: number, length: number) => Value,
): CacheEntry<Value>[] {
  const cache = caches.get(node.inputs[1]) ?? [];
  const entries = visibleKeys(node, span, position, chosen).map((index) => cache[index]);
  const { latent, headDim, valueDim } = node;
  return latent ? entries.map(({ key }) => ({ key, value: part(key, headDim - valueDim, valueDim) })) : entries;
}

function sinksOf({ sinks }: Attention, { weights }: Context<unknown>): Float32Array | undefined {
  return sinks && weights(sinks, 0);
}

function biasOf(node: Attention, { weights }: Context<unknown>, { position }: Row<unknown>): Bias {
  if (!node.relativeBias) return NO_BIAS;
  const table = weights(node.relativeBias, 0);
  const radius = biasRadius(node);
  const first = firstKey(node, position) - position;
  return (head, key) => table[head * (2 * radius + 1) + radius + Math.max(-radius, Math.min(radius, first + key))];
}

export const attentionOp: ReferenceOp<"paged_attention"> = {
  compute: rowByRow((node, [query, , chosen], context, row) => {
    const history = historyOf(node, context, row, chosen, (key, start) => key.subarray(start));
    const taken = isHalf(node, "scores") ? query.map(roundToF16) : query;
    return attention(node, taken, history, sinksOf(node, context), biasOf(node, context, row));
  }),
  bound: rowByRow((node, [query, , chosen], context, row) => {
    if (chosen?.errors.some((error) => error > 0)) return unknown(node.width);
    const history = historyOf(node, context, row, chosen?.values, slice);
    const [sinks, bias] = [sinksOf(node, context), biasOf(node, context, row)];
    const taken = isHalf(node, "scores") ? asHalves(query, query.values.map(roundToF16)) : query;
    return attentionBound(node, taken, history, sinks, context.chosenHeads?.(node), bias);
  }),
};
