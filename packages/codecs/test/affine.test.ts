import fc from "fast-check";
import { expect, test } from "vitest";
import type { AffineOptions } from "../src/codecs/affine.js";
import { getCodec } from "../src/index.js";
import { greatestMagnitude, now, refusal, rmse } from "./assertions.js";
import { gaussian } from "./random.js";

function roundTrip(values: Float32Array, options?: AffineOptions): Float32Array {
  const trained = getCodec("affine", options);
  now(trained.train(values));
  const restored = getCodec("affine").restore(JSON.parse(JSON.stringify(trained.save())));
  return now(restored.decode(now(trained.encode(values))));
}

test("min-max is within half a step of any samples, and exact for zero", () => {
  const samples = fc.float32Array({ minLength: 1, noNaN: true, noDefaultInfinity: true });
  const property = fc.property(samples, (values) => {
    const halfStep = (Math.max(...values) - Math.min(...values)) / 255 / 2;
    const rounding = greatestMagnitude(values) * 2 ** -23 + 2 ** -149;
    for (const [index, value] of roundTrip(values).entries()) {
      expect(Math.abs(value - values[index])).toBeLessThanOrEqual(values[index] === 0 ? 0 : halfStep + rounding);
    }
  });
  fc.assert(property, { numRuns: 300 });
});

test("percentile clips the tails", () => {
  const values = Float32Array.from({ length: 1001 }, (_, index) => index - 500).with(1000, 1e6);
  const decoded = roundTrip(values, { calibration: "percentile", percentile: 99 });
  expect(Math.abs(decoded[1000] - 490)).toBeLessThan(2);
  expect(Math.abs(decoded[0] + 490)).toBeLessThan(2);
});

test("least-error beats both others on heavy tails", () => {
  const spread = gaussian(200_000, 2);
  const values = gaussian(200_000, 1).map((value, index) => value * Math.exp(spread[index] / 3));
  const errorOf = (calibration: AffineOptions["calibration"]): number =>
    rmse(roundTrip(values, { calibration }), values);
  expect(errorOf("least-error")).toBeLessThan(Math.min(errorOf("min-max"), errorOf("percentile")));
});

test.each(["min-max", "percentile", "least-error"] as const)("%s holds a constant", (calibration) => {
  for (const constant of [0, 1e-11, -1e-38, 1e30]) {
    const values = new Float32Array(256).fill(constant);
    expect(roundTrip(values, { calibration })).toEqual(values);
  }
});

test("refuses work before training, and bad samples, options and state", () => {
  const codec = getCodec("affine");
  expect(() => codec.encode(Float32Array.of(1))).toThrow(refusal("untrained"));
  expect(() => codec.train(Float32Array.of(1, NaN))).toThrow(refusal("not-finite", 1));
  expect(() => codec.train(Float32Array.of())).toThrow(refusal("bad-length"));
  expect(() => codec.restore({ version: 1, codec: "affine", state: { scale: 0 } })).toThrow(refusal("bad-state"));
  expect(() => getCodec("affine", { percentile: 0.999 })).toThrow(refusal("bad-option"));
});
