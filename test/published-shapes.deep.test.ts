// Models at their published sizes. A plan needs only the weights' shapes, so there are no weights.
import type { Plan } from "@plumbline/executor";
import { cpuBackend } from "@plumbline/executor/backends";
import { GREEDY } from "@plumbline/executor/internal";
import type { WeightFormat } from "@plumbline/ir";
import { atOnce } from "@plumbline/vocab/internal";
import { describe, expect, test } from "vitest";
import { InterpreterDevice } from "../packages/conform/src/subjects/interpreter-device.js";
import { interpretedSubject } from "../packages/conform/src/subjects/subject.js";
import { DEVICES } from "../packages/conform/test/support/run.js";
import { memoryOf, Sizing } from "../packages/executor/src/cascade/sizing.js";
import { bankRange, MAX_BANK_BYTES, mapMemory } from "../packages/executor/src/cpu/memory-map.js";
import { gpuKernels } from "../packages/executor/src/gpu/kernels/index.js";
import { launchesOf, type StageLaunch } from "../packages/executor/src/gpu/launches.js";
import { StepData, stepShape } from "../packages/executor/src/gpu/step-data.js";
import { type BuiltModel, buildModel, unpacked } from "../packages/llm/src/checkpoint/build.js";
import type { StoredModel } from "../packages/llm/src/checkpoint/checkpoint.js";
import { Settings } from "../packages/llm/src/formats/settings.js";
import type { Tensor, Tensors } from "../packages/llm/src/formats/tensor.js";
import type { LayerSpec } from "../packages/llm/src/models/parts/config.js";
import { readTransformersConfig } from "../packages/llm/src/models/parts/from-transformers.js";
import type { Head } from "../packages/llm/src/models/parts/head.js";
import { familiesBy } from "../packages/llm/src/models/registry.js";

/** By tensor: its rows and columns, or a vector's length. */
type Shapes = Record<string, number[] | false>;

interface Model {
  readonly type: string;
  readonly config: Record<string, unknown>;
  /** An embedder or a reranker, which is planned at its default context. */
  readonly head?: Head;
  readonly top: Shapes;
  layer(spec: LayerSpec, index: number): Shapes;
  /** What the config gets from the weights' files. */
  readonly stored?: object;
}

function attention(hidden: number, { heads, kvHeads, headDim }: LayerSpec): Shapes {
  const [queries, keys] = [heads * headDim, kvHeads * headDim];
  return {
    attn_norm: [hidden],
    attn_q: [queries, hidden],
    attn_k: [keys, hidden],
    attn_v: [keys, hidden],
    attn_output: [hidden, queries],
  };
}

function gemma4(layers: number, hidden: number, ffn: number, rest: Record<string, number | boolean>): Model {
  const [input, experts] = [rest.hidden_size_per_layer_input as number, rest.num_experts as number];
  const vectors = (names: string): Shapes => Object.fromEntries(names.split(" ").map((name) => [name, [hidden]]));
  return {
    type: "gemma4",
    config: { num_hidden_layers: layers, hidden_size: hidden, final_logit_softcapping: 30, ...rest },
    top: {
      token_embd: [262_144, hidden],
      output_norm: [hidden],
      ...(input && {
        per_layer_token_embd: [262_144, layers * input],
        per_layer_model_proj: [layers * input, hidden],
        per_layer_proj_norm: [input],
      }),
    },
    layer: (spec) => ({
      ...attention(hidden, spec),
      ...(rest.attention_k_eq_v && !spec.window && { attn_v: false }),
      ...vectors("post_attention_norm ffn_norm post_ffw_norm"),
      attn_q_norm: [spec.headDim],
      attn_k_norm: [spec.headDim],
      ffn_gate: [ffn, hidden],
      ffn_up: [ffn, hidden],
      ffn_down: [hidden, ffn],
      layer_output_scale: [1],
      ...(input && { inp_gate: [input, hidden], proj: [hidden, input], post_norm: [hidden] }),
      ...(experts && {
        ...vectors("pre_ffw_norm_2 post_ffw_norm_1 post_ffw_norm_2 ffn_gate_inp.scale"),
        ffn_gate_inp: [experts, hidden],
        ffn_gate_up_exps: [experts * 2 * 704, hidden],
        ffn_down_exps: [experts * hidden, 704],
        "ffn_down_exps.scale": [experts],
      }),
    }),
  };
}

function gatedNetwork(hidden: number, size: number, kind = "", experts = 1): Shapes {
  const widening = [experts * size, hidden];
  return { [`ffn_gate${kind}`]: widening, [`ffn_up${kind}`]: widening, [`ffn_down${kind}`]: [experts * hidden, size] };
}

function mixture(hidden: number, size: number, experts: number): Shapes {
  return { ffn_gate_inp: [experts, hidden], ...gatedNetwork(hidden, size, "_exps", experts) };
}

function headNorms({ headDim }: LayerSpec): Shapes {
  return { attn_q_norm: [headDim], attn_k_norm: [headDim] };
}

function shortConvolution(hidden: number, taps: number): Shapes {
  return {
    attn_norm: [hidden],
    "shortconv.conv.weight": [hidden, taps],
    "shortconv.in_proj.weight": [3 * hidden, hidden],
    "shortconv.out_proj.weight": [hidden, hidden],
  };
}

function hyperConnection(module: string, injects = true): Shapes {
  const [norm, down, up, inject] = ["norm", "down", "up", "inject"].map((part) => `${module}_${part}`);
  return { [norm]: [8192], [down]: [320, 8192], [up]: [8192, 320], [inject]: injects && [4, 8192] };
}

const NGRAM_ROWS = 20_000_000;

/** The sizes are transformers' defaults, with only as many layers as have every shape. */
const QWEN4: Model = {
  type: "qwen4_moe",
  config: { num_hidden_layers: 2, output_gate_type: "sigmoid", partial_rotary_factor: 0.25 },
  stored: {
    ngrams: [
      {
        layer: 0,
        multipliers: ["3", "5", "7"],
        endToken: 0,
        heads: Array.from({ length: 16 }, (_, i) => ({
          length: i < 8 ? 2 : 3,
          first: i * NGRAM_ROWS,
          rows: NGRAM_ROWS,
        })),
      },
    ],
  },
  top: {
    token_embd: [248_320, 2048],
    output: [248_320, 2048],
    per_layer_token_embd: [16 * NGRAM_ROWS, 128],
    ...hyperConnection("output_hc", false),
  },
  layer: (spec, index) => ({
    ...hyperConnection("hc_attn"),
    ...hyperConnection("hc_ffn"),
    ...mixture(2048, 512, 512),
    ...gatedNetwork(2048, 512, "_shexp"),
    ffn_gate_inp_shexp: [2048],
    ...(index === 1 && {
      ...attention(2048, spec),
      ...headNorms(spec),
      attn_norm: false,
      attn_q: [8192, 2048],
      "indexer.q_proj.weight": [1024, 2048],
      "indexer.k_proj.weight": [256, 2048],
      "indexer.q_norm.weight": [256],
      "indexer.k_norm.weight": [256],
    }),
    ...(index === 0 && {
      attn_qkv_gate: [12_288, 2048],
      ssm_beta_alpha: [64, 2048],
      ssm_conv1d: [8192, 4],
      ssm_a: [32],
      "ssm_dt.bias": [32],
      ssm_norm: [128],
      ssm_out: [2048, 4096],
      ple_key: [8192, 2048],
      ple_value: [2048, 2048],
      ple_conv1d: [8192, 4],
      ...Object.fromEntries(["key", "query", "conv"].map((part) => [`ple_norm_${part}`, [8192]])),
    }),
  }),
};

const LARGE = { hidden_size_per_layer_input: 0, attention_k_eq_v: true, sliding_window: 1024 };

const MODELS = {
  "Gemma 4 E4B": gemma4(42, 2560, 10_240, {
    num_key_value_heads: 2,
    num_kv_shared_layers: 18,
    hidden_size_per_layer_input: 256,
  }),
  // One run of six layers has every shape of the model.
  "Gemma 4 26B-A4B": gemma4(6, 2816, 2112, {
    ...LARGE,
    num_attention_heads: 16,
    num_key_value_heads: 8,
    num_global_key_value_heads: 2,
    enable_moe_block: true,
    num_experts: 128,
    top_k_experts: 8,
  }),
  "gpt-oss-20b": {
    type: "gpt_oss",
    config: { num_hidden_layers: 2, num_local_experts: 32 },
    top: { token_embd: [201_088, 2880], output: [201_088, 2880], output_norm: [2880] },
    layer: (spec) => ({
      ...attention(2880, spec),
      attn_sinks: [64],
      post_attention_norm: [2880],
      ffn_gate_inp: [32, 2880],
      ...Object.fromEntries(
        ["gate", "up", "down"].flatMap((part) => [
          [`ffn_${part}_exps`, [32 * 2880, 2880]],
          [`ffn_${part}_exps.bias`, [32, 2880]],
        ]),
      ),
    }),
  },
  "Ministral 3 8B": {
    type: "ministral3",
    config: { model_type: "ministral3", num_hidden_layers: 2 },
    top: { token_embd: [131_072, 4096], output: [131_072, 4096], output_norm: [4096] },
    layer: (spec) => ({ ...attention(4096, spec), ffn_norm: [4096], ...gatedNetwork(4096, 14_336) }),
  },
  "LFM2-8B-A1B": {
    type: "lfm2_moe",
    config: { num_hidden_layers: 2 },
    top: { token_embd: [65_536, 2048], token_embd_norm: [2048] },
    layer: (spec, index) => ({
      ffn_norm: [2048],
      ...(index === 0
        ? { ...attention(2048, spec), ...headNorms(spec), ...gatedNetwork(2048, 7168) }
        : { ...shortConvolution(2048, 3), ...mixture(2048, 1792, 32), "exp_probs_b.bias": [32] }),
    }),
  },
  "LFM3 1.7B": {
    type: "lfm3",
    config: { num_hidden_layers: 3, layer_types: ["conv", "full_attention", "sliding_attention"] },
    top: { token_embd: [128_000, 2048], output_norm: [2048] },
    layer: (spec, index) => ({
      ...(index === 0
        ? shortConvolution(2048, 7)
        : { ...attention(2048, spec), ...headNorms(spec), attn_gate: [16, 2048] }),
      ...Object.fromEntries(["post_attention_norm", "ffn_norm", "post_ffw_norm"].map((name) => [name, [2048]])),
      ...gatedNetwork(2048, 7680),
    }),
  },
  "Muse Glimmer 30B": {
    type: "muse_glimmer",
    config: { num_hidden_layers: 2 },
    top: { token_embd: [202_048, 6656], output: [202_048, 6656], output_norm: [6656] },
    layer: (spec) => ({
      ...attention(6656, spec),
      ...headNorms(spec),
      attn_gate: [4096, 6656],
      ...Object.fromEntries(["post_attention_norm", "ffn_norm", "post_ffw_norm"].map((name) => [name, [6656]])),
      ...gatedNetwork(6656, 19_968),
    }),
  },
  "GLM-4.7-Flash": {
    type: "glm4_moe_lite",
    config: { num_hidden_layers: 2 },
    top: { token_embd: [154_880, 2048], output: [154_880, 2048], output_norm: [2048] },
    layer: (_, index) => ({
      attn_norm: [2048],
      attn_q_a: [768, 2048],
      attn_q_a_norm: [768],
      attn_q_b: [20 * 256, 768],
      attn_kv_a_mqa: [576, 2048],
      attn_kv_a_norm: [512],
      attn_k_b: [20 * 512, 192],
      attn_v_b: [20 * 256, 512],
      attn_output: [2048, 20 * 256],
      ffn_norm: [2048],
      ...(index === 0
        ? gatedNetwork(2048, 10_240)
        : { ...mixture(2048, 1536, 64), "exp_probs_b.bias": [64], ...gatedNetwork(2048, 1536, "_shexp") }),
    }),
  },
  Qwen4: QWEN4,
} satisfies Record<string, Model>;

function normed(hidden: number, modules: string): Shapes {
  return Object.fromEntries(
    modules.split(" ").flatMap((module) => [module, `${module}.bias`].map((name) => [name, [hidden]])),
  );
}

function feedForward(hidden: number, ffn: number, isGated: boolean): Shapes {
  return { ffn_gate: isGated && [ffn, hidden], ffn_up: [ffn, hidden], ffn_down: [hidden, ffn] };
}

/** One layer has every shape of such a model. */
function postNorm(type: string, config: object, top: Shapes, [hidden, ffn]: number[], head = MEAN): Model {
  return {
    type,
    config: { ...config, hidden_size: hidden, num_attention_heads: hidden / 64, num_hidden_layers: 1 },
    head,
    top: { ...top, ...normed(hidden, "token_embd_norm") },
    layer: (spec) => ({
      ...attention(hidden, spec),
      attn_norm: false,
      ...feedForward(hidden, ffn, type === "nomic_bert"),
      ...normed(hidden, "attn_output_norm layer_output_norm"),
    }),
  };
}

const POOLED = { pooling: "mean", normalize: true, prompts: {} } as const;
const MEAN: Head = { task: "embed", embedding: POOLED };
const SCORE: Head = { task: "score", scoring: { prompts: {} } };
const XLM_R = { token_embd: [250_002, 1024], position_embd: [8192, 1024], token_types: [1024] };

const ENCODERS: Record<string, Model> = {
  "nomic-embed-text-v1.5": postNorm(
    "nomic_bert",
    {},
    { token_embd: [30_528, 768], token_types: [2, 768] },
    [768, 3072],
  ),
  "bge-reranker-v2-m3": postNorm(
    "xlm-roberta",
    { max_position_embeddings: 8194 },
    { ...XLM_R, cls: [1024, 1024], "cls.output.weight": [1024] },
    [1024, 4096],
    SCORE,
  ),
  "all-mpnet-base-v2": postNorm(
    "mpnet",
    { max_position_embeddings: 514 },
    { token_embd: [30_527, 768], position_embd: [512, 768], attn_rel_b: [12 * 257] },
    [768, 3072],
  ),
  "ModernBERT-base": {
    type: "modernbert",
    config: { num_hidden_layers: 1 },
    head: MEAN,
    top: { token_embd: [50_368, 768], token_embd_norm: [768], output_norm: [768] },
    layer: (spec) => ({
      ...attention(768, spec),
      attn_norm: false,
      ffn_norm: [768],
      ffn_up: [2304, 768],
      ffn_down: [768, 1152],
    }),
  },
  "embeddinggemma-300m": {
    type: "gemma3_text",
    config: {
      hidden_size: 768,
      num_hidden_layers: 1,
      num_attention_heads: 3,
      num_key_value_heads: 1,
      max_position_embeddings: 2048,
      sliding_window: 512,
      use_bidirectional_attention: true,
    },
    head: {
      task: "embed",
      embedding: { ...POOLED, dense: ["dense_2", "dense_3"].map((module) => ({ module, tanh: false })) },
    },
    top: { token_embd: [262_144, 768], output_norm: [768], dense_2: [3072, 768], dense_3: [768, 3072] },
    layer: (spec) => ({
      ...attention(768, spec),
      ...feedForward(768, 1152, true),
      ...Object.fromEntries(["post_attention", "ffn", "post_ffw"].map((name) => [`${name}_norm`, [768]])),
      attn_q_norm: [256],
      attn_k_norm: [256],
    }),
  },
  "Qwen3-Reranker-0.6B": {
    type: "qwen3",
    config: { hidden_size: 1024, num_hidden_layers: 1, num_attention_heads: 16, num_key_value_heads: 8 },
    head: SCORE,
    top: { token_embd: [151_669, 1024], output_norm: [1024], "cls.output.weight": [2, 1024] },
    layer: (spec) => ({
      ...attention(1024, spec),
      ...feedForward(1024, 3072, true),
      ffn_norm: [1024],
      attn_q_norm: [128],
      attn_k_norm: [128],
    }),
  },
};

const CONTEXT = 32_768;

function tensorsOf(shapes: Shapes, matrices: WeightFormat, prefix = ""): Tensor[] {
  return Object.entries(shapes).flatMap(([module, shape]) => {
    if (!shape) return [];
    const name = prefix + (/\.|^ssm_a$/.test(module) ? module : `${module}.weight`);
    const [rows, columns] = [1, ...shape].slice(-2);
    const format = rows === 1 || /gate_inp|bias|conv(1d)?\.weight/.test(name) ? "f32" : matrices;
    return { name, format, rows, columns, read: () => Promise.reject(new Error("There are no weights.")) };
  });
}

async function graphOf(
  { type, config: json, top, layer, head, stored: rest }: Model,
  format: WeightFormat = "q4_0",
): Promise<BuiltModel> {
  const { default: family } = await familiesBy("modelTypes")[type].load();
  const dialect = family.transformers[type];
  const settings = Settings.of(type, { ...dialect.defaults, ...json });
  const known = { architecture: type, head: head ?? { task: "generate" } } as const;
  const config = { ...readTransformersConfig(settings, family, dialect, known), ...rest };
  const stored = [
    ...tensorsOf(top, format),
    ...config.layers.flatMap((spec, index) => tensorsOf(layer(spec, index), format, `blk.${index}.`)),
  ];
  const tensors: Tensors = new Map(stored.map((tensor) => [tensor.name, tensor]));
  const parts = stored.flatMap((tensor) => unpacked(tensor, { family, config, tensors } as StoredModel));
  const weights = new Map(parts.map((tensor) => [tensor.name, tensor]));
  return buildModel({ container: "safetensors", family, config, weights }, head ? undefined : CONTEXT);
}

const plans = new Map<Model, Plan>();

/** For a device with WebGPU's default limits and no optional feature. */
async function planOf(model: Model): Promise<Plan> {
  const { graph, context } = await graphOf(model);
  const plan =
    plans.get(model) ?? new Sizing(graph, { context }).planFor(interpretedSubject(DEVICES.portable).backend());
  plans.set(model, plan);
  return plan;
}

async function launchesWithinLimits(plan: Plan): Promise<StageLaunch[][]> {
  const stages = [
    ...atOnce(launchesOf(plan, gpuKernels(DEVICES.portable), DEVICES.portable, new StepData(plan))).values(),
  ];
  const device = new InterpreterDevice(DEVICES.portable);
  for (const { program, resources } of new Set(stages.flat().map(({ launch }) => launch))) {
    expect(resources.length).toBeLessThanOrEqual(8);
    for (const each of resources) if (each.kind === "scratch") expect(each.bytes).toBeLessThanOrEqual(2 ** 27);
    // It refuses a program that takes too much workgroup memory.
    await device.compile(program);
  }
  expect(Math.max(...plan.buffers)).toBeLessThanOrEqual(2 ** 27);
  return stages;
}

describe("within WebGPU's default limits", () => {
  test.each(Object.keys(ENCODERS))("%s plans at its whole context", async (name) => {
    await launchesWithinLimits(await planOf(ENCODERS[name]));
  });

  test.each([
    ["Gemma 4 E4B", 8],
    ["Gemma 4 26B-A4B", 20],
    ["gpt-oss-20b", 14],
    ["Ministral 3 8B", 5],
    ["LFM2-8B-A1B", 10],
    ["LFM3 1.7B", 7],
    ["Muse Glimmer 30B", 8],
    ["GLM-4.7-Flash", 23],
    ["Qwen4", 48],
  ] as const)("%s plans, and decodes in %i dispatches a layer", async (name, perLayer) => {
    const stages = await launchesWithinLimits(await planOf(MODELS[name]));
    const step = stepShape([{ sequence: 0, tokens: [0], position: 10, pages: [], outputs: 1, sampling: GREEDY }]);
    const inLayer = stages[0].filter(
      ({ group, launch }) => group.nodes.at(-1)?.name.startsWith("blk.1.") && launch.workgroups(step),
    );
    expect(inLayer).toHaveLength(perLayer);
  });
});

test.each(["q4_0", "bf16"] as const)(
  "Gemma 4 E4B in %s fits WebAssembly's memories, with its cache full",
  async (format) => {
    const { graph, context } = await graphOf(MODELS["Gemma 4 E4B"], format);
    const plan = new Sizing(graph, { context }).planFor(cpuBackend({ threads: 2 }));
    for (const bank of mapMemory(plan, 2, MAX_BANK_BYTES).banks)
      expect(bankRange(bank, plan)[1]).toBeLessThan(MAX_BANK_BYTES);
  },
);

test("Gemma 4 E4B's cache at a context of 32,768 is no larger than llama.cpp's", async () => {
  // What llama.cpp reports for one sequence: 4 layers keep every position, and 20 keep a window and a batch.
  const mebibytes = 512 + 40;
  expect(memoryOf(await planOf(MODELS["Gemma 4 E4B"])).cache).toBeLessThanOrEqual(mebibytes * 2 ** 20);
});

test("GLM-4.7-Flash caches 576 values of each position in each layer, where its heads have 10,240", async () => {
  expect(memoryOf(await planOf(MODELS["GLM-4.7-Flash"])).cache).toBe(2 * CONTEXT * 576 * 2);
});

test("Qwen4's n-gram table is no part of its memory", async () => {
  const tableBytes = (16 * NGRAM_ROWS * 128 * 18) / 32;
  expect(memoryOf(await planOf(QWEN4)).weights).toBeLessThan(tableBytes / 8);
});
