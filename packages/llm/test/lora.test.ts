import { readFileSync } from "node:fs";
import { describe, expect, onTestFinished, test } from "vitest";
import { golden } from "../../../test/support/goldens.js";
import { describeGpu } from "../../../test/support/gpu.js";
import { type GenerateOptions, type LoadOptions, loadModel, type Model, planModel } from "../src/index.js";
import { gguf, goldenBytes, isolate, parseSafetensors, saved } from "./checkpoint/fixtures.js";
import { EXACT_BOUND, largestDifference, measure, type Run } from "./golden-cases.js";
import { logitsOf } from "./golden-logits.js";
import { adapterFolder, f32, LLAMA, PEFT, type Training, trained } from "./lora-fixtures.js";

const GGUF = `${PEFT}/adapter.gguf`;
const QUIET = { backend: "cpu", numerics: "exact", tokenizer: false, threads: 1, onNotice() {} } satisfies LoadOptions;
const PROMPT = Array.from({ length: 40 }, (_, index) => 5 + 7 * index);

const run: Run = (model, options, tokens) => logitsOf(golden(`models/${model}`), options, tokens);

async function load(options: LoadOptions = {}, source = LLAMA): Promise<Model> {
  const model = await loadModel(source, { ...QUIET, ...options });
  onTestFinished(() => model.dispose());
  return model;
}

async function tokensOf(
  model: Model,
  options: GenerateOptions = {},
  onToken = (_count: number) => {},
): Promise<number[]> {
  const tokens: number[] = [];
  for await (const { token } of model.generate(PROMPT, { maxTokens: 24, ignoreEos: true, ...options }))
    onToken(tokens.push(token));
  return tokens;
}

async function logitsAt(source: string, options: LoadOptions = {}): Promise<Float32Array> {
  const rows: number[] = [];
  for await (const row of (await load(options, source)).logits(PROMPT.slice(0, 6))) rows.push(...row);
  return Float32Array.from(rows);
}

async function expectGolden(model: string, options: LoadOptions): Promise<void> {
  const each = { model, expected: "llama-lora/expected.safetensors" };
  for (const [path, rows] of Object.entries(await measure(run, each, { ...QUIET, ...options }, largestDifference))) {
    expect(Math.max(...rows), path).toBeLessThanOrEqual(EXACT_BOUND);
  }
}

test.each([
  ["llama", "llama-lora"],
  ["llama", "llama-lora/adapter.gguf"],
  ["llama/model.gguf", "llama-lora"],
  ["llama/model.gguf", "llama-lora/adapter.gguf"],
])("%s with %s gives PEFT's logits", (model, lora) => expectGolden(model, { lora: golden(`models/${lora}`) }));

const TRAININGS: [what: string, source: string, training: Training][] = [
  ["the table and the head", "llama/model.gguf", { targets: /embed_tokens|lm_head/ }],
  ["fused and transposed matrices", "gpt2", { targets: /\.h\.|wpe/ }],
  ["reordered heads, routers and shared experts", "qwen3_5_moe/model.gguf", {}],
  ["q and k with no rope, whose rows the GGUF reorders", "nemotron_h/model.gguf", { targets: /[qk]_proj/ }],
  ["a matrix that the converter cuts in two", "qwen4_moe", { targets: /indexer/ }],
  [
    "ranks and alphas by pattern, under rsLoRA",
    "qwen2",
    {
      targets: /[qv]_proj/,
      config: { use_rslora: true, rank_pattern: { v_proj: 17 }, alpha_pattern: { "^model.layers.1.*": 1, _proj: 99 } },
      rankOf: (module) => (module.endsWith("v_proj") ? 17 : 3),
      scaleOf: (module) => (module.includes(".1.") ? 1 : 6) / Math.sqrt(module.endsWith("v_proj") ? 17 : 3),
    },
  ],
];

test.each(TRAININGS)("an adapter of %s gives the logits of its merged model", async (_, source, training) => {
  const { adapter, merged } = trained(golden(`models/${source.split("/")[0]}`), training);
  const base = golden(`models/${source}`);
  const [expected, found] = await Promise.all([logitsAt(merged), logitsAt(base, { lora: adapter })]);
  expect(largestDifference(expected, found)).toBeLessThanOrEqual(EXACT_BOUND);
});

test("an adapter applies to a quantized model", async () => {
  isolate();
  const [exact, plain, adapted] = await Promise.all([
    logitsAt(LLAMA, { lora: PEFT }),
    ...[undefined, PEFT].map((lora) => logitsAt(LLAMA, { quant: "q8_0", numerics: "fast", lora })),
  ]);
  expect(largestDifference(exact, adapted)).toBeLessThan(largestDifference(exact, plain) / 10);
});

describe("a request's adapter", () => {
  const other = () =>
    trained(LLAMA, { targets: /1\.mlp|embed_tokens/, config: { r: 9, lora_alpha: 18 }, rankOf: () => 9 });

  test("gives the tokens that it gives alone, beside others and with no page of theirs", async () => {
    const { adapter, merged } = other();
    const alone = await Promise.all(
      [load(), load({ lora: PEFT }), load({}, merged)].map(async (model) => tokensOf(await model)),
    );
    expect(new Set(alone.map(String)).size).toBe(3);
    const model = await load({ lora: PEFT, adapters: { other: adapter } });
    const choices = [false, undefined, "other"] as const;
    expect(await Promise.all(choices.map((lora) => tokensOf(model, { lora })))).toEqual(alone);

    const cached: (number | undefined)[] = [];
    for (const lora of [...choices, PEFT]) {
      const { usage } = await model.generate(PROMPT.toReversed(), { lora, maxTokens: 1 }).collect();
      cached.push(usage.cachedTokens);
    }
    expect(cached.map(Boolean)).toEqual([false, false, false, true]);
  });

  test("is added on its first use, while other requests go on", async () => {
    const [model, expected] = await Promise.all([load(), load({ lora: PEFT }).then(tokensOf)]);
    const plain = await tokensOf(model);
    const blob = (): Blob => new Blob([readFileSync(GGUF)]);
    let added: Promise<number[][]> | undefined;
    const running: number[] = [];
    for await (const { token } of model.generate(PROMPT, { maxTokens: 24, ignoreEos: true })) {
      added ??= Promise.all([PEFT, blob()].map((lora) => tokensOf(model, { lora })));
      running.push(token);
      await added;
    }
    expect([running, await added]).toEqual([plain, [expected, expected]]);
    const { memoryBytes } = model;
    await tokensOf(model, { lora: blob() });
    expect(model.memoryBytes).toBe(memoryBytes);
  });

  test("that is refused leaves the model as it was", async () => {
    const { memory } = await planModel(LLAMA, QUIET);
    const model = await load({ maxMemory: Object.values(memory).reduce((a, b) => a + b) });
    const plain = await tokensOf(model);
    await expect(tokensOf(model, { lora: PEFT })).rejects.toMatchObject({ code: "out-of-memory" });
    await expect(tokensOf(model, { lora: "./none" })).rejects.toMatchObject({ code: "model-not-found" });
    expect(await tokensOf(model)).toEqual(plain);
  });
});

describe("an adapter is refused by name", () => {
  const Q = "base_model.model.model.layers.0.self_attn.q_proj";
  const tensors = parseSafetensors(goldenBytes("llama-lora/adapter_model.safetensors"));
  const peft = (config: object, more = {}): string => adapterFolder({ r: 4, ...config }, { ...tensors, ...more });
  const filled = (shape: number[], value = 1) => f32(shape, new Float32Array(shape[0] * shape[1]).fill(value));
  const pair = (module: string, outputs: number, inputs: number) => ({
    [`${module}.lora_A.weight`]: filled([4, inputs]),
    [`${module}.lora_B.weight`]: filled([outputs, 4]),
  });
  const inGguf = (keys: Record<string, string | number>): string => saved(gguf({ "general.type": "adapter", ...keys }));

  test.each(
    Object.entries({
      peft_type: "IA3",
      use_dora: true,
      bias: "all",
      lora_bias: true,
      modules_to_save: ["lm_head"],
      init_lora_weights: "pissa",
      layer_replication: [[0, 2]],
      alora_invocation_tokens: [1],
      trainable_token_indices: [1],
      target_parameters: ["mlp.experts.down_proj"],
      some_later_option: 1,
    }),
  )("for %s", (key, value) =>
    expect(planModel(LLAMA, { ...QUIET, lora: peft({ [key]: value }) })).rejects.toMatchObject({
      code: "unsupported-model",
      message: expect.stringContaining(key),
    }),
  );

  test.each<[RegExp, () => string]>([
    [/the rank 8, but its matrices have 4/, () => peft({ r: 8 })],
    [/too intricate/, () => peft({ alpha_pattern: { "(.*)*x": 1 } })],
    [/lora_magnitude_vector/, () => peft({}, { [`${Q}.lora_magnitude_vector`]: filled([1, 64]) })],
    [/lora_B.bias/, () => peft({}, { [`${Q}.lora_B.bias`]: filled([1, 64]) })],
    [/not finite for blk.0.attn_q/, () => peft({}, { [`${Q}.lora_A.weight`]: filled([4, 64], Number.NaN) })],
    [/blk.0.attn_q.weight is 64×32, and the model's is 64×64/, () => peft({}, pair(Q, 64, 32))],
    [/not for this model.*blk.9.attn_q/, () => peft({}, pair(Q.replace("0", "9"), 64, 64))],
    [
      /lm_head.base_layer.weight differs/,
      () => peft({}, { ...pair("lm_head", 384, 64), "lm_head.base_layer.weight": filled([384, 64]) }),
    ],
    [/adapter_model.safetensors.*missing|adapter_config.json.*missing/, () => LLAMA],
    [/is not an adapter/, () => `${LLAMA}/model.gguf`],
    [/general.architecture is "qwen2"/, () => inGguf({ "general.architecture": "qwen2" })],
    [/adapter.alora.invocation_tokens/, () => inGguf({ "adapter.alora.invocation_tokens": 1 })],
  ])("%s", (message, lora) => expect(planModel(LLAMA, { ...QUIET, lora: lora() })).rejects.toThrow(message));
});

describeGpu("LoRA on the GPU", () => {
  test("passes the load-time check, and gives PEFT's logits", () =>
    expectGolden("llama/model.gguf", { backend: "gpu", lora: PEFT, check: true }));

  test("streams with different adapters go on from the CPU when the device is lost", async () => {
    const { adapter } = trained(LLAMA, { targets: /q_proj|embed_tokens|lm_head/ });
    const options = { adapters: { first: PEFT, second: adapter }, check: false };
    const [cpu, gpu] = await Promise.all([load(options), load({ ...options, backend: "gpu", gpuLayers: 1 })]);
    const lose = (count: number): void => void (count === 5 && gpu.executor.gpuContext?.device.destroy());
    const choices = [false, "first", "second"] as const;
    expect(gpu.backend).toBe("gpu");
    const found = await Promise.all(choices.map((lora) => tokensOf(gpu, { lora }, lose)));
    expect(found).toEqual(await Promise.all(choices.map((lora) => tokensOf(cpu, { lora }))));
    expect(gpu.backend).toBe("cpu");
  });
});
