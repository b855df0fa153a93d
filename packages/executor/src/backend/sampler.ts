import { drawBits, drawKey, gumbelOf } from "../base/gumbel.js";
import type { Sampling } from "./backend.js";

/** A token's depth is (highest logit − its logit) / temperature. Deeper than the noise spans, it cannot win. */
const NOISE_SPAN = 20;
/** The mass of all deeper tokens is below 10⁻⁹ of the total. */
const MAX_DEPTH = 36;
const BINS_PER_UNIT = 32;
const BINS = MAX_DEPTH * BINS_PER_UNIT;
const BIN_MASS = Float64Array.from({ length: BINS + 1 }, (_, bin) => Math.exp(-bin / BINS_PER_UNIT));

/** The lowest index of the maximum, passing over NaN. */
function argmax(logits: Float32Array): number {
  let best = -1;
  let highest = Number.NEGATIVE_INFINITY;
  for (let token = 0; token < logits.length; token++) {
    if (logits[token] > highest) {
      highest = logits[token];
      best = token;
    }
  }
  return best >= 0 ? best : Math.max(0, logits.indexOf(highest));
}

/** At most the k-th highest logit, and usually close to it: each of k runs has a logit that reaches this. */
function topKBound(logits: Float32Array, k: number): number {
  const run = Math.floor(logits.length / k);
  if (run === 0) return Number.NEGATIVE_INFINITY;
  let bound = Number.POSITIVE_INFINITY;
  for (let start = 0; start < k * run; start += run) {
    let highest = Number.NEGATIVE_INFINITY;
    // Once a run has reached the bound, the rest of it cannot lower it.
    for (let token = start; token < start + run && highest < bound; token++) {
      if (logits[token] > highest) highest = logits[token];
    }
    bound = Math.min(bound, highest);
  }
  return bound;
}

/** Reused between calls: allocating it would cost as much as a pass over the logits. */
let shortlist = new Int32Array(0);

/** The tokens whose logits reach `floor`, valid until the next call. */
function tokensFrom(logits: Float32Array, floor: number): Int32Array {
  if (shortlist.length < logits.length) shortlist = new Int32Array(logits.length);
  const tokens = shortlist;
  let count = 0;
  for (let token = 0; token < logits.length; token++) {
    if (logits[token] >= floor) tokens[count++] = token;
  }
  return tokens.subarray(0, count);
}

/** e^(−depth) to 9 digits, for a depth counted in bins. `Math.exp` would take most of a draw's time. */
function massAt(binDepth: number): number {
  const bin = binDepth | 0;
  const rest = (binDepth - bin) * (1 / BINS_PER_UNIT);
  return BIN_MASS[bin] * (1 - rest * (1 - rest * (1 / 2 - rest * (1 / 6 - rest * (1 / 24)))));
}

/** One row's logits, and the tokens that are still in the running. */
interface Field {
  readonly logits: Float32Array;
  readonly highest: number;
  readonly temperature: number;
  readonly tokens: Int32Array;
}

/** Likewise reused: allocating it would cost more than a draw among a few tokens. */
const histogram = new Float64Array(BINS + 1);

/** Fills `histogram` with the number of tokens, or their mass, in each bin of depth. Gives the deepest bin that has any. */
function fillHistogram({ logits, highest, temperature, tokens }: Field, byMass: boolean): number {
  const binsPerLogit = BINS_PER_UNIT / temperature;
  let deepest = 0;
  histogram.fill(0);
  for (let i = 0; i < tokens.length; i++) {
    const binDepth = (highest - logits[tokens[i]]) * binsPerLogit;
    histogram[binDepth | 0] += byMass ? massAt(binDepth) : 1;
    deepest = Math.max(deepest, binDepth | 0);
  }
  return Math.min(deepest, BINS);
}

/**
 * Keeps the highest logits until there are `amount` of them, or they hold that share of the mass. A histogram finds
 * the bin in which that happens, so that only one bin is sorted.
 */
function cut(field: Field, by: "count" | "mass", amount: number): Field {
  const { logits, highest, temperature, tokens } = field;
  const byMass = by === "mass";
  const deepest = fillHistogram(field, byMass);
  let total = 0;
  for (let bin = 0; bin <= deepest; bin++) total += histogram[bin];
  let missing = byMass ? amount * total : amount;
  let lastBin = 0;
  while (lastBin <= deepest && histogram[lastBin] < missing) missing -= histogram[lastBin++];
  if (lastBin > deepest) return field;

  const binsPerLogit = BINS_PER_UNIT / temperature;
  const borderline: number[] = [];
  let count = 0;
  for (let i = 0; i < tokens.length; i++) {
    const bin = ((highest - logits[tokens[i]]) * binsPerLogit) | 0;
    if (bin === lastBin) borderline.push(tokens[i]);
    else if (bin < lastBin) tokens[count++] = tokens[i];
  }
  let last = highest;
  for (const token of borderline.sort((a, b) => logits[b] - logits[a])) {
    if (missing <= 0 && logits[token] < last) break;
    last = logits[token];
    missing -= byMass ? massAt((highest - last) * binsPerLogit) : 1;
    tokens[count++] = token;
  }
  return { ...field, tokens: tokens.subarray(0, count) };
}

/** At least `gumbelOf(bits)`, with no logarithm: −ln(−ln u) ≤ −ln(1 − u), and 1 − u is known to a power of two. */
function noiseCeiling(bits: number): number {
  return Math.LN2 * (Math.clz32(bits ^ 0x7fffff) - 8);
}

/** Scores are relative to the highest logit, so that a tiny temperature does not round the noise away. */
function draw(
  { logits, highest, temperature, tokens }: Field,
  floor: number,
  key: number,
  ids?: ArrayLike<number>,
): number {
  let winner = 0;
  let best = Number.NEGATIVE_INFINITY;
  for (let i = 0; i < tokens.length; i++) {
    const token = tokens[i];
    const depth = (highest - logits[token]) / temperature;
    const bits = drawBits(key, ids ? ids[token] : token);
    if (noiseCeiling(bits) - depth < best || logits[token] < floor) continue;
    const score = gumbelOf(bits) - depth;
    if (score > best || (score === best && token < winner)) {
      best = score;
      winner = token;
    }
  }
  return winner;
}

/**
 * Samples on the host the token that every backend would, from the logits of the row at `position`. NaN never wins.
 * With `ids`, the logits are those of these tokens alone, and the result is an index into them: the lowest, in a tie.
 */
export function chooseToken(
  logits: Float32Array,
  sampling: Sampling,
  position: number,
  ids?: ArrayLike<number>,
): number {
  const { temperature, topK, topP, minP, seed } = sampling;
  const likeliest = argmax(logits);
  const highest = logits[likeliest];
  if (temperature === 0 || !Number.isFinite(highest)) return likeliest;

  const minPFloor = highest + temperature * Math.log(minP);
  // Top-p needs the mass of tokens that could not be drawn themselves.
  let floor = topP < 1 ? highest - MAX_DEPTH * temperature : Math.max(minPFloor, highest - NOISE_SPAN * temperature);
  if (topK > 0) floor = Math.max(floor, topKBound(logits, topK));
  let field: Field = { logits, highest, temperature, tokens: tokensFrom(logits, floor) };
  if (topK > 0) field = cut(field, "count", topK);
  if (topP < 1) field = cut(field, "mass", topP);
  return draw(field, minPFloor, drawKey(seed, position) | 0, ids);
}
