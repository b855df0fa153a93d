// Qwen4's n-gram table, which the engine reads by row.
import { Executor } from "@plumbline/executor";
import { expect, onTestFinished, test } from "vitest";
import { buildModel } from "../src/checkpoint/build.js";
import { contents, edited, opened } from "./checkpoint/fixtures.js";
import { model, quantized } from "./quantize/fixtures.js";

const TABLE = "blk.1.ple_ngrams.weight";
const END = 287;
const PROMPT = Array.from({ length: 41 }, (_, index) => (index % 5) * 31);

/** `onRows` hears each read of the table, and may fail it. */
async function engineWith(onRows: (first: number, count: number) => void = () => {}) {
  const checkpoint = await opened(model("qwen4_moe"));
  const executor = await Executor.create({ backend: "cpu", onNotice() {} });
  onTestFinished(() => executor.dispose());
  const read: typeof checkpoint.read = async (weight, first, count) => {
    if (weight.name === TABLE) onRows(first, count);
    return checkpoint.read(weight, first, count);
  };
  return executor.load(buildModel(checkpoint).graph, read, { numerics: "exact", context: 128, threads: 1 });
}

async function all<T>(items: AsyncIterable<T>): Promise<T[]> {
  const found: T[] = [];
  for await (const item of items) found.push(item);
  return found;
}

test("a load reads none of the table, and a token one row for each head, never past an end token", async () => {
  const reads: [first: number, count: number][] = [];
  const engine = await engineWith((...range) => reads.push(range));
  expect(reads).toEqual([]);
  const lastRows = async (tokens: number[]): Promise<unknown> => {
    await all(engine.evaluate(tokens, { chunk: 1 }));
    return reads.splice(0).slice(-4);
  };
  // Python's integers give these: (9·m₀ ^ 287·m₁) mod 53 and 59, then with ^ 287·m₂ mod 61 and 67, each from its offset.
  const first = [27, 68, 158, 204].map((row) => [row, 1]);
  expect(await lastRows([9])).toEqual(first);
  expect(await lastRows([5, END, 9])).toEqual(first);
  expect(await lastRows([END, 5, 9])).not.toEqual(first);
});

test("each generated token is the one that the logits choose: alone, in a batch, with drafts and from a cached prefix", async () => {
  const engine = await engineWith();
  const tokens = await all(engine.generate(PROMPT, { maxTokens: 12, reusePrefix: false }));
  const steps = await all(engine.evaluate([...PROMPT, ...tokens], { chunk: 1 }));
  const best = steps.map(({ values: { logits } }) => logits.indexOf(Math.max(...logits)));
  expect(tokens).toEqual(best.slice(PROMPT.length - 1, -1));

  // Right but for each third, so that the state is wound back.
  const speculate = (known: readonly number[]): number[] =>
    tokens.slice(known.length - PROMPT.length).map((token, index) => (index === 2 ? token ^ 1 : token));
  const together = [{ speculate }, {}].map((options) => all(engine.generate(PROMPT, { maxTokens: 12, ...options })));
  expect(await Promise.all(together)).toEqual([tokens, tokens]);

  const cached: number[] = [];
  expect(await all(engine.generate(PROMPT, { maxTokens: 12, onEnd: (count) => void cached.push(count) }))).toEqual(
    tokens,
  );
  expect(cached).toEqual([32]);
});

test("a row that cannot be read fails its request with that error, and leaves nothing in the cache", async () => {
  let failure: Error | undefined = new Error("The disk is gone.");
  const engine = await engineWith(() => {
    if (failure) throw failure;
  });
  await expect(all(engine.generate(PROMPT, { maxTokens: 4 }))).rejects.toBe(failure);
  failure = undefined;
  const again = await all(engine.generate(PROMPT, { maxTokens: 4 }));
  expect(again).toEqual(await all(engine.generate(PROMPT, { maxTokens: 4, reusePrefix: false })));
});

test("it is written with the converter's weights and hash", async () => {
  const [theirs, { out }] = [model("qwen4_moe/model.gguf"), await quantized(edited("qwen4_moe"), { type: "bf16" })];
  expect((await opened(out)).config).toEqual((await opened(theirs)).config);
  const [found, expected] = [await contents(out), await contents(theirs)];
  // The rates are exponentials, which the two writers may round apart.
  for (const name of Object.keys(expected).filter((each) => !each.endsWith("ssm_a")))
    expect(found[name], name).toBe(expected[name]);
});
