import { checkOptions, integer, type Rule, SIGNAL } from "../base/checks.js";
import { LlmError } from "../base/errors.js";
import { GENERATE_RULES, type GenerateOptions } from "../generation/options.js";
import type { Model } from "./model.js";

export interface BenchmarkOptions {
  /** Tokens in the timed prompt; 512 by default, and 0 leaves it out. */
  readonly prompt?: number;
  /** Tokens to generate in each stream; 128 by default, and 0 leaves it out. */
  readonly generate?: number;
  /** Tokens in the context before generation starts; 0 by default. */
  readonly depth?: number;
  /** Requests that run at once; 1 by default. */
  readonly streams?: number;
  /** 0 by default. */
  readonly temperature?: number;
  /** Timed runs, after a second of them to warm up; 5 by default. */
  readonly runs?: number;
  readonly signal?: AbortSignal;
}

/** Median tokens a second, over all streams together; `null` for a part that was left out. */
export interface BenchmarkResult {
  readonly prefill: number | null;
  readonly decode: number | null;
}

/** An idle GPU's clock took a third of a second to rise, and until then it ran at a fifth of its speed. */
const WARM_UP_MS = 1000;

const RULES: Record<keyof BenchmarkOptions, Rule> = {
  prompt: integer(0),
  generate: integer(0),
  depth: integer(0),
  streams: integer(1, 1024),
  temperature: GENERATE_RULES.temperature,
  runs: integer(1),
  signal: SIGNAL,
};

/** Times `model.generate` on random tokens, so it needs no tokenizer. */
export async function benchmark(model: Model, options: BenchmarkOptions = {}): Promise<BenchmarkResult> {
  checkOptions(options, RULES);
  const { prompt = 512, generate = 128, depth = 0, streams = 1, temperature, runs = 5, signal } = options;
  const needed = Math.max(prompt, depth + generate);
  if (needed > model.contextLength) {
    const problem = `The benchmark needs a context of ${needed} tokens; the model's is ${model.contextLength}.`;
    throw new LlmError("bad-option", problem, "lower `prompt`, `generate` or `depth`, or raise `context`.");
  }
  // An answer to random tokens soon loops, and drafts would make that quicker than any real one.
  const request = { temperature, signal, ignoreEos: true, reusePrefix: false, speculate: false };
  const randomPrompts = (length: number): number[][] =>
    Array.from({ length: streams }, () =>
      Array.from({ length }, () => Math.floor(Math.random() * model.vocabularySize)),
    );

  async function prefill(): Promise<number> {
    const { started, arrivals } = await race(model, randomPrompts(prompt), { ...request, maxTokens: 1 });
    return rate(prompt * streams, started, latest(arrivals.flat()));
  }

  // Filling the context is not timed, so each run may find it in the cache.
  const contexts = randomPrompts(Math.max(depth, 1));
  async function decode(): Promise<number> {
    const deep = depth > 0;
    const maxTokens = deep ? generate + 1 : generate;
    const { started, arrivals } = await race(model, contexts, { ...request, maxTokens, reusePrefix: deep });
    const from = deep ? latest(arrivals.map((times) => times[0])) : started;
    const timed = arrivals.flat().filter((time) => time > from);
    return rate(timed.length, from, latest(timed));
  }

  return {
    prefill: prompt > 0 ? await median(prefill, runs) : null,
    decode: generate > 0 ? await median(decode, runs) : null,
  };
}

/** Runs the prompts at once, and notes when each token of each arrives. */
async function race(
  model: Model,
  prompts: readonly number[][],
  options: GenerateOptions,
): Promise<{ started: number; arrivals: number[][] }> {
  const started = performance.now();
  const streams = prompts.map(async (prompt) => {
    const times: number[] = [];
    for await (const _chunk of model.generate(prompt, options)) times.push(performance.now());
    return times;
  });
  return { started, arrivals: await Promise.all(streams) };
}

async function median(measure: () => Promise<number>, runs: number): Promise<number> {
  // The first run may spend its time compiling.
  await measure();
  for (const warm = performance.now() + WARM_UP_MS; performance.now() < warm; ) await measure();
  const rates: number[] = [];
  for (let run = 0; run < runs; run++) rates.push(await measure());
  rates.sort((a, b) => a - b);
  return (rates[Math.floor((runs - 1) / 2)] + rates[Math.floor(runs / 2)]) / 2;
}

function latest(times: readonly number[]): number {
  return times.reduce((a, b) => Math.max(a, b), 0);
}

function rate(tokens: number, from: number, to: number): number {
  return (1000 * tokens) / (to - from);
}
