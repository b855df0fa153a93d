import type { Sampling } from "./backend.js";
import { drawBits, drawKey, gumbelOf } from "./gumbel.js";

/**
 * A token's depth is (highest logit − its logit) / temperature. The noise spans less than 20, so a token at this
 * depth cannot win, and its probability is below the rounding of the total.
 */
const MAX_DEPTH = 40;
const BINS_PER_UNIT = 32;
const BINS = MAX_DEPTH * BINS_PER_UNIT;
const BIN_MASS = Float64Array.from({ length: BINS + 1 }, (_, bin) => Math.exp(-bin / BINS_PER_UNIT));

/** The logits that are still in the running, in any order: those at or above `floor`. */
interface Field {
  readonly logits: Float32Array;
  readonly floor: number;
}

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

/** e^(−depth) to 10 digits, for a depth counted in bins. `Math.exp` would take most of a draw's time. */
function massAt(binDepth: number): number {
  const bin = binDepth | 0;
  const rest = (binDepth - bin) * (1 / BINS_PER_UNIT);
  return BIN_MASS[bin] * (1 - rest * (1 - rest * (1 / 2 - rest * (1 / 6 - rest * (1 / 24)))));
}

/**
 * Keeps the highest logits until there are `amount` of them, or they hold that share of the mass. A histogram finds
 * the bin in which that happens, so that only one bin is sorted.
 */
function cut(field: Field, highest: number, temperature: number, by: "count" | "mass", amount: number): Field {
  const { logits, floor } = field;
  const binsPerLogit = BINS_PER_UNIT / temperature;
  const byMass = by === "mass";
  const histogram = new Float64Array(BINS + 1);
  for (let i = 0; i < logits.length; i++) {
    if (!(logits[i] >= floor)) continue;
    const binDepth = (highest - logits[i]) * binsPerLogit;
    histogram[binDepth | 0] += byMass ? massAt(binDepth) : 1;
  }

  let missing = byMass ? amount * histogram.reduce((sum, mass) => sum + mass) : amount;
  let lastBin = 0;
  while (lastBin <= BINS && histogram[lastBin] < missing) missing -= histogram[lastBin++];
  if (lastBin > BINS) return field;

  const kept: number[] = [];
  const borderline: number[] = [];
  for (let i = 0; i < logits.length; i++) {
    const binDepth = (highest - logits[i]) * binsPerLogit;
    if (!(binDepth < lastBin + 1 && logits[i] >= floor)) continue;
    // Nothing is cut after top-p, so it need not list what it keeps.
    if (!byMass) kept.push(logits[i]);
    if (binDepth >= lastBin) borderline.push(logits[i]);
  }
  let last = floor;
  for (last of Float32Array.from(borderline).sort().reverse()) {
    missing -= byMass ? massAt((highest - last) * binsPerLogit) : 1;
    if (missing <= 0) break;
  }
  return { logits: byMass ? logits : Float32Array.from(kept), floor: last };
}

/** The lowest logit that top-k, top-p and min-p all keep. */
function lowestKept(logits: Float32Array, highest: number, { temperature, topK, topP, minP }: Sampling): number {
  let field: Field = { logits, floor: highest - MAX_DEPTH * temperature };
  if (topK > 0) field = cut(field, highest, temperature, "count", topK);
  if (topP < 1) field = cut(field, highest, temperature, "mass", topP);
  return Math.max(field.floor, highest + temperature * Math.log(minP));
}

/** At least `gumbelOf(bits)`, with no logarithm: −ln(−ln u) ≤ −ln(1 − u), and 1 − u is known to a power of two. */
function noiseCeiling(bits: number): number {
  return Math.LN2 * (Math.clz32(bits ^ 0x7fffff) - 8);
}

/** Samples on the host the token that every backend would, from the logits of the row at `position`. NaN never wins. */
export function chooseToken(logits: Float32Array, sampling: Sampling, position: number): number {
  const { temperature, seed } = sampling;
  const likeliest = argmax(logits);
  const highest = logits[likeliest];
  if (temperature === 0 || !Number.isFinite(highest)) return likeliest;

  const floor = lowestKept(logits, highest, sampling);
  const key = drawKey(seed, position);
  const coldness = 1 / temperature;
  let winner = likeliest;
  // Scores are taken relative to the highest logit, so that a tiny temperature does not round the noise away.
  let best = gumbelOf(drawBits(key, likeliest));
  for (let token = 0; token < logits.length; token++) {
    if (!(logits[token] >= floor)) continue;
    const depth = (highest - logits[token]) * coldness;
    const bits = drawBits(key, token);
    if (noiseCeiling(bits) - depth < best) continue;
    const score = gumbelOf(bits) - depth;
    if (score > best || (score === best && token < winner)) {
      best = score;
      winner = token;
    }
  }
  return winner;
}
