import { cpSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { type EngineOptions, Executor, type ExecutorOptions, GpuError, type Plan } from "@plumbline/executor";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { golden } from "../../../test/support/goldens.js";
import { describeGpu } from "../../../test/support/gpu.js";
import type { Step } from "../../executor/src/backend/backend.js";
import { mapMemory } from "../../executor/src/cpu/memory-map.js";
import { Engine } from "../../executor/src/engine/engine.js";
import type * as Mtp from "../../executor/src/engine/mtp.js";
import { cpuOn } from "../../executor/test/support/cpu-rig.js";
import { drain, rig } from "../../executor/test/support/rig.js";
import { failing } from "../../executor/test/support/tampering.js";
import { buildModel } from "../src/checkpoint/build.js";
import { type GenerateOptions, type LoadOptions, loadModel, type Model } from "../src/index.js";
import { quantizeModel } from "../src/quantize/index.js";
import { goldenBytes, opened, parseSafetensors, scratch } from "./checkpoint/fixtures.js";
import { EXACT_BOUND, largestDifference } from "./golden-cases.js";

/** The head's logits for each draft, by the position that its round started from. */
const drafted = vi.hoisted(() => [] as { from: number; index: number; logits: Float32Array }[]);

vi.mock("../../executor/src/engine/mtp.js", async (original) => {
  const real = await original<typeof Mtp>();
  const draftWithHead: typeof real.draftWithHead = (requests, all, run, isChained) =>
    real.draftWithHead(
      requests,
      all,
      async (step, sequences) => {
        const result = await run({ ...step, read: [...step.read, "mtp.logits"] }, sequences);
        const logits = result?.values["mtp.logits"] ?? new Float32Array();
        const width = logits.length / sequences.length;
        for (const [row, { fed }] of sequences.entries()) {
          const own = logits.slice(row * width, (row + 1) * width);
          drafted.push({ from: fed, index: step.spans[row].position - fed, logits: own });
        }
        return result;
      },
      isChained,
    );
  return { draftWithHead };
});

const DENSE = golden("models/qwen3_5_mtp");
const IDS = [
  ...new Int32Array(parseSafetensors(goldenBytes("qwen3_5_mtp/expected.safetensors")).input_ids.bytes.buffer),
];
/** llama.cpp drafted three tokens from each of these positions. The drafts run into a second page. */
const [FIRST, END] = [30, 36];

/** `qwen3_5_moe`, with a head in a second file. */
function withExperts(): string {
  const folder = scratch();
  cpSync(golden("models/qwen3_5_moe/config.json"), join(folder, "config.json"));
  cpSync(golden("models/qwen3_5_moe/model.safetensors"), join(folder, "body.safetensors"));
  for (const name of ["moe-head.safetensors", "tokenizer.json"]) cpSync(join(DENSE, name), join(folder, name));
  const index = { weight_map: { body: "body.safetensors", head: "moe-head.safetensors" } };
  writeFileSync(join(folder, "model.safetensors.index.json"), JSON.stringify(index));
  return folder;
}

async function converted(source: string): Promise<string> {
  const out = join(scratch(), "converted.gguf");
  await quantizeModel(source, { out, type: "f32", threads: 1, onNotice() {} });
  return out;
}

async function modelOf(source: string) {
  const checkpoint = await opened(source);
  await checkpoint.prepare();
  return { ...buildModel(checkpoint, undefined, { mtp: true }), read: checkpoint.read };
}

async function engineOf(source: string, where: ExecutorOptions, options: EngineOptions = {}): Promise<Engine> {
  const { graph, read } = await modelOf(source);
  const executor = await Executor.create({ onNotice() {}, onFallback() {}, ...where });
  onTestFinished(() => executor.dispose());
  return executor.load(graph, read, {
    numerics: "exact",
    context: 128,
    cacheTokens: 512,
    threads: 1,
    ...options,
  });
}

/** Makes the engine write llama.cpp's text, whatever is drafted, and gives how much of the prompt was cached. */
async function expectLogits(
  engine: Engine,
  kind: "dense" | "moe",
  { streams = 1, prompt = FIRST - 1, losses = 0 } = {},
): Promise<number> {
  const expected = new Float32Array(new Uint8Array(goldenBytes(`qwen3_5_mtp/drafts-${kind}.f32`)).buffer);
  const width = expected.length / (3 * (END - FIRST));
  drafted.length = 0;
  const runs = Array.from({ length: streams }, () => {
    let next = prompt;
    const options = { maxTokens: END + 3 - prompt, speculate: true, choose: () => IDS[next++] };
    return drain(engine.generate(IDS.slice(0, prompt), options));
  });
  const [{ cachedTokens }] = await Promise.all(runs);
  const known = drafted.filter(({ from, logits }) => from >= FIRST && from < END && logits.length > 0);
  // A replay takes the place of one round of drafts, and the step that brings the hidden state of another.
  expect(known.length).toBeGreaterThanOrEqual(streams * 3 * (END - Math.max(FIRST, prompt + 1) - 1 - 2 * losses));

  for (const { from, index, logits } of known) {
    const row = 3 * (from - FIRST) + index;
    expect(largestDifference(expected.subarray(row * width, (row + 1) * width), logits)).toBeLessThan(EXACT_BOUND);
  }
  return cachedTokens;
}

describe("the head's logits are llama.cpp's", () => {
  test.each([
    ["a folder", "dense", async () => DENSE],
    ["llama.cpp's GGUF", "dense", async () => join(DENSE, "model.gguf")],
    ["our GGUF", "dense", () => converted(DENSE)],
    ["a folder", "moe", async () => withExperts()],
    ["our GGUF", "moe", () => converted(withExperts())],
  ] as const)("from %s: %s", async (_, kind, source) => {
    await expectLogits(await engineOf(await source(), { backend: "cpu" }), kind);
  });

  test("for three streams at once, and after a cached prefix", async () => {
    const engine = await engineOf(DENSE, { backend: "cpu" });
    await expectLogits(engine, "dense", { streams: 3 });
    expect(await expectLogits(engine, "dense", { prompt: 33 })).toBe(32);
  });

  test("with the weights in several memories, as a model over 4 GiB has them", async () => {
    const { graph, read } = await modelOf(DENSE);
    const host = async () => cpuOn({ bankBytes: 1 }, { threads: 1 });
    const backends = { startOnGpu: false, hostName: "cpu", host, gpu: async () => undefined } as const;
    const engine = await Engine.load({ ...backends, report() {}, notify() {} }, graph, read, { numerics: "exact" });
    onTestFinished(() => engine.dispose());
    expect(mapMemory(engine.plan, 1, 1).banks.length).toBeGreaterThan(8);
    await expectLogits(engine, "dense");
  });

  test("on the reference, when the device is lost between two drafts", async () => {
    const onStep = (index: number, { segment }: Step): void => {
      if (segment !== undefined && index > 6) throw new GpuError("lost", "Injected.");
    };
    const { engine } = await rig({
      model: await modelOf(DENSE),
      gpu: { onStep },
      cpu: { stepRows: { tokens: 16, outputs: 8 } },
    });
    await expectLogits(engine, "dense", { losses: 1 });
    expect(engine.backend).toBe("cpu");
  });
});

async function load(options: LoadOptions = {}): Promise<Model> {
  const model = await loadModel(DENSE, { backend: "cpu", threads: 1, context: 512, onNotice() {}, ...options });
  onTestFinished(() => model.dispose());
  return model;
}

async function tokensOf(model: Model, options: GenerateOptions): Promise<number[]> {
  const tokens: number[] = [];
  for await (const { token } of model.generate(IDS, { maxTokens: 40, ignoreEos: true, ...options })) tokens.push(token);
  return tokens;
}

// When hot, the noise that the head and the model share decides, and so most drafts are right.
test.each<GenerateOptions>([
  { temperature: 0 },
  { temperature: 2, seed: 3 },
  { temperature: 2, seed: 4, repetitionPenalty: 1.5, presencePenalty: 1, logprobs: 2 },
  { temperature: 2, seed: 5, schema: { type: "array", items: { type: "boolean" }, minItems: 20 } },
])("the head changes no token with %j", async (options) => {
  const model = await load();
  const plain = await tokensOf(await load({ mtp: false }), { ...options, speculate: false });
  drafted.length = 0;
  const answers = [true, true, undefined].map((speculate) => tokensOf(model, { ...options, speculate }));
  expect(await Promise.all(answers)).toEqual([plain, plain, plain]);
  expect(drafted.length).toBeGreaterThan(10);
});

test("a model does without its head where that would pass maxMemory", async () => {
  const { memoryBytes } = await load({ mtp: false });
  expect((await load()).memoryBytes).toBeGreaterThan(memoryBytes);
  expect((await load({ maxMemory: memoryBytes })).memoryBytes).toBe(memoryBytes);
});

test("and where the GPU has no room for it", async () => {
  const onLoad = ({ outputs }: Plan): void => {
    if ("mtp.hidden" in outputs) throw new GpuError("out-of-memory", "Injected.");
  };
  const { engine, notices } = await rig({ model: await modelOf(DENSE), gpu: { onLoad }, fallback: false });
  expect([engine.backend, ...notices]).toEqual(["gpu", expect.stringContaining("without its MTP head")]);
});

describeGpu("on WebGPU", () => {
  test("the head's logits are llama.cpp's, and stay so when the device is lost", async () => {
    // A software adapter compiles each kernel within the first step that uses it.
    const patient = { check: false, watchdogMs: 120_000 };
    const healthy = await failing();
    const engine = await engineOf(DENSE, { backend: "gpu", gpu: healthy.gpu }, { ...patient, fallback: false });
    await expectLogits(engine, "dense", { streams: 2 });
    const { gpu } = await failing("lost", healthy.chances.lost - 40);
    const doomed = await engineOf(DENSE, { backend: "gpu", gpu }, patient);
    await expectLogits(doomed, "dense", { streams: 2, losses: 1 });
    expect([engine.backend, doomed.backend]).toEqual(["gpu", "cpu"]);
  });
});
