import * as ir from "@plumbline/ir";
import { policyNamed } from "@plumbline/vocab";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { type Backend, LAST_SAMPLED, type Runner, type Step } from "../src/backend/backend.js";
import { GpuError } from "../src/base/errors.js";
import { memoryOf } from "../src/cascade/sizing.js";
import { cpuBackend } from "../src/cpu/backend.js";
import { partition } from "../src/partition/partition.js";
import { planSegments } from "../src/partition/plan.js";
import { CompositeRunner } from "../src/partition/runner.js";
import { planGraph } from "../src/plan/planner.js";
import { referenceBackend } from "../src/reference/backend.js";
import { drain, rig } from "./support/rig.js";
import { GREEDY, randomTokens, tinyModel } from "./support/tiny-model.js";

const SHAPE = { width: 16, hidden: 16, layers: 3, heads: 2, kvHeads: 1, headDim: 8 };
const model = tinyModel({ ...SHAPE, recurrent: true });
const limits = { tokens: 8, outputs: 4, sequences: 2, context: 32, pages: 2 };
const policy = policyNamed("exact");

describe("partition", () => {
  const weight = (name: string, rows: number): ir.Weight => ({ name, format: "f32", rows, columns: 4 });

  test("declares what crosses, and cuts before a wait so that the work before it overlaps the other device's", () => {
    const builder = new ir.GraphBuilder();
    const x = ir.embed(builder, weight("table", 9)).named("x");
    const far = ir.linear(x, { weight: weight("far", 4) }, "o").named("far");
    const near = ir.linear(x, { weight: weight("near", 4) }, "o").named("near");
    const graph = builder.finish(ir.add(far, near).named("sum"));
    const segments = partition(graph, ({ name }) => (name === "far" ? "b" : "a"));
    expect(segments).toMatchObject([
      { device: "a", inputs: [], outputs: ["x"] },
      { device: "b", inputs: [{ name: "x", source: "x" }], outputs: ["far"] },
      { device: "a", inputs: [], outputs: [], graph: { outputs: ["near"] } },
      { device: "a", inputs: [{ name: "far", source: "far" }], outputs: [], graph: { outputs: ["sum"] } },
    ]);
  });

  test("refuses to part a KV cache from its attention", () => {
    expect(() => partition(model.graph, ({ op }) => (op === "kv_write" ? "a" : "b"))).toThrow(/kv_write.*Fix: /);
  });
});

describe("the composite runner", () => {
  const span = { sequence: 1, position: 0, pages: [1], outputs: 2, sampling: GREEDY };
  const steps: Step[] = [
    { spans: [{ ...span, tokens: [3, 1, 4], outputs: 0 }], read: ["logits"] },
    { spans: [{ ...span, tokens: [1, 5, 9, 2], position: 3 }], read: ["logits"] },
    { spans: [{ ...span, tokens: [LAST_SAMPLED], position: 7, outputs: 1 }], read: ["logits"] },
  ];
  async function resultsOf(runner: Runner) {
    const results = await Promise.all(steps.map((step) => runner.step(step)));
    await runner.dispose();
    return results;
  }

  /** A cache or a state goes wherever its last reader does. */
  async function loadCut(backend: Backend, cuts: number[]): Promise<Runner> {
    const { nodes } = model.graph;
    const placeOf = (node: ir.Node): number =>
      node.width > 0 ? nodes.indexOf(node) : nodes.findLastIndex(({ inputs }) => inputs.includes(node.name));
    const deviceOf = (node: ir.Node) => (cuts.filter((cut) => cut <= placeOf(node)).length % 2 ? "b" : "a");
    const segments = partition(model.graph, deviceOf);
    const [a, b] = await Promise.all(
      ["a", "b"].map((device) => backend.load(planSegments(segments, device, backend, policy, limits), model.read)),
    );
    return new CompositeRunner(a.plan, segments, { a, b });
  }

  test.each([
    ["reference", referenceBackend, 25],
    ["cpu", cpuBackend({ threads: 1 }), 3],
  ])("gives the bits of the whole graph on the %s, wherever it is cut", async (_, backend, numRuns) => {
    const expected = await resultsOf(await backend.load(planGraph(model.graph, backend, policy, limits), model.read));
    const cuts = fc.uniqueArray(fc.integer({ min: 1, max: model.graph.nodes.length - 1 }), { minLength: 1 });
    const property = fc.asyncProperty(cuts, async (each) => {
      expect(await resultsOf(await loadCut(backend, each))).toEqual(expected);
    });
    await fc.assert(property, { seed: 1, numRuns });
  });
});

describe("gpuLayers", () => {
  const prompt = randomTokens(40);
  const options = { maxTokens: 12, sampling: { ...GREEDY, temperature: 1, seed: 2 } };

  test.each([0, 1, 2])("%i leaves the first layers to the CPU, and changes no token", async (gpuLayers) => {
    const whole = await rig({ model });
    const { engine, cpu, gpu } = await rig({ model, gpuLayers });
    expect(await drain(engine.generate(prompt, options))).toEqual(await drain(whole.engine.generate(prompt, options)));
    expect([engine.backend, cpu.steps.length]).toEqual(["gpu", gpu.steps.length]);

    const [all, split] = [whole.engine.plan, engine.plan].map(memoryOf);
    expect(split.weights + (split.cpuWeights ?? 0)).toBe(all.weights);
    expect([split.cache, split.cpuCache]).toEqual([gpuLayers, 3 - gpuLayers].map((count) => (all.cache * count) / 3));
    await engine.dispose();
    expect(cpu.resident.size + gpu.resident.size).toBe(0);
  });

  test("a lost GPU moves the whole model to the CPU", async () => {
    const onStep = (index: number) => (index === 5 ? Promise.reject(new GpuError("lost", "Injected.")) : undefined);
    const { engine, cpu } = await rig({ model, gpuLayers: 1, gpu: { onStep } });
    const { tokens } = await drain((await rig({ model })).engine.generate(prompt, options));
    expect((await drain(engine.generate(prompt, options))).tokens).toEqual(tokens);
    expect([engine.backend, engine.plan.offloaded, cpu.resident.size]).toEqual(["cpu", undefined, 1]);
  });

  test("can part layers that share a KV cache", async () => {
    const shared = tinyModel({ ...SHAPE, sharedCache: true });
    const [whole, split] = await Promise.all([rig({ model: shared }), rig({ model: shared, gpuLayers: 2 })]);
    const [expected, found] = await Promise.all(
      [whole, split].map(({ engine }) => drain(engine.generate(prompt, options))),
    );
    expect(found).toEqual(expected);
    const { cache } = memoryOf(whole.engine.plan);
    expect(memoryOf(split.engine.plan)).toMatchObject({ cache, cpuCache: cache });
  });

  test("as many as the model has, or more, offloads nothing", async () => {
    expect((await rig({ model, gpuLayers: 99 })).engine.plan.offloaded).toBeUndefined();
    await expect(rig({ model, gpuLayers: -1 })).rejects.toThrow(/gpuLayers is -1/);
  });
});
