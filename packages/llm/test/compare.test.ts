import { statSync } from "node:fs";
import { expect, test } from "vitest";
import { type Candidate, type CompareOptions, type Comparison, compareModels } from "../src/compare/index.js";
import { Mean } from "../src/compare/statistics.js";
import { isolate } from "./checkpoint/fixtures.js";
import { logitsOf, model, QUIET, TEXT } from "./quantize/fixtures.js";
import { goldenFolder, tokenizerOf } from "./text-sources.js";

const base: Candidate = { source: model("llama/model.gguf"), backend: "cpu", numerics: "exact" };

function compare(options: Partial<CompareOptions>): Promise<Comparison> {
  return compareModels({ base, models: [base], text: TEXT, context: 64, threads: 1, ...QUIET, ...options });
}

function softmax(logits: number[]): number[] {
  const total = logits.reduce((sum, logit) => sum + Math.exp(logit), 0);
  return logits.map((logit) => Math.exp(logit) / total);
}

const mean = (values: number[]): number => values.reduce((sum, value) => sum + value) / values.length;

test("a model does not differ from itself", async () => {
  const { models, base: score } = await compare({ chunks: 2 });
  expect(models).toEqual([{ ...score, kl: { value: 0, error: 0 }, topAgreement: { value: 1, error: 0 } }]);
  expect(score.bytes).toBe(statSync(base.source as string).size);
});

test("the perplexity is llama-perplexity's", async () => {
  // llama-perplexity -c 64, build 9222, on this file and text.
  const [perplexity, error] = [5409.7109, 568.14726];
  const { base: score } = await compare({ models: [] });
  expect(score.perplexity.value / perplexity).toBeCloseTo(1, 2);
  expect(score.perplexity.error / error).toBeCloseTo(1, 2);
});

test("divergence and agreement are those of the logits in a chunk's second half", async () => {
  isolate();
  const tokens = (await tokenizerOf(goldenFolder("llama"))).encode(TEXT).slice(0, 63);
  const probabilities = async (quant: string): Promise<number[][]> =>
    (await logitsOf(base.source as string, tokens, { quant })).slice(32).map(softmax);
  const [expected, found] = [await probabilities("none"), await probabilities("q4_0")];
  const topOf = (row: number[]): number => row.indexOf(Math.max(...row));
  const divergences = expected.map((row, at) => row.reduce((sum, p, id) => sum + p * Math.log(p / found[at][id]), 0));

  const result = await compare({ models: [{ ...base, quant: "q4_0" }], chunks: 1 });
  const [{ kl, topAgreement, bytes }] = result.models;
  expect(result.tokens).toBe(31);
  expect(kl.value).toBeCloseTo(mean(divergences), 6);
  expect(topAgreement.value).toBeCloseTo(mean(expected.map((row, at) => Number(topOf(row) === topOf(found[at])))), 9);
  expect(bytes).toBeLessThan(result.base.bytes / 4);
});

test("a mean comes with its standard error", () => {
  const running = new Mean();
  for (const sample of [1, 2, 3, 6]) running.add(sample);
  expect(running.estimate).toEqual({ value: 3, error: expect.closeTo(Math.sqrt(14 / 3 / 4), 12) });
});

test.each<[Partial<CompareOptions>, RegExp]>([
  [{ text: "Too short." }, /has \d+ tokens; expected at least one chunk of 64/],
  [{ models: [{ source: model("qwen2") }] }, /other tokens/],
  [{ context: 1 }, /context is 1/],
  [{ text: undefined }, /text is missing/],
])("what cannot be compared is refused (%#)", async (options, message) => {
  await expect(compare(options)).rejects.toThrow(message);
});
