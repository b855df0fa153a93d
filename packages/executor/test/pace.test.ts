import { policyNamed } from "@plumbline/vocab";
import { expect, test } from "vitest";
import { PORTABLE } from "../src/gpu/device.js";
import { Pace } from "../src/gpu/pace.js";
import { type Plan, stagesFor } from "../src/plan/plan.js";
import { planGraph } from "../src/plan/planner.js";
import { referenceBackend } from "../src/reference/backend.js";
import { drain, microModel, rig } from "./support/rig.js";
import { randomTokens } from "./support/tiny-model.js";

/** A plan whose matmuls have about a billion weights. */
const plan: Plan = planGraph(
  {
    ...microModel.graph,
    nodes: microModel.graph.nodes.map((node) =>
      node.op === "linear:down" ? { ...node, weight: { ...node.weight, rows: 2 ** 15, columns: 2 ** 15 } } : node,
    ),
  },
  referenceBackend,
  policyNamed("exact"),
  { tokens: 512, outputs: 32, sequences: 4, context: 4096, pages: 128 },
);

/** A device with a clock of its own, on which a step takes `costOf` its rows. */
function device(costOf: (rows: number) => number, compact = false) {
  let now = 0;
  const pace = new Pace(plan, { ...PORTABLE, compact }, () => now);
  const begin = (tokens: number) => pace.begin(stagesFor(plan, { tokens, outputs: 0 }), { tokens, outputs: 0 });
  const step = (rows: number, ms = costOf(rows)) => {
    const { pieces, done } = begin(rows);
    now += ms;
    done();
    return { rows, ms, submissionMs: ms / pieces };
  };
  const prefill = (length: number) => {
    const steps: ReturnType<typeof step>[] = [];
    for (let left = length; left > 0; left -= steps[steps.length - 1].rows)
      steps.push(step(Math.min(left, 512, pace.mostRows)));
    return steps;
  };
  const wait = (ms: number): void => {
    now += ms;
  };
  return { pace, begin, step, prefill, wait };
}

test("a fast GPU takes whole steps from the first, and after a host that stalled while decoding", () => {
  const { step, prefill } = device((rows) => 2 + rows / 50);
  expect(prefill(1024).map(({ rows }) => rows)).toEqual([512, 512]);
  for (const ms of [2, 3000, 2]) step(1, ms);
  expect(prefill(512).map(({ rows }) => rows)).toEqual([512]);
});

test.each([2, 10])("at %d ms a row no submission is long, and no step but the first", (msPerRow) => {
  const [first, ...others] = device((rows) => 30 + rows * msPerRow).prefill(2000);
  expect(first.submissionMs).toBeLessThan(500);
  expect(Math.max(...others.map(({ ms }) => ms))).toBeLessThan(500);
  expect(others[0].ms).toBeGreaterThan(300);
});

test("a software adapter starts small, and grows to what it has time for", () => {
  const steps = device((rows) => rows * 5, true).prefill(200);
  expect(steps.map(({ rows }) => rows)).toEqual([32, 64, 64, 40]);
});

test("a device too slow for the fewest rows gets those in pieces", () => {
  const steps = device((rows) => rows * 400, true).prefill(96);
  expect(steps.map(({ rows }) => rows)).toEqual([32, 32, 32]);
  expect(Math.max(...steps.map(({ submissionMs }) => submissionMs))).toBeLessThanOrEqual(500);
});

test("steps shrink when the device slows, and grow again", () => {
  let msPerRow = 0.5;
  const { prefill, pace } = device((rows) => rows * msPerRow);
  msPerRow = 4;
  prefill(512);
  expect(pace.mostRows).toBe(96);
  msPerRow = 0.5;
  prefill(96);
  expect(pace.mostRows).toBeGreaterThanOrEqual(512);
});

test("a light segment of a split model does not raise the limit for a heavy one", () => {
  const heavy = plan.stages[0];
  const light = { ...heavy, groups: heavy.groups.filter(({ nodes }) => nodes[0].op !== "linear:down") };
  let now = 0;
  const pace = new Pace({ ...plan, stages: [heavy, light] }, PORTABLE, () => now);
  for (const [stage, ms] of [
    [heavy, 2048],
    [light, 0.01],
  ] as const) {
    const { done } = pace.begin([stage], { tokens: 512, outputs: 0 });
    now += ms;
    done();
  }
  expect(pace.mostRows).toBe(96);
});

test("a slow device takes an encoder's texts one at a time, and each whole", async () => {
  const nodes = microModel.graph.nodes.map((node) =>
    node.op === "paged_attention" ? { ...node, mask: "bidirectional" as const } : node,
  );
  const model = { ...microModel, graph: { ...microModel.graph, nodes } };
  const { engine, gpu } = await rig({ model, gpu: { mostRows: 8 } });
  await Promise.all([10, 3, 4, 5].map((length) => engine.evaluate(randomTokens(length), { lastOnly: true }).next()));
  expect(gpu.steps.map(({ spans }) => spans.map(({ tokens }) => tokens.length))).toEqual([[10], [3, 4], [5]]);
});

test("time in the queue does not count", () => {
  const { begin, wait, pace } = device(() => 0);
  for (const { done } of [begin(512), begin(512), begin(512)]) {
    wait(300);
    done();
  }
  expect(pace.mostRows).toBeGreaterThanOrEqual(512);
});

test("the engine keeps prompts within a runner's rows, beside its streams, and gives the same tokens", async () => {
  const prompts = [1, 30, 45].map((length) => randomTokens(length, length));
  async function run(mostRows?: number) {
    const { engine, gpu } = await rig({ gpu: { mostRows } });
    const answers = await Promise.all(prompts.map((prompt) => drain(engine.generate(prompt, { maxTokens: 12 }))));
    return { answers, rows: Math.max(...gpu.steps.map(({ spans }) => spans.flatMap(({ tokens }) => tokens).length)) };
  }
  const [whole, paced] = [await run(), await run(8)];
  expect([whole.rows, paced.rows]).toEqual([24, 8]);
  expect(paced.answers).toEqual(whole.answers);
  // Streams alone fill these steps, and prompts still go on.
  expect((await run(1)).answers).toEqual(whole.answers);
});
