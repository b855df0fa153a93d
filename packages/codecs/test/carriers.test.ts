import { CARRIER_FORMATS } from "@plumbline/vocab/internal";
import { expect, test } from "vitest";
import { decodeValues, encodeValues, getCodec, storageOf } from "../src/index.js";

test.each(CARRIER_FORMATS)("each block of %s has the values that the scaled codec gives it", async (format) => {
  const { blockValues } = storageOf(format);
  // Enough blocks to be repacked in several runs, each with a range that reaches the subnormal codes.
  const values = Float32Array.from(
    { length: 500 * blockValues },
    (_, i) => Math.sin(i) * 2 ** -(i % 19) * (1 + i / 99),
  );
  const codec = getCodec(format.startsWith("fp8") ? "fp8/tensor" : "nvfp4/g16");
  const expected = new Float32Array(values.length);
  for (let start = 0; start < values.length; start += blockValues) {
    expected.set(await codec.decode(await codec.encode(values.slice(start, start + blockValues))), start);
  }
  const found = decodeValues(format, encodeValues(format, values));
  expect(found.findIndex((value, i) => value !== expected[i])).toBe(-1);
});
