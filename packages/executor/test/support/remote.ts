import { LAST_SAMPLED, type Runner, type Step, type StepResult } from "../../src/backend/backend.js";
import { chooseToken } from "../../src/backend/sampler.js";
import { adjustLogits, applyMask, UNTRUNCATED } from "../../src/backend/steering.js";
import { rankingOf } from "../../src/backend/survey.js";
import { times } from "../../src/base/counting.js";

/** Makes a runner behave as a GPU's does: it answers surveys, and its logits last only until the next step's. */
export function asRemote(runner: Runner): Runner {
  const { width } = runner.plan.outputs.logits;
  const lastSampled: number[] = [];
  let latest: Promise<StepResult>;
  const kept: Promise<StepResult>[] = [];
  let isBegun = false;

  async function step(asked: Step): Promise<StepResult> {
    if (isBegun) throw new Error("A step was started inside another.");
    const { spans, read } = structuredClone(asked);
    latest = runner.step({ ...asked, read: ["logits"] });
    if (asked.keep !== undefined) kept[asked.keep] = latest;
    const { tokens, values } = await latest;
    let row = -1;
    const surveys = spans.flatMap((span) => {
      const last = span.tokens[0] === LAST_SAMPLED ? lastSampled[span.sequence] : (span.tokens.at(-1) as number);
      return times(span.outputs, (index) => {
        lastSampled[span.sequence] = tokens[++row];
        if (!span.survey) return undefined;
        const back = span.outputs - 1 - index;
        const given = values.logits.slice(row * width, (row + 1) * width);
        const adjusted = given.slice();
        adjustLogits(adjusted, span, last, back);
        const position = span.position + span.tokens.length - 1 - back;
        const free = chooseToken(adjusted, { ...span.sampling, ...UNTRUNCATED }, position);
        const { count, of = "given", among } = span.survey;
        if (count === undefined) return { free };
        const logits = of === "given" ? given : adjusted;
        const survey = { ...rankingOf(logits, tokens[row], count), free, freeLogit: logits[free] };
        if (among) applyMask(logits, among);
        return { ...survey, among: among && rankingOf(logits, tokens[row], count) };
      });
    });
    return { tokens, surveys, values: read.length > 0 ? values : {} };
  }

  const begin = (begun: Step) => {
    if (isBegun) throw new Error("A step was started inside another.");
    const { spans: early, ...rest } = structuredClone(begun);
    isBegun = true;
    return (spans: Step["spans"]) => {
      isBegun = false;
      const late = early.map((span, index) => ({
        ...span,
        allowed: spans[index].allowed,
        survey: spans[index].survey,
      }));
      return step({ ...rest, spans: late });
    };
  };
  const fetch = async (row: number, slot?: number) =>
    (await (slot === undefined ? latest : kept[slot])).values.logits.slice(row * width, (row + 1) * width);
  return { ...runner, step, remote: { begin, fetch } };
}
