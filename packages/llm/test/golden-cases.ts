import { expect, test } from "vitest";
import type { LoadOptions } from "../src/index.js";
import { goldenBytes, parseSafetensors } from "./checkpoint/fixtures.js";
import type { Logits } from "./golden-logits.js";

export const EXACT_BOUND = 1e-3;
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

const WITH_GGUF =
  "llama qwen2 qwen3 qwen3_moe qwen3_5 qwen3_5_moe nemotron_h nemotron_h_moe gpt2 granite smollm3 gemma4 gemma4_moe gpt_oss";

const CASES: Case[] = [
  ...WITH_GGUF.split(" ").flatMap((family) =>
    [family, `${family}/model.gguf`].map((model) => ({ model, expected: `${family}/expected.safetensors` })),
  ),
  ...["lfm2", "phi3", "gemma3"].map((model) => ({ model, expected: `${model}/expected.safetensors` })),
  { model: "llama-split/model-00001-of-00004.gguf", expected: "llama-split/expected.safetensors" },
  { model: "llama-iq/model.gguf", expected: "llama-iq/expected.safetensors" },
  ...QUANTIZED,
];

/** Other sizes and settings. They are left off the GPU, where a software adapter takes long to compile each. */
const VARIANTS: Case[] = [
  "qwen3_5-odd",
  "nemotron_h-odd",
  "nemotron_h-latent",
  "llama-gptq",
  "llama-awq",
  "llama-ct-int4",
  "llama-mlx",
].map((model) => ({
  model,
  expected: `${model}/expected.safetensors`,
}));

/** On the GPU these run in one form, since the other has nearly the same kernels to compile. */
const GGUF_ON_GPU = ["mistral3", "lfm2_moe", "lfm3", "muse_glimmer", "glm4_moe_lite", "qwen4_moe"];
CASES.push(...GGUF_ON_GPU.map((name) => ({ model: `${name}/model.gguf`, expected: `${name}/expected.safetensors` })));
VARIANTS.push(...GGUF_ON_GPU.map((model) => ({ model, expected: `${model}/expected.safetensors` })));

const LLAMA_CPP = JSON.parse(goldenBytes("llama-cpp.json").toString())["llama-kquant"];

/** Runs a model, named by its path under `test/goldens/models`. */
export type Run = (model: string, options: LoadOptions, tokens: number[]) => Promise<Logits>;

type RowMeasure = (expected: Float32Array, found: Float32Array) => number;

/** A measure of each token's logits, through the prompt kernels and through the decode kernels. */
export async function measure(
  run: Run,
  each: Case,
  options: LoadOptions,
  distance: RowMeasure,
): Promise<Record<string, number[]>> {
  const tensors = parseSafetensors(goldenBytes(each.expected));
  const tokens = [...new Int32Array(tensors.input_ids.bytes.buffer)];
  const logits = new Float32Array(tensors.logits.bytes.buffer);
  const width = logits.length / tokens.length;
  const { backend, byPath } = await run(each.model, options, tokens);
  expect(backend).toBe(options.backend);
  const distances: Record<string, number[]> = {};
  for (const [path, rows] of Object.entries(byPath)) {
    expect(rows.map((row) => row.length)).toEqual(tokens.map(() => width));
    distances[path] = rows.map((row, index) => distance(logits.subarray(index * width, (index + 1) * width), row));
  }
  return distances;
}

export function largestDifference(expected: Float32Array, found: Float32Array): number {
  return Math.max(...expected.map((logit, token) => Math.abs(logit - found[token])));
}

function logSoftmax(logits: Float32Array): number[] {
  const top = Math.max(...logits);
  const total = logits.reduce((sum, logit) => sum + Math.exp(logit - top), 0);
  return Array.from(logits, (logit) => logit - top - Math.log(total));
}

export function divergence(expected: Float32Array, found: Float32Array): number {
  const other = logSoftmax(found);
  return logSoftmax(expected).reduce((sum, log, token) => sum + Math.exp(log) * (log - other[token]), 0);
}

/** `only` keeps the models whose paths match. */
export function goldenTests(backend: LoadOptions["backend"], run: Run, only = /./): void {
  const isWanted = ({ model }: Case): boolean => only.test(model);
  test.each((backend === "gpu" ? CASES : [...CASES, ...VARIANTS]).filter(isWanted))(
    "exact logits of $model are those of transformers",
    async (each) => {
      const differences = await measure(run, each, { backend, numerics: "exact" }, largestDifference);
      for (const [path, rows] of Object.entries(differences)) {
        expect(Math.max(...rows), path).toBeLessThanOrEqual(EXACT_BOUND);
      }
    },
  );

  test.each(QUANTIZED.filter(isWanted))("fast logits of $type are about as close as llama.cpp's", async (each) => {
    const bound = KL_MARGIN * LLAMA_CPP[each.type].mean_kl.token_by_token;
    const divergences = await measure(run, each, { backend, numerics: "fast" }, divergence);
    for (const [path, rows] of Object.entries(divergences)) {
      expect(rows.reduce((sum, row) => sum + row) / rows.length, path).toBeLessThanOrEqual(bound);
    }
  });
}
