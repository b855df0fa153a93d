import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { type PenaltySettings, penalize, penaltiesAt } from "../src/backend/penalties.js";
import { chooseToken } from "../src/backend/sampler.js";
import { mix } from "../src/base/gumbel.js";
import { unpack } from "../src/base/unpack.js";
import * as plain from "../src/cpu/generated/plain.js";
import { drawToken } from "../src/cpu/kernels/draw.js";
import { createMemory, instantiate } from "../src/cpu/wasm.js";
import { sample } from "../src/reference/ops/sample.js";
import { GREEDY } from "./support/tiny-model.js";

const samplings = fc.record({
  temperature: fc.constantFrom(0, 1e-300, 1e-6, 0.3, 0.8, 1, 2, 1000),
  topK: fc.constantFrom(0, 1, 2, 5, 40, 100_000),
  topP: fc.constantFrom(0, 0.113, 0.51237, 0.9137, 1),
  minP: fc.constantFrom(0, 0.05, 0.5, 1),
  seed: fc.integer({ min: 0, max: 2 ** 32 - 1 }),
});

function drawn(logits: readonly number[], settings: object, draws = 300): number[] {
  const sampling = { ...GREEDY, temperature: 1, ...settings };
  return Array.from({ length: draws }, (_, position) => chooseToken(Float32Array.from(logits), sampling, position));
}

test("chooses the reference's token among ties, masks and NaN", () => {
  const logit = fc.oneof(
    fc.integer({ min: -3, max: 3 }),
    fc.integer({ min: -9000, max: 9000 }).map((value) => value / 300),
    fc.constantFrom(Number.NaN, Number.NEGATIVE_INFINITY, -1e30),
  );
  const rows = fc.array(logit, { minLength: 1, maxLength: 60 }).map((values) => Float32Array.from(values));
  fc.assert(
    fc.property(rows, samplings, fc.nat(9999), (logits, sampling, position) => {
      expect(chooseToken(logits, sampling, position)).toBe(sample(logits, sampling, position));
    }),
    { numRuns: 3000 },
  );
});

test("chooses the reference's token in a large vocabulary", () => {
  const logits = Float32Array.from({ length: 20_000 }, (_, token) => (mix(token) / 2 ** 32) ** 3 * 9);
  fc.assert(
    fc.property(samplings, (sampling) => {
      expect(chooseToken(logits, sampling, 7)).toBe(sample(logits, sampling, 7));
    }),
    { numRuns: 40 },
  );
});

test("the CPU's own draw gives the reference's token, whatever lies after the logits", async () => {
  const memory = createMemory(2 ** 17, 2 ** 17);
  const wasm = await instantiate([await WebAssembly.compile(unpack(plain))], memory);
  const ties = fc.array(fc.integer({ min: -3, max: 3 }), { minLength: 1, maxLength: 60 });
  const smooth = fc
    .integer({ min: 1, max: 5000 })
    .map((length) => Array.from({ length }, (_, token) => (mix(token + length) / 2 ** 32) ** 3 * 9));
  const draws = samplings.filter(({ temperature }) => temperature > 0).map((sampling) => ({ ...sampling, topK: 0 }));
  fc.assert(
    fc.property(fc.oneof(ties, smooth), draws, fc.nat(9999), (values, sampling, position) => {
      new Float32Array(memory.buffer, 1024).set([...values, 99, Number.NaN, 99]);
      const logits = new Float32Array(memory.buffer, 1024, values.length);
      expect(drawToken(wasm, 1024, logits, sampling, position)).toBe(sample(logits, sampling, position));
    }),
    { numRuns: 600 },
  );
});

test("greedy takes the lowest index of the maximum, never a NaN", () => {
  expect(chooseToken(Float32Array.of(Number.NaN, 2, 5, 5), GREEDY, 0)).toBe(2);
  expect(chooseToken(Float32Array.of(Number.NaN, Number.NEGATIVE_INFINITY), GREEDY, 0)).toBe(1);
});

test.each([
  [{ topK: 2 }, [0, 1, 2]],
  [{ topP: 0.39 }, [0]],
  [{ topP: 0.41 }, [0, 1, 2]],
  [{ topK: 3, topP: 0.45 }, [0]],
  [{ minP: 0.3 }, [0, 1, 2, 3]],
])("%o keeps the tokens %j", (settings, kept) => {
  const logits = [0.4, 0.2, 0.2, 0.15, 0.05].map(Math.log);
  expect([...new Set(drawn(logits, settings))].sort()).toEqual(kept);
});

test("draws follow the softmax", () => {
  const shares = [0.6, 0.3, 0.1];
  const draws = drawn(shares.map(Math.log), {}, 10_000);
  for (const [token, share] of shares.entries()) {
    const deviation = Math.sqrt((share * (1 - share)) / draws.length);
    expect(Math.abs(draws.filter((each) => each === token).length / draws.length - share)).toBeLessThan(4 * deviation);
  }
});

describe("penalties", () => {
  const OFF = { repetition: 1, presence: 0, frequency: 0, window: Infinity };
  function penalized(logits: number[], tokens: number[], settings: Partial<PenaltySettings>, back = 0): number[] {
    const row = Float32Array.from(logits);
    const last = tokens.length - 1;
    penalize(row, penaltiesAt({ ...OFF, ...settings }, tokens, 1, last, 1 + back), tokens[last], back);
    return [...row];
  }

  test("count the prompt for repetition, and only the answer for presence and frequency", () => {
    expect(penalized([4, -4, 4, 4], [0, 1, 2, 2], { repetition: 2 })).toEqual([2, -8, 2, 4]);
    expect(penalized([4, -4, 4, 4], [0, 1, 2, 2], { presence: 1 })).toEqual([4, -5, 3, 4]);
    expect(penalized([4, -4, 4, 4], [0, 1, 2, 2], { frequency: 1 })).toEqual([4, -5, 2, 4]);
  });

  test("forget what has left the row's window", () => {
    const settings = { repetition: 2, presence: 1, window: 2 };
    expect(penalized([8, 8, 8, 8], [0, 1, 2, 3], settings)).toEqual([8, 8, 3, 3]);
    expect(penalized([8, 8, 8, 8], [0, 1, 2, 3], settings, 2)).toEqual([4, 3, 8, 8]);
  });
});
