import { expect, test } from "vitest";
import { drain, rig } from "./support/rig.js";
import { randomTokens } from "./support/tiny-model.js";

const FEW_ROWS = 8;

test.each([1, 4])("with %d steps in flight, a row's kernels follow from its request alone", async (depth) => {
  const prompts = [25, 3, FEW_ROWS, FEW_ROWS + 1, 7, 49].map((length) => randomTokens(length, length));
  const answers = async (fewRows?: number) => {
    const { engine, gpu } = await rig({ context: 512, gpu: { depth, fewRows } });
    const streams = prompts.map((prompt) => drain(engine.generate(prompt, { maxTokens: 9 })));
    return { tokens: await Promise.all(streams), steps: gpu.steps };
  };
  const { tokens, steps } = await answers(FEW_ROWS);
  expect(tokens).toEqual((await answers()).tokens);

  const prefilled = steps.filter(({ spans }) => spans.every(({ prefill }) => prefill));
  const rowsOf = ({ spans }: (typeof steps)[number]) => spans.flatMap((span) => span.tokens);
  expect(prefilled.flatMap(rowsOf).sort()).toEqual(
    prompts
      .filter(({ length }) => length > FEW_ROWS)
      .flat()
      .sort(),
  );
  for (const step of steps.filter((each) => !prefilled.includes(each))) {
    expect(step.spans.some(({ prefill }) => prefill)).toBe(false);
    expect(rowsOf(step).length).toBeLessThanOrEqual(FEW_ROWS);
  }
  // Streams go on between the chunks of a long prompt.
  expect(steps.indexOf(prefilled[prefilled.length - 1])).toBeGreaterThanOrEqual(2 * (prefilled.length - 1));
});

test("a short prompt does not wait for the whole of a long one, while others decode", async () => {
  const { engine, gpu } = await rig({ context: 512, gpu: { fewRows: FEW_ROWS } });
  const short = randomTokens(5, 5);
  const late: Promise<unknown>[] = [];
  await drain(engine.generate(randomTokens(2), { maxTokens: 40 }), (count) => {
    if (count === 1) late.push(drain(engine.generate(randomTokens(300, 3), { maxTokens: 1 })));
    if (count === 8) late.push(drain(engine.generate(short, { maxTokens: 1 })));
  });
  await Promise.all(late);
  const own = gpu.steps.findIndex(({ spans }) => spans.some(({ tokens }) => tokens.join() === short.join()));
  expect(gpu.steps.slice(own).filter(({ spans }) => spans[0].prefill).length).toBeGreaterThan(5);
});
