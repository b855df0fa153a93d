import { isOp } from "@plumbline/ir";
import { LlmError } from "../base/errors.js";
import { unpacked } from "../checkpoint/build.js";
import { chunksOf, tokenizeText } from "../compare/chunks.js";
import { readText } from "../text/read.js";
import type { Trials } from "./trials.js";

const DEFAULT_TOKENS = 8192;
const LEAST_TOKENS = 16;
/** Rows in a step. Each is read back with the input of every matrix. */
const STEP_ROWS = 64;
/** Added to every column, as a share of the median, so that one that the text never excites is not given up. */
const FLOOR = 0.1;
const INVENTED = { count: 8, tokens: 128 };

/** Runs of token ids, each read from an empty context. */
export type Passages = readonly (readonly number[])[];

/** For each matrix that multiplies something, how much an error in each column matters: for all its rows, or expert by expert. */
export type Importance = ReadonlyMap<string, Float32Array>;

/** At most `count` of the items, evenly spread. */
export function spread<Item>(items: readonly Item[], count: number): Item[] {
  const length = Math.min(count, items.length);
  return Array.from({ length }, (_, index) => items[Math.floor((index * items.length) / length)]);
}

/** Chunks from all over the text, since its start may be unlike the rest. */
export async function passagesOf(trials: Trials, text: string, limit = DEFAULT_TOKENS): Promise<Passages> {
  const tokenized = await tokenizeText(trials.checkpoint.text, text);
  const length = Math.min(trials.context, tokenized.ids.length, limit);
  if (length < Math.min(LEAST_TOKENS, trials.context)) {
    const problem = `There are ${length} tokens to calibrate on; expected at least ${LEAST_TOKENS}.`;
    throw new LlmError("bad-prompt", problem, "give some pages of text like what the model will read.");
  }
  return spread(chunksOf(tokenized, length), Math.floor(limit / length));
}

/** What the model writes when left to itself, from fixed seeds. */
export async function inventedPassages(trials: Trials): Promise<Passages> {
  const { tokenizer, endTokens } = await readText(trials.checkpoint.text, true);
  const start = tokenizer?.bos ?? endTokens[0] ?? 0;
  const maxTokens = Math.min(INVENTED.tokens, trials.context) - 1;
  return trials.run({}, (engine) => {
    const invent = async (seed: number): Promise<number[]> => {
      const passage = [start];
      const sampling = { temperature: 1, topK: 0, topP: 0.95, minP: 0, seed };
      const options = { sampling, maxTokens, signal: trials.options.signal };
      for await (const token of engine.generate([start], options)) passage.push(token);
      return passage;
    };
    return Promise.all(Array.from({ length: INVENTED.count }, (_, seed) => invent(seed)));
  });
}

/** Each row counts as much as any other: a few tokens have activations so large that they would drown the rest. */
function addSquares(sums: Float64Array, rows: Float32Array): void {
  for (let start = 0; start < rows.length; start += sums.length) {
    let length = 0;
    for (let column = 0; column < sums.length; column++) length += rows[start + column] ** 2;
    if (length === 0) continue;
    for (let column = 0; column < sums.length; column++) sums[column] += rows[start + column] ** 2 / length;
  }
}

export function floored(sums: Float32Array | Float64Array): Float32Array {
  const median = sums.toSorted()[sums.length >> 1];
  return Float32Array.from(sums, (sum) => sum + FLOOR * median);
}

/** Runs the model, and takes the squares of what each matrix multiplies. */
export async function importanceOf(trials: Trials, passages: Passages): Promise<Importance> {
  const { signal } = trials.options;
  const { stored } = trials.checkpoint;
  const matmuls = trials.graph.nodes.filter((node) => isOp(node, "linear", "lm_head"));
  const sums = new Map(matmuls.map(({ inputs, weight }) => [inputs[0], new Float64Array(weight.columns)]));
  const read = [...sums.keys()];
  await trials.run({ outputs: read }, async (engine) => {
    for (const passage of passages) {
      for await (const { values } of engine.evaluate(passage, { read, chunk: STEP_ROWS, signal })) {
        for (const [name, sum] of sums) addSquares(sum, values[name]);
      }
    }
  });
  const importance = new Map(
    matmuls.map(({ inputs, weight }) => [weight.name, floored(sums.get(inputs[0]) as Float64Array)]),
  );
  // The parts of a fused matrix all multiply the same input.
  for (const tensor of stored.tensors.values()) {
    const shared = importance.get(unpacked(tensor, stored)[0]?.name);
    if (shared) importance.set(tensor.name, shared);
  }
  return importance;
}
