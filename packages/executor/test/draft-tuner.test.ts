import { expect, onTestFinished, test, vi } from "vitest";
import type { Step } from "../src/backend/backend.js";
import { times } from "../src/base/counting.js";
import { mix } from "../src/base/gumbel.js";
import { DraftTuner } from "../src/engine/draft-tuner.js";
import type { GenerateOptions } from "../src/index.js";
import { drain, rig } from "./support/rig.js";
import { randomTokens } from "./support/tiny-model.js";

/** Times are in plain steps. */
interface Device {
  readonly depth: number;
  /** What each row adds to a step, after the first. */
  readonly row: number;
  /** What a step takes more if none is queued behind it. */
  readonly latency: number;
}

const GPU: Device = { depth: 4, row: 0.05, latency: 0.5 };
const CPU: Device = { depth: 2, row: 0.9, latency: 0 };
const PROMPT = 100;
const PROSE = randomTokens(1100);
/** A copy of the prompt, again and again, with a word changed now and then. */
const EDITS = PROSE.map((token, at) => (at % 37 === 0 ? token : PROSE[at % PROMPT]));
/** Four tokens of the prompt, and then another way. */
const TEASERS = PROSE.map((token, at) => (at % 5 === 0 ? token : PROSE[at % PROMPT]));

interface Request {
  readonly text?: readonly number[];
  readonly streams?: number;
  /** A draft model: the chance that a token is right, what it costs, and what reading the prompt does. */
  readonly model?: { readonly chance: number; readonly cost: number; readonly prefill?: number };
  /** Whether that model tells its cost beforehand. */
  readonly tells?: boolean;
}

/** An engine on a clock of its own, whose model says a given text. Each call gives the speed-up over plain decoding. */
async function simulation({ depth, row, latency }: Device): Promise<(request: Request) => Promise<number>> {
  let [now, draws, said] = [0, 0, PROSE as readonly number[]];
  const clock = vi.spyOn(performance, "now").mockImplementation(() => now);
  onTestFinished(() => clock.mockRestore());
  const answer = ({ spans }: Step) => {
    const tokens = spans.flatMap(({ position, tokens: { length }, outputs }) =>
      said.slice(position + length + 1 - outputs, position + length + 1),
    );
    return { tokens: Int32Array.from(tokens), values: {} };
  };
  const onStep = async (index: number, { spans }: Step): Promise<void> => {
    await new Promise(setImmediate);
    const rows = spans.reduce((sum, { outputs }) => sum + outputs, 0);
    now += 1 + row * Math.max(0, rows - 1) + (gpu.steps.length === index + 1 ? latency : 0);
  };
  const stepRows = { tokens: 512, outputs: 32 };
  const { engine, gpu } = await rig({ context: 1100, cacheTokens: 4096, gpu: { depth, stepRows, answer, onStep } });

  return async ({ text = PROSE, streams = 1, model, tells }) => {
    said = text;
    let prefill = model?.prefill ?? 0;
    const drafter: GenerateOptions["drafter"] =
      model &&
      (({ length }, most) => {
        now += most * model.cost + prefill;
        prefill = 0;
        return times(most, (at) => (mix(++draws) / 2 ** 32 < model.chance ? text[length + at] : 0));
      });
    if (tells && drafter) Object.assign(drafter, { cost: model.cost });
    const start = now;
    const options = { speculate: "auto", drafter, maxTokens: text.length - PROMPT } as const;
    const answers = await Promise.all(times(streams, () => drain(engine.generate(text.slice(0, PROMPT), options))));
    for (const { tokens } of answers) expect(tokens).toEqual(text.slice(PROMPT));
    return ((text.length - PROMPT) * (1 + row * (streams - 1))) / (now - start);
  };
}

test.each<[string, Device, Request, number]>([
  // The best fixed lengths, 7 and 3, would give 2.6 and 1.3.
  ["a good draft model", GPU, { model: { chance: 0.9, cost: 0.05 } }, 2.2],
  ["a fair one", GPU, { model: { chance: 0.7, cost: 0.1 }, tells: true }, 1.15],
  ["one that takes long over the prompt", GPU, { model: { chance: 0.9, cost: 0.05, prefill: 50 } }, 2],
  ["an edit", GPU, { text: EDITS }, 2],
  ["three edits at once", GPU, { text: EDITS, streams: 3 }, 1.6],
])("%s pays", async (_, device, request, least) => {
  expect(await (await simulation(device))(request)).toBeGreaterThan(least);
});

test.each<[string, Device, Request]>([
  ["text with no repeats", GPU, {}],
  ["repeats that break off", GPU, { text: TEASERS }],
  ["a draft model that is always wrong", GPU, { model: { chance: 0, cost: 0.1 } }],
  ["a draft model that is too slow", GPU, { model: { chance: 0.9, cost: 1.2 } }],
  ["an edit where rows are dear", { ...CPU, row: 1.1 }, { text: EDITS }],
  ["a draft model where rows are dear", CPU, { model: { chance: 0.7, cost: 0.3 } }],
  [
    "a short answer with a large draft model",
    CPU,
    { text: PROSE.slice(0, 196), model: { chance: 0.7, cost: 0.7, prefill: 10 }, tells: true },
  ],
])("%s loses under 2 percent", async (_, device, request) => {
  expect(await (await simulation(device))(request)).toBeGreaterThan(0.98);
});

test("drafting comes back for a later request where it pays", async () => {
  const decode = await simulation(GPU);
  await decode({ text: PROSE.slice(0, 400), model: { chance: 0, cost: 0.05 } });
  expect(await decode({ model: { chance: 0.9, cost: 0.05 } })).toBeGreaterThan(1.5);
});

// An MTP head's drafts cost about 0.3.
test.each([
  [0.05, 400, 1.5],
  [0.3, 400, 1.15],
  [0.3, 1100, 1.15],
])("drafts that cost %d come back soon after they failed up to token %d", async (cost, end, least) => {
  const decode = await simulation({ ...GPU, latency: 0.2 });
  await decode({ text: PROSE.slice(0, end), model: { chance: 0, cost } });
  expect(await decode({ text: PROSE.slice(0, 600), model: { chance: 1, cost } })).toBeGreaterThan(least);
});

// A head never catches up, as a draft model does. On an H100, its trial's first step took from 2.3 to 10 plain ones.
test.each([1, 8])("a head comes back though a trial's first step costs %d more", (dearer) => {
  const tuner = new DraftTuner("gpu");
  const speedUp = (isRight: boolean): number => {
    let [tokens, time, idle] = [0, 0, 0];
    while (tokens < 1000) {
      const choice = tuner.choose([{ source: "head", gains: tuner.accounts.head.gains, isCatchingUp: false }]);
      const cost = choice ? 1.45 + 0.33 * choice.length + (idle > 100 ? dearer : 0) : 1;
      const gained = choice && isRight ? 1 + choice.length : 1;
      if (choice) {
        times(isRight ? choice.length : 1, () => tuner.accounts.head.addGuess(isRight));
        tuner.addDrafted(choice, cost, gained);
      } else tuner.addPlain(cost);
      [tokens, time, idle] = [tokens + gained, time + cost, choice ? 0 : idle + 1];
    }
    return tokens / time;
  };
  expect(speedUp(false)).toBeGreaterThan(0.95);
  expect(speedUp(true)).toBeGreaterThan(1.3);
});
