// The error bounds of the two ops that take a softmax.
import type { NodeOf } from "@plumbline/ir";
import type { Sampling } from "../backend/backend.js";
import {
  type Bounded,
  bounded,
  DIVISION,
  exact,
  expError,
  roundings,
  slice,
  TINY,
  ULP,
  unknown,
} from "./bounds-arithmetic.js";
import type { BoundedEntry } from "./bounds-ops.js";
import * as ops from "./ops.js";

/** Odds of e⁻⁶⁰ outweigh no noise and move no threshold. */
const HOPELESS = 60;
/** The absolute error of Gumbel noise, which is two logarithms: WGSL's `log` is good to 2⁻²¹ near 1. */
const NOISE_ERROR = 2 ** -14;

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

function sharesOf(query: Bounded, history: readonly BoundedEntry[], scale: number): Share[] {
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

function attendHead(node: NodeOf<"paged_attention">, query: Bounded, history: readonly BoundedEntry[]): Bounded {
  const entries = history.map(({ key, value }) => ({ key: key.values, value: value.values }));
  const out = ops.attention({ ...node, heads: 1, kvHeads: 1 }, query.values, entries);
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
export function attention(
  node: NodeOf<"paged_attention">,
  query: Bounded,
  history: readonly BoundedEntry[],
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

function highestOf(values: Float32Array | Float64Array): number {
  let highest = -Infinity;
  for (let i = 0; i < values.length; i++) if (values[i] > highest) highest = values[i];
  return highest;
}

function tokensFrom(floor: number, logits: Float32Array): number[] {
  const tokens: number[] = [];
  for (let token = 0; token < logits.length; token++) if (logits[token] >= floor) tokens.push(token);
  return tokens;
}

/** The token is certain if it still wins when every rounding, and every threshold, goes against it. */
export function sample(logits: Bounded, sampling: Sampling, position: number): Bounded {
  const { temperature, topK, topP, minP } = sampling;
  const doubt = highestOf(logits.errors);
  const floor = highestOf(logits.values) - 2 * doubt - HOPELESS * temperature;
  const contenders = tokensFrom(floor, logits.values);
  const massError = NOISE_ERROR + roundings(contenders.length);
  const token = ops.sample(logits.values, sampling, position, contenders);
  const certain = exact(Float32Array.of(token));
  const uncertain = bounded(certain.values, () => Infinity);
  if (temperature === 0 && doubt === 0) return certain;
  if (temperature > 0 && doubt > 0 && (topK > 0 || topP < 1 || minP > 0)) return uncertain;

  const handicap = 2 * doubt + NOISE_ERROR * temperature + roundings(4) * Math.abs(floor);
  const shifts = topP < 1 || minP > 0 ? [1 - massError, 1 + massError] : [1];
  const rivals = shifts.map((shift) => ({
    ...sampling,
    topP: topP < 1 ? topP * shift : 1,
    minP: Math.min(1, minP / shift),
  }));
  // The handicap comes after the filters, which see exact logits: a token on their edge is not thereby in doubt.
  const field = logits.values.with(token, logits.values[token] - handicap);
  const stillWins = (rival: Sampling): boolean => {
    const kept = temperature > 0 ? ops.candidates(logits.values, rival, contenders) : contenders;
    return ops.sample(field, { ...sampling, topK: 0, topP: 1, minP: 0 }, position, kept) === token;
  };
  return rivals.every(stillWins) ? certain : uncertain;
}

/** Certain unless the errors could let another value reach the greatest. Exact values may tie. */
export function argmax({ values, errors }: Bounded): Bounded {
  const best = ops.argmax(values);
  const isRival = (value: number, i: number): boolean =>
    i !== best && errors[i] + errors[best] > 0 && value + errors[i] >= values[best] - errors[best];
  return { values: Float32Array.of(best), errors: Float64Array.of(values.some(isRival) ? Infinity : 0) };
}
