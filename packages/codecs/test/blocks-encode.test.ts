import { BLOCK_FORMATS } from "@plumbline/vocab";
import type { BlockFormat } from "@plumbline/vocab/internal";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { decodeValues, encodeValues, getCodec, layoutOf, storageOf } from "../src/index.js";
import type { EncodeOptions } from "../src/search/encode.js";
import { greatestMagnitude, now, refusal, rmse, sameBytes } from "./assertions.js";
import { goldenFloats, goldenJson, goldenLayout } from "./goldens.js";
import { gaussian } from "./random.js";

const input = goldenFloats("input.f32");
const ggmlErrors = goldenJson<Record<string, Record<string, number>>>("rmse.json");

function roundTrip(format: BlockFormat, values: Float32Array, options?: EncodeOptions): Float32Array {
  return decodeValues(format, encodeValues(format, values, options));
}

/**
 * The root-mean-square error of plain rounding at its worst, as a part of a block's greatest magnitude. The search
 * tries plain rounding first, so it can only do better.
 */
function worstError(format: BlockFormat): number {
  if (format.startsWith("tq")) return 1 / 2;
  // The widest gap is 24 of 127 in one table. In the other it is 4 of 12, under a scale up to a third too large.
  if (format.startsWith("iq4")) return 14 / 127 + 1 / 64;
  if (format.endsWith("fp4")) return 1 / 4;
  const { codes, superOffsets, groupScales } = layoutOf(format);
  const levels = 2 ** codes.bits;
  // Without an offset, the level opposite the extreme one is missing, which costs a whole step.
  const rounding = superOffsets ? 1 / (levels - 1) : 2 / levels;
  return rounding + (groupScales ? (groupScales.type === "u4" ? 1 / 15 : 1 / 63) : 2 ** -9);
}

describe.each(BLOCK_FORMATS)("%s", (format) => {
  const { blockValues, blockBytes } = storageOf(format);

  test.each(Object.entries(goldenLayout.row_ranges_half_open))(
    "is no worse than ggml on %s rows",
    (kind, [from, to]) => {
      const rows = input.subarray(256 * from, 256 * to);
      const error = rmse(roundTrip(format, rows, { overflow: "saturate" }), rows);
      // The slack is for the order of the sum, where both give the same values.
      expect(error).toBeLessThanOrEqual(ggmlErrors[format.toUpperCase()][kind] * (1 + 1e-9));
    },
  );

  test("keeps within the error of plain rounding, whatever the values", () => {
    const element = fc.oneof(
      fc.float({ min: -1, max: 1, noNaN: true }),
      fc.integer({ min: -50, max: 50 }).map((n) => n / 50),
    );
    const pattern = fc.array(element, { minLength: 1, maxLength: 300, size: "max" });
    const property = fc.property(pattern, fc.constantFrom(0.5, 3, 100, 2000), (repeated, scale) => {
      const values = Float32Array.from(
        { length: blockValues },
        (_, index) => scale * repeated[index % repeated.length],
      );
      // Below this, a scale is subnormal.
      const floor = format === "nvfp4" ? 2 ** -8 : 2 ** -14;
      expect(rmse(roundTrip(format, values), values)).toBeLessThanOrEqual(
        worstError(format) * greatestMagnitude(values) + floor,
      );
    });
    fc.assert(property, { numRuns: 60 });
  });

  test("gives finite values or a refusal for any floats and any importance", () => {
    const floats = fc.float32Array({ minLength: 8, maxLength: 8, noNaN: true, noDefaultInfinity: true });
    const property = fc.property(floats, floats, (repeated, weights) => {
      const values = Float32Array.from({ length: blockValues }, (_, index) => repeated[(index >> 3) % 8]);
      const decoded = roundTrip(format, values, { importance: weights.map(Math.abs), overflow: "saturate" });
      expect(decoded.every(Number.isFinite)).toBe(true);
    });
    fc.assert(property, { numRuns: 60 });
  });

  test("encodes a block the same wherever it lies", () => {
    const values = gaussian(17 * 1024 + 256, 1);
    const importance = gaussian(768, 2).map(Math.abs);
    const whole = encodeValues(format, values, { importance });
    const lastRow = encodeValues(format, values.subarray(-768), { importance });
    expect(sameBytes(lastRow, whole.subarray((-768 / blockValues) * blockBytes))).toBe(true);
  });

  test("lowers the weighted error when trained, and its training can be saved", () => {
    const values = gaussian(8192, 3);
    const importance = gaussian(512, 4, 2).map(Math.exp);
    const trained = getCodec(format);
    now(trained.train(importance));
    const restored = getCodec(format).restore(JSON.parse(JSON.stringify(trained.save())));
    const weighted = now(restored.decode(now(restored.encode(values))));
    // A power of two leaves mxfp4 little to choose from.
    const gain = format === "mxfp4" ? 1 : 0.98;
    expect(rmse(weighted, values, importance)).toBeLessThan(gain * rmse(roundTrip(format, values), values, importance));
  });

  test("keeps zeros exact, and tiny values finite", () => {
    const zeros = new Float32Array(256);
    expect(sameBytes(roundTrip(format, zeros), zeros)).toBe(true);
    for (const tiny of [1e-11, 1e-38, -1e-45]) {
      const values = new Float32Array(256).fill(tiny);
      expect(rmse(roundTrip(format, values), values)).toBeLessThanOrEqual(Math.abs(values[0]) * (1 + 1e-9));
    }
  });

  test("takes importance of all zeros as none, and refuses importance that is bad", () => {
    const values = gaussian(256, 5);
    expect(encodeValues(format, values, { importance: new Float32Array(256) })).toEqual(encodeValues(format, values));
    expect(() => encodeValues(format, values, { importance: Float32Array.of(1, -1) })).toThrow(
      refusal("bad-option", 1),
    );
    expect(() => encodeValues(format, values, { importance: values.slice(0, 3).fill(1) })).toThrow(
      refusal("bad-length"),
    );
  });

  test("refuses NaN and values out of range, with their position", () => {
    const values = new Float32Array(20 * 1024);
    for (const position of [17000, 17005]) {
      expect(() => encodeValues(format, values.with(position, NaN))).toThrow(refusal("not-finite", position));
    }
    expect(() => encodeValues(format, values.with(9, -3.4e38))).toThrow(refusal("out-of-range", 9));
    const huge = new Float32Array(256).fill(1e30);
    if (format === "mxfp4") expect(rmse(roundTrip(format, huge), huge)).toBeLessThan(0.25e30);
    else expect(() => encodeValues(format, huge)).toThrow(refusal("out-of-range", 0));
  });
});

test("refuses a row that is not whole blocks", () => {
  expect(() => getCodec("q8_0").encode(new Float32Array(172))).toThrow(/172 values; expected a multiple of 32/);
  expect(() => getCodec("q4_k").encode(new Float32Array(896))).toThrow(/896 values; expected a multiple of 256/);
});

test("refuses a matrix whose rows are not whole blocks, even if all of it is", () => {
  expect(() => getCodec("q8_0", { columns: 172 })).toThrow(refusal("bad-length"));
  expect(() => getCodec("q4_k", { columns: 896 })).toThrow(refusal("bad-length"));
  expect(() => getCodec("q8_0", { columns: 64 }).encode(new Float32Array(96))).toThrow(refusal("bad-length"));
});

test("q8_0 never uses the code −128", () => {
  const codes = encodeValues("q8_0", gaussian(32768, 6)).filter((_, byte) => byte % 34 >= 2);
  expect(codes.includes(0x80)).toBe(false);
});
