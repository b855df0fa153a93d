import type { Sampling } from "../../backend/backend.js";
import { UNTRUNCATED } from "../../backend/steering.js";
import type { SurveyRequest } from "../../backend/survey.js";
import { drawBits, drawKey, gumbelOf } from "../../base/gumbel.js";
import { type Bounded, bounded, exact, expError, roundings } from "../bounded.js";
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
  if (!span.penalties) return logits;
  const { repetition, presence, frequency, earlier, answered, window = Infinity } = span.penalties;
  const later = span.position + span.tokens.length - 1 - position;
  const history = [...earlier, later > 0 ? span.tokens[span.tokens.length - 1] : token];
  const upToOwn = history.slice(0, Math.max(0, history.length - later));
  const counted = upToOwn.slice(-window);
  const answer = upToOwn.slice(Math.max(0, history.length - answered)).slice(-window);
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

/** After penalties and biases. */
function adjusted(logits: Bounded, row: Row<unknown>): Bounded {
  const before = penalized(logits, row);
  if (!row.span.biases) return before;
  const [values, errors] = [before.values.slice(), before.errors.slice()];
  for (const [token, bias] of row.span.biases) {
    const sum = values[token] + bias;
    values[token] = sum;
    if (values[token] !== sum || Math.fround(bias) !== bias)
      errors[token] += roundings(2) * (Math.abs(sum) + Math.abs(bias));
  }
  return { values, errors };
}

function masked({ values, errors }: Bounded, allowed: Uint32Array): Bounded {
  const isAllowed = (token: number): boolean => (allowed[token >> 5] & (1 << (token & 31))) !== 0;
  return { values: values.map((logit, token) => (isAllowed(token) ? logit : -Infinity)), errors };
}

/** After the mask too. */
function steered(logits: Bounded, row: Row<unknown>): Bounded {
  const { allowed, position, tokens } = row.span;
  const before = adjusted(logits, row);
  return allowed && row.position >= position + tokens.length - 1 ? masked(before, allowed) : before;
}

export const sampleOp: ReferenceOp<"sample"> = {
  compute: rowByRow((_, [logits], _context, row) => {
    const { penalties, biases, allowed, sampling } = row.span;
    const values = penalties || biases || allowed ? steered(exact(logits), row).values : logits;
    return Float32Array.of(sample(values, sampling, row.position));
  }),
  bound: rowByRow((_, [logits], _context, row) => sampleBound(steered(logits, row), row.span.sampling, row.position)),
};

/** A term this far below the highest is under the least f32, and to add a zero rounds nothing. */
const UNDERFLOW = 104;

/** A kernel may sum in any order, and may scale a partial sum once, by a second `exp`. */
function logSumBound({ values, errors }: Bounded): [value: number, error: number] {
  const [highest, doubt] = [highestOf(values), highestOf(errors)];
  let [mass, slack, terms] = [0, 0, 0];
  for (const token of tokensFrom(highest - UNDERFLOW - 2 * doubt, values)) {
    const gap = highest - values[token];
    mass += Math.exp(-gap);
    slack += Math.exp(-gap) * (expError(gap) + expError(0) + roundings(1) * (1 + gap));
    terms++;
  }
  const value = highest + Math.log(mass);
  // The bound holds its value in f32.
  return [value, doubt - Math.log1p(-(slack / mass + roundings(terms))) + roundings(1) * Math.abs(value)];
}

/** The first tokens of a stable sort, which would take a load a tenth of a second for a whole vocabulary. */
function likeliest(logits: Float32Array, count: number): number[] {
  const order: number[] = [];
  for (let token = 0; token < logits.length; token++) {
    if (order.length === count && !(logits[token] > logits[order[count - 1]])) continue;
    order.splice(order.findLastIndex((other) => logits[other] >= logits[token]) + 1, 0, token);
    order.splice(count);
  }
  return order;
}

/** The tokens of a survey's list and then their logits, each with its error. */
function listBound({ values, errors }: Bounded, count: number): number[][] {
  const doubt = highestOf(errors);
  const order = likeliest(values, count + 1);
  const listed = order.slice(0, count).filter((token) => values[token] > -Infinity);
  const isApart = (rank: number): boolean => !(values[order[rank - 1]] - values[order[rank]] <= 2 * doubt);
  return [
    ...listed.map((token, rank) => [token, doubt === 0 || (isApart(rank) && isApart(rank + 1)) ? 0 : Infinity]),
    ...listed.map((token) => [values[token], doubt]),
  ];
}

/** The survey of a row from which a backend drew `sampled`, in the order of `surveyRow`. */
export function surveyBound(logits: Bounded, row: Row<unknown>, sampled: number): Bounded {
  const { count, of = "given", among } = row.span.survey as SurveyRequest;
  const drawnFrom = adjusted(logits, row);
  const surveyed = of === "given" ? logits : drawnFrom;
  const { values, errors } = surveyed;
  const free = sampleBound(drawnFrom, { ...row.span.sampling, ...UNTRUNCATED }, row.position);
  if (count === undefined) return free;
  const entries = [
    [free.values[0], free.errors[0]],
    [values[free.values[0]], errors[free.values[0]] + free.errors[0]],
    [values[sampled], errors[sampled]],
    logSumBound(surveyed),
    ...listBound(surveyed, count),
    ...(among ? listBound(masked(surveyed, among), count) : []),
  ];
  return bounded(
    Float32Array.from(entries, ([value]) => value),
    (index) => entries[index][1],
  );
}
