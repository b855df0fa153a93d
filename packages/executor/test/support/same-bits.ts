import type { Engine, GenerateOptions } from "../../src/engine/engine.js";
import { drain } from "./rig.js";
import { randomTokens } from "./tiny-model.js";

const TOKENS = 6;

/** A greedy answer, with the bits of each token's logits. */
async function answer(engine: Engine, prompt: number[], options: GenerateOptions = {}) {
  const bits: string[] = [];
  const adjust = (logits: Float32Array) => void bits.push(Buffer.from(logits.slice().buffer).toString("base64"));
  const { tokens } = await drain(
    engine.generate(prompt, { maxTokens: TOKENS, reusePrefix: false, adjust, ...options }),
  );
  return { text: [...prompt, ...tokens], bits };
}

/** The circumstances in which a prompt of one of these lengths gets other logits than it does alone. */
export async function whereBitsDiffer(engine: Engine, lengths: readonly number[], crowd: number): Promise<string[]> {
  const prompts = lengths.map((length) => randomTokens(length, length));
  const alone: Awaited<ReturnType<typeof answer>>[] = [];
  for (const prompt of prompts) alone.push(await answer(engine, prompt, { reusePrefix: true }));

  const others = Array.from({ length: crowd - prompts.length }, (_, i) => randomTokens(1 + ((7 * i) % 45), 1000 + i));
  const drafted = (index: number) => (tokens: readonly number[]) => alone[index].text.slice(tokens.length).slice(0, 3);
  const circumstances = {
    "in a crowd": async () =>
      (await Promise.all([...others, ...prompts].map((p) => answer(engine, p)))).slice(others.length),
    "with drafts, after a cached prefix": () =>
      Promise.all(prompts.map((prompt, i) => answer(engine, prompt, { reusePrefix: true, speculate: drafted(i) }))),
  };
  const differences: string[] = [];
  for (const [name, run] of Object.entries(circumstances)) {
    for (const [index, { bits }] of (await run()).entries()) {
      const step = alone[index].bits.findIndex((own, i) => own !== bits[i]);
      if (step >= 0) differences.push(`${lengths[index]} tokens ${name}, from answer token ${step}`);
    }
  }
  return differences;
}
