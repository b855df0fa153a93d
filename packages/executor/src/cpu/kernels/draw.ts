import type { Sampling } from "../../backend/backend.js";
import { drawBits, drawKey, gumbelOf } from "../../base/gumbel.js";
import type { Address, Exports } from "../wasm.js";

/** Below the lowest noise, and so below the score of the likeliest token. */
const HOPELESS = -3;
const SMALLEST_NORMAL = 2 ** -126;

/**
 * Draws a token from finite logits that lie at `at`, with no top-k. Top-p is met by rejection, which needs no sort: a
 * winner that it would have dropped is drawn again, with the same noise, among the tokens that are likelier.
 */
export function drawToken(
  wasm: Exports,
  at: Address,
  logits: Float32Array,
  { temperature, topP, minP, seed }: Sampling,
  position: number,
): number {
  const count = logits.length;
  const likeliest = wasm.argmax(at, count);
  const highest = logits[likeliest];
  const key = drawKey(seed, position);
  const minPFloor = highest + temperature * Math.log(minP);

  const winnerAbove = (rejected: number): number => {
    let winner = likeliest;
    let best = HOPELESS;
    const next = (first: number): number =>
      wasm.nextContender(at, first, count, key, highest, temperature, Math.max(minPFloor, rejected), best);
    for (let token = next(0); token < count; token = next(token + 1)) {
      const score = gumbelOf(drawBits(key, token)) - (highest - logits[token]) / temperature;
      if (score > best && logits[token] >= minPFloor && logits[token] > rejected) [winner, best] = [token, score];
    }
    return winner;
  };
  const massAbove = (threshold: number): number =>
    wasm.massAbove(at, count, highest, Math.max(temperature, SMALLEST_NORMAL), threshold);

  let winner = winnerAbove(-Infinity);
  if (topP === 1 || logits[winner] === highest) return winner;
  const nucleus = topP * massAbove(-Infinity);
  while (logits[winner] < highest && massAbove(logits[winner]) >= nucleus) winner = winnerAbove(logits[winner]);
  return winner;
}
