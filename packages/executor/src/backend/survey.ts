/** The most tokens that a survey lists: room for a top-k of 64 after a grammar has refused some. */
export const MOST_LISTED = 80;

export const SURVEYED = ["given", "adjusted"] as const;

/** Asks `sample` for a few numbers about each output row's logits, so that the row need not be read back. */
export interface SurveyRequest {
  /** How many of the likeliest tokens to list. Without it the survey is a `BriefSurvey`, which costs far less. */
  readonly count?: number;
  /** Of the logits as the model gave them, by default; or after penalties and biases. No mask counts. */
  readonly of?: (typeof SURVEYED)[number];
  /** Asks for a second list, of these tokens alone. It has the form of `Span.allowed`. */
  readonly among?: Uint32Array;
}

/** The likeliest first, and among equals the lowest. */
export interface Listing {
  readonly tokens: readonly number[];
  readonly logits: readonly number[];
}

/** How likely a row's logits make a token, beside the likeliest few. */
export interface Ranking extends Listing {
  /** The token's own. */
  readonly logit: number;
  /** ln Σ exp(logit), over the vocabulary. */
  readonly logSum: number;
}

export interface BriefSurvey {
  /** The token that the same noise draws with no mask, top-k, top-p or min-p. */
  readonly free: number;
}

/** The ranking of the sampled token. */
export interface Survey extends Ranking, BriefSurvey {
  readonly freeLogit: number;
  /** The second list, if one was asked for. */
  readonly among?: Listing;
}

export function isFull(survey: BriefSurvey | undefined): survey is Survey {
  return survey !== undefined && "logSum" in survey;
}

function insertionPlace(best: readonly number[], logits: Float32Array, token: number): number {
  return best.findLastIndex((other) => logits[other] >= logits[token]) + 1;
}

/** The `count` highest, highest first. */
function likeliest(logits: Float32Array, count: number): number[] {
  const best: number[] = [];
  let floor = Number.NEGATIVE_INFINITY;
  for (let token = 0; token < logits.length; token++) {
    if (logits[token] <= floor) continue;
    // A closure here would cost an allocation for every token.
    best.splice(insertionPlace(best, logits, token), 0, token);
    if (best.length > count) best.pop();
    if (best.length === count) floor = logits[best[count - 1]];
  }
  return best;
}

/** Logits further below the highest add under 10⁻⁹ to the total, even a million of them. */
const MAX_DEPTH = 36;
const BINS_PER_UNIT = 128;
const BIN_MASS = Float64Array.from({ length: MAX_DEPTH * BINS_PER_UNIT }, (_, bin) => Math.exp(-bin / BINS_PER_UNIT));

/** A table and a short series give each term to 9 digits, several times as fast as `Math.exp`. */
function logSumExp(logits: Float32Array, highest: number): number {
  const [masses, perUnit, width] = [BIN_MASS, BINS_PER_UNIT, 1 / BINS_PER_UNIT];
  const bins = masses.length;
  let sum = 0;
  for (let token = 0; token < logits.length; token++) {
    const depth = (highest - logits[token]) * perUnit;
    if (!(depth < bins)) continue;
    const bin = depth | 0;
    const rest = (depth - bin) * width;
    sum += masses[bin] * (1 - rest * (1 - rest * (1 / 2 - rest * (1 / 6))));
  }
  return highest + Math.log(sum);
}

/** On the host. */
export function rankingOf(logits: Float32Array, token: number, count: number): Ranking {
  const top = likeliest(logits, Math.max(1, count));
  const tokens = top.slice(0, count);
  const logSum = logSumExp(logits, logits[top[0]]);
  return { logit: logits[token], logSum, tokens, logits: tokens.map((each) => logits[each]) };
}

/** A survey as one row, to be held against its bound. */
export function surveyRow(survey: Survey | BriefSurvey): number[] {
  if (!isFull(survey)) return [survey.free];
  const { free, freeLogit, logit, logSum, among } = survey;
  const lists = among ? [survey, among] : [survey];
  return [free, freeLogit, logit, logSum, ...lists.flatMap(({ tokens, logits }) => [...tokens, ...logits])];
}
