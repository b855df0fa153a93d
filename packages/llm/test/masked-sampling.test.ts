import { rankingOf, truncates, UNTRUNCATED } from "@plumbline/executor/internal";
import fc from "fast-check";
import { expect, test } from "vitest";
import { chooseToken } from "../../executor/src/backend/sampler.js";
import { drawFromShortlist, MaskedDraw } from "../src/generation/masked-sampling.js";
import { samplerOf } from "./grammar/draws.js";
import { random } from "./grammar/generators.js";

const sampling = fc.record({
  temperature: fc.constantFrom(0, 0.3, 1, 2),
  topK: fc.constantFrom(0, 0, 1, 3, 40),
  topP: fc.constantFrom(1, 1, 0.95, 0.6, 0.1),
  minP: fc.constantFrom(0, 0, 0.05, 0.5),
  seed: fc.nat(),
});

/** The token, and how many the mask was asked about. */
function drawLazily(logits: Float32Array, settings, allowed: readonly boolean[]): [number | undefined, number] {
  let asked = 0;
  const sample = samplerOf(logits, settings, 5);
  const mask = {
    allows: (token: number) => ++asked > 0 && allowed[token],
    *outline() {
      yield;
      const bits = new Uint32Array(Math.ceil(logits.length / 32)).fill(0xaaaaaaaa);
      for (const token of logits.keys()) if (allowed[token]) bits[token >> 5] |= 1 << token;
      return bits;
    },
  };
  const steps = new MaskedDraw({ logits, sampling: settings, sample }, mask).token(
    settings.seed % 2 ? undefined : sample(UNTRUNCATED),
  );
  for (;;) {
    const { done, value } = steps.next();
    if (done) return [value, asked];
  }
}

test("checking tokens as they are drawn gives the token that masking first would", () => {
  const spread = fc.constantFrom(0.001, 0.01, 0.1, 1);
  const holds = fc.property(
    sampling,
    spread,
    fc.constantFrom(0, 1, 10, 50, 95),
    random,
    (settings, scale, share, next) => {
      // So few levels that there are ties.
      const logits = Float32Array.from({ length: 400 }, () => scale * (next(30) * next(30) - 100));
      const allowed = Array.from(logits, () => next(100) < share);
      const masked = logits.map((logit, token) => (allowed[token] ? logit : -Infinity));
      const expected = allowed.includes(true) ? chooseToken(masked, settings, 5) : undefined;
      expect(drawLazily(logits, settings, allowed)[0]).toBe(expected);
    },
  );
  fc.assert(holds, { seed: 1, numRuns: 2000 });
});

test("a shortlist gives that token too, or none, and mostly does for a confident model", () => {
  let [told, total] = [0, 0];
  const holds = fc.property(sampling.filter(truncates), fc.constantFrom(50, 95), random, (settings, share, next) => {
    const logits = Float32Array.from({ length: 100 }, () => -2 * Math.log(1 + next(60)));
    const allowed = Array.from(logits, () => next(100) < share);
    const masked = logits.map((logit, token) => (allowed[token] ? logit : -Infinity));
    const sample = samplerOf(logits, settings, 5);
    const guess = { sampled: sample(), free: sample(UNTRUNCATED), sample };
    const shortlist = { ...rankingOf(logits, 0, 32), isWhole: false };
    const token = drawFromShortlist(shortlist, guess, settings, (each) => allowed[each]);
    expect([undefined, chooseToken(masked, settings, 5)]).toContain(token);
    [told, total] = [told + Number(token !== undefined), total + 1];
  });
  fc.assert(holds, { seed: 1, numRuns: 1000 });
  expect(told / total).toBeGreaterThan(0.8);
});

test("a confident model's long tail is left unchecked", () => {
  const allowed = Array(5000).fill(true);
  const asked = Array.from({ length: 50 }, (_, seed) => {
    const logits = Float32Array.from(allowed, (_, rank) => -2 * Math.log(1 + rank));
    return drawLazily(logits, { temperature: 1, topK: 0, topP: 0.9, minP: 0, seed }, allowed)[1];
  });
  expect(Math.max(...asked)).toBeLessThan(200);
});
