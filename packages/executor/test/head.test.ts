import { encodeValues } from "@plumbline/codecs";
import type { WeightFormat } from "@plumbline/ir";
import { type Policy, parseActivations, policyNamed } from "@plumbline/vocab";
import { expect, test } from "vitest";
import type { WeightReader } from "../src/backend/backend.js";
import { cpuBackend } from "../src/cpu/backend.js";
import { planGraph } from "../src/plan/planner.js";
import { LIMITS, spanOf } from "./support/cpu-rig.js";
import { randomTokens, tinyModel } from "./support/tiny-model.js";

const VOCABULARY = 1100;
const tokens = randomTokens(24);

/** The logits of a model whose last norm, like GPT-2's, makes one value in 32 far larger than the rest. */
async function logitsOf(format: WeightFormat, policy: Policy, rowsInStep: readonly number[]): Promise<number[][]> {
  const model = tinyModel({ format, layers: 0, vocabulary: VOCABULARY });
  const gains = Float32Array.from({ length: 64 }, (_, column) => (column % 32 === 5 ? 200 : 1));
  const read: WeightReader = async (weight, ...range) =>
    weight.name === "output_norm.weight" ? encodeValues("f32", gains) : model.read(weight, ...range);
  const backend = cpuBackend({ threads: 1 });
  const runner = await backend.load(planGraph(model.graph, backend, policy, LIMITS), read);
  const found: number[][] = [];
  for (const rows of rowsInStep) {
    const logits: number[] = [];
    for (let first = 0; first < tokens.length; first += rows) {
      const spans = [{ ...spanOf(tokens.slice(first, first + rows), first, 0), outputs: rows }];
      logits.push(...(await runner.step({ spans, read: ["logits"] })).values.logits);
    }
    found.push(logits);
  }
  await runner.dispose();
  return found;
}

test.each(["q8_0", "q4_1"] as const)(
  "outliers cost a head in %s little under fast, whatever the batch",
  async (format) => {
    const fast = policyNamed("fast");
    const [exact] = await logitsOf(format, policyNamed("exact"), [24]);
    const [inBytes] = await logitsOf(format, { ...fast, ranges: parseActivations("int8/g32") }, [24]);
    const [alone, ...together] = await logitsOf(format, fast, [1, 3, 24]);
    const errorOf = (logits: number[]): number => Math.max(...logits.map((logit, i) => Math.abs(logit - exact[i])));
    expect(errorOf(inBytes)).toBeGreaterThan(1);
    expect(errorOf(alone)).toBeLessThan(0.05);
    expect(together).toEqual([alone, alone]);
  },
);
