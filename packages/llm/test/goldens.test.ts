import { describe, expect, test } from "vitest";
import { golden } from "../../../test/support/goldens.js";
import { describeGpu } from "../../../test/support/gpu.js";
import { type LoadOptions, loadModel } from "../src/index.js";
import { goldenBytes, parseSafetensors } from "./checkpoint/fixtures.js";

const EXACT_BOUND = 1e-3;
const KL_MARGIN = 1.25;

interface Case {
  readonly model: string;
  readonly expected: string;
}

const QUANTIZED = ["Q4_K_M", "Q8_0", "Q4_0"].map((type) => ({
  type,
  model: `llama-kquant/model-${type}.gguf`,
  expected: `llama-kquant/expected-${type}.safetensors`,
}));

const CASES: Case[] = [
  ...["llama", "qwen2", "qwen3", "qwen3_moe", "qwen3_5", "qwen3_5_moe", "nemotron_h", "nemotron_h_moe", "gpt2"].flatMap(
    (family) =>
      [family, `${family}/model.gguf`].map((model) => ({ model, expected: `${family}/expected.safetensors` })),
  ),
  ...["lfm2", "phi3", "gemma3"].map((model) => ({ model, expected: `${model}/expected.safetensors` })),
  { model: "llama-split/model-00001-of-00004.gguf", expected: "llama-split/expected.safetensors" },
  ...QUANTIZED,
];

/** Other sizes and settings. They are left off the GPU, where a software adapter takes long to compile each. */
const VARIANTS: Case[] = ["qwen3_5-odd", "nemotron_h-odd", "nemotron_h-latent"].map((model) => ({
  model,
  expected: `${model}/expected.safetensors`,
}));

const LLAMA_CPP = JSON.parse(goldenBytes("llama-cpp.json").toString())["llama-kquant"];

type RowMeasure = (expected: Float32Array, found: Float32Array) => number;

/** A measure of each token's logits, through the prompt kernels and through the decode kernels. */
async function measure(each: Case, options: LoadOptions, distance: RowMeasure): Promise<Record<string, number[]>> {
  const tensors = parseSafetensors(goldenBytes(each.expected));
  const tokens = [...new Int32Array(tensors.input_ids.bytes.buffer)];
  const logits = new Float32Array(tensors.logits.bytes.buffer);
  const width = logits.length / tokens.length;
  const settings = { ...options, threads: 2, fallback: false, check: false, tokenizer: false, onNotice: () => {} };
  const model = await loadModel(golden(`models/${each.model}`), settings);
  try {
    const distances: Record<string, number[]> = {};
    for (const [path, chunk] of Object.entries({ "whole prompt": undefined, "token by token": 1 })) {
      const rows: number[] = [];
      for await (const found of model.logits(tokens, { chunk })) {
        expect(found).toHaveLength(width);
        rows.push(distance(logits.subarray(rows.length * width, (rows.length + 1) * width), found));
      }
      expect(rows).toHaveLength(tokens.length);
      distances[path] = rows;
    }
    expect(model.backend).toBe(options.backend);
    return distances;
  } finally {
    await model.dispose();
  }
}

function largestDifference(expected: Float32Array, found: Float32Array): number {
  return Math.max(...expected.map((logit, token) => Math.abs(logit - found[token])));
}

function logSoftmax(logits: Float32Array): number[] {
  const top = Math.max(...logits);
  const total = logits.reduce((sum, logit) => sum + Math.exp(logit - top), 0);
  return Array.from(logits, (logit) => logit - top - Math.log(total));
}

function divergence(expected: Float32Array, found: Float32Array): number {
  const other = logSoftmax(found);
  return logSoftmax(expected).reduce((sum, log, token) => sum + Math.exp(log) * (log - other[token]), 0);
}

function goldenTests(backend: LoadOptions["backend"]): void {
  test.each(backend === "gpu" ? CASES : [...CASES, ...VARIANTS])(
    "exact logits of $model are those of transformers",
    async (each) => {
      const differences = await measure(each, { backend, numerics: "exact" }, largestDifference);
      for (const [path, rows] of Object.entries(differences)) {
        expect(Math.max(...rows), path).toBeLessThanOrEqual(EXACT_BOUND);
      }
    },
  );

  test.each(QUANTIZED)("fast logits of $type are about as close as llama.cpp's", async (each) => {
    const bound = KL_MARGIN * LLAMA_CPP[each.type].mean_kl.token_by_token;
    const divergences = await measure(each, { backend, numerics: "fast" }, divergence);
    for (const [path, rows] of Object.entries(divergences)) {
      expect(rows.reduce((sum, row) => sum + row) / rows.length, path).toBeLessThanOrEqual(bound);
    }
  });
}

describe("the reference backend", () => goldenTests("reference"));
describe("the CPU backend", () => goldenTests("cpu"));
describeGpu("the GPU backend", () => goldenTests("gpu"));
