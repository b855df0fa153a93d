import type { Sampling } from "../../backend/backend.js";
import { drawBits, drawKey, gumbelOf } from "../../base/gumbel.js";
import { type Bounded, bounded, exact, roundings } from "../bounded.js";
import { type ReferenceOp, type Row, rowByRow } from "../op.js";

/** Odds of e⁻⁶⁰ outweigh no noise and move no threshold. */
const HOPELESS = 60;
/** The absolute error of Gumbel noise, which is two logarithms: WGSL's `log` is good to 2⁻²¹ near 1. */
const NOISE_ERROR = 2 ** -14;

/** The tokens of `among` that can be drawn, the likeliest first. */
function candidates(
  logits: Float32Array,
  { temperature, topK, topP, minP }: Sampling,
  among: Iterable<number>,
): number[] {
  let kept = [...among].filter((token) => !Number.isNaN(logits[token]));
  kept.sort((a, b) => logits[b] - logits[a] || a - b);
  const highest = logits[kept[0]];
  if (temperature === 0 || !Number.isFinite(highest)) return [kept[0] ?? 0];

  const mass = (token: number): number => Math.exp((logits[token] - highest) / temperature);
  const downTo = (last: number): number[] => kept.filter((token) => logits[token] >= logits[last]);
  if (topK > 0 && topK < kept.length) kept = downTo(kept[topK - 1]);
  if (topP < 1) {
    let missing = topP * kept.reduce((sum, token) => sum + mass(token), 0);
    let count = 0;
    do missing -= mass(kept[count++]);
    while (missing > 0 && count < kept.length);
    kept = downTo(kept[count - 1]);
  }
  return kept.filter((token) => mass(token) >= minP);
}

export function sample(
  logits: Float32Array,
  sampling: Sampling,
  position: number,
  among: Iterable<number> = logits.keys(),
): number {
  const kept = candidates(logits, sampling, among);
  if (kept.length === 1) return kept[0];
  const scaled = (token: number): number => (logits[token] - logits[kept[0]]) / sampling.temperature;
  const key = drawKey(sampling.seed, position);
  const scored = kept.map((token) => ({ token, score: scaled(token) + gumbelOf(drawBits(key, token)) }));
  return scored.sort((a, b) => b.score - a.score || a.token - b.token)[0].token;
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
export function sampleBound(logits: Bounded, sampling: Sampling, position: number): Bounded {
  const { temperature, topK, topP, minP } = sampling;
  const doubt = highestOf(logits.errors);
  const floor = highestOf(logits.values) - 2 * doubt - HOPELESS * temperature;
  const contenders = tokensFrom(floor, logits.values);
  const massError = NOISE_ERROR + roundings(contenders.length);
  const token = sample(logits.values, sampling, position, contenders);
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
    const kept = temperature > 0 ? candidates(logits.values, rival, contenders) : contenders;
    return sample(field, { ...sampling, topK: 0, topP: 1, minP: 0 }, position, kept) === token;
  };
  return rivals.every(stillWins) ? certain : uncertain;
}

/** A penalized logit has no error of its own where f32 holds every number on the way to it. */
function penalized(logits: Bounded, { span, position, token }: Row<unknown>): Bounded {
  if (!span.penalties || position < span.position + span.tokens.length - 1) return logits;
  const { repetition, presence, frequency, earlier, answered } = span.penalties;
  const counted = [...earlier, token];
  const answer = counted.slice(counted.length - answered);
  const [values, errors] = [logits.values.slice(), logits.errors.slice()];
  for (const each of new Set(counted)) {
    const count = answer.filter((other) => other === each).length;
    const factor = values[each] > 0 ? 1 / repetition : repetition;
    const [scaled, once, repeated] = [values[each] * factor, count > 0 ? presence : 0, count * frequency];
    const result = scaled - once - repeated;
    const isExact = [factor, scaled, once, frequency, repeated, once + repeated, result].every(
      (x) => Math.fround(x) === x,
    );
    const own = isExact ? 0 : roundings(5) * (Math.abs(scaled) + Math.abs(once) + Math.abs(repeated));
    values[each] = result;
    errors[each] = errors[each] * Math.max(repetition, 1 / repetition) + own;
  }
  return { values, errors };
}

export const sampleOp: ReferenceOp<"sample"> = {
  compute: rowByRow((_, [logits], _context, row) => {
    const values = row.span.penalties ? penalized(exact(logits), row).values : logits;
    return Float32Array.of(sample(values, row.span.sampling, row.position));
  }),
  bound: rowByRow((_, [logits], _context, row) => sampleBound(penalized(logits, row), row.span.sampling, row.position)),
};
