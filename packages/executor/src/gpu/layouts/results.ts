import type { Span } from "../../backend/backend.js";
import { type BriefSurvey, type Listing, MOST_LISTED, type Survey, type SurveyRequest } from "../../backend/survey.js";
import type { Limits } from "../../plan/plan.js";

/** The words of an output row's survey. `mass` is Σ exp(logit − peak), and the two lists have pairs of a token and its logit. */
export const SURVEY = {
  free: 0,
  freeLogit: 1,
  logit: 2,
  peak: 3,
  mass: 4,
  listed: 5,
  among: 5 + 2 * MOST_LISTED,
  words: 5 + 4 * MOST_LISTED,
} as const;

/** A token that the mask leaves out has a logit below this. */
const MASKED = -1e29;

/** The words at which the parts of the results buffer start. It is all that a step reads back unasked. */
export class ResultsLayout {
  readonly nonFinite = 0;
  /** One for each output row. */
  readonly tokens = 1;
  /** One for each sequence. */
  readonly lastSampled: number;
  readonly surveys: number;

  constructor({ outputs, sequences }: Limits) {
    this.lastSampled = this.tokens + outputs;
    this.surveys = this.lastSampled + sequences;
  }

  /** As far as this many rows' surveys. */
  bytesWith(surveys: number): number {
    return 4 * (this.surveys + surveys * SURVEY.words);
  }

  /** For each output row, the survey that its span asked for. */
  surveysOf(data: ArrayBuffer, spans: readonly Span[], vocabulary: number): (BriefSurvey | undefined)[] {
    const [words, floats] = [new Int32Array(data), new Float32Array(data)];
    const listingAt = (first: number, count: number): Listing => {
      const [tokens, logits]: number[][] = [[], []];
      for (let word = first; tokens.length < Math.min(count, vocabulary) && floats[word + 1] > MASKED; word += 2) {
        tokens.push(words[word]);
        logits.push(floats[word + 1]);
      }
      return { tokens, logits };
    };
    const surveyAt = (at: number, count: number, { among }: SurveyRequest): Survey => ({
      free: words[at + SURVEY.free],
      freeLogit: floats[at + SURVEY.freeLogit],
      logit: floats[at + SURVEY.logit],
      // Near 1, WGSL bounds only a logarithm's absolute error, which could make a probability pass 1.
      logSum: floats[at + SURVEY.peak] + Math.log(Math.max(1, floats[at + SURVEY.mass])),
      among: among && listingAt(at + SURVEY.among, count),
      ...listingAt(at + SURVEY.listed, count),
    });
    const surveys: (BriefSurvey | undefined)[] = [];
    for (const { outputs, survey } of spans)
      for (let row = 0; row < outputs; row++) {
        const at = this.surveys + surveys.length * SURVEY.words;
        const isFull = survey?.count !== undefined;
        surveys.push(isFull ? surveyAt(at, survey.count, survey) : survey && { free: words[at + SURVEY.free] });
      }
    return surveys;
  }
}
