import type { Span } from "../../backend/backend.js";
import { MOST_LISTED, type Survey } from "../../backend/survey.js";
import { times } from "../../base/counting.js";
import type { Limits } from "../../plan/plan.js";

/** The words of an output row's survey. `mass` is Σ exp(logit − peak), and `listed` has pairs of a token and its logit. */
export const SURVEY = {
  free: 0,
  freeLogit: 1,
  logit: 2,
  peak: 3,
  mass: 4,
  above: 5,
  listed: 6,
  words: 6 + 2 * MOST_LISTED,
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
  surveysOf(data: ArrayBuffer, spans: readonly Span[], vocabulary: number): (Survey | undefined)[] {
    const [words, floats] = [new Int32Array(data), new Float32Array(data)];
    const requests = spans.flatMap(({ outputs, survey }) => times(outputs, () => survey));
    return requests.map((request, row) => {
      if (!request) return undefined;
      const at = this.surveys + row * SURVEY.words;
      const count = Math.min(request.count, vocabulary);
      const listed = times(count, (rank) => at + SURVEY.listed + 2 * rank).filter((word) => floats[word + 1] > MASKED);
      return {
        free: words[at + SURVEY.free],
        freeLogit: floats[at + SURVEY.freeLogit],
        above: words[at + SURVEY.above],
        logit: floats[at + SURVEY.logit],
        // Near 1, WGSL bounds only a logarithm's absolute error, which could make a probability pass 1.
        logSum: floats[at + SURVEY.peak] + Math.log(Math.max(1, floats[at + SURVEY.mass])),
        tokens: listed.map((word) => words[word]),
        logits: listed.map((word) => floats[word + 1]),
      };
    });
  }
}
