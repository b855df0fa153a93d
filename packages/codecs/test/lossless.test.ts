import { gzipSync } from "node:zlib";
import fc from "fast-check";
import { expect, test } from "vitest";
import { compose, decodeValues, encodeValues, getCodec } from "../src/index.js";
import { refusal, sameBytes } from "./assertions.js";
import { gaussian } from "./random.js";

const codec = getCodec("lossless");

test("every bit pattern survives, from any offset", async () => {
  const special = [0x7f800001, 0xffc12345, 0x80000000, 0x00000001];
  const property = fc.asyncProperty(fc.uint32Array(), async (words) => {
    const values = new Float32Array(Uint32Array.from([0, ...words, ...special]).buffer, 4);
    return sameBytes(await codec.decode(await codec.encode(values)), values);
  });
  await fc.assert(property, { numRuns: 30 });
  expect(await codec.decode(await codec.encode(new Float32Array(0)))).toHaveLength(0);
});

test("data that compresses as far as it can comes back", async () => {
  const zeros = new Float32Array(1 << 21);
  expect(sameBytes(await codec.decode(await codec.encode(zeros)), zeros)).toBe(true);
});

test.each(["f32", "bf16"] as const)("beats gzip on weights of %s precision", async (format) => {
  const weights = decodeValues(format, encodeValues(format, gaussian(65536, 1, 0.02)));
  expect((await codec.encode(weights)).length).toBeLessThan(0.95 * gzipSync(weights).length);
});

test("refuses cut bytes, a false count and noise", async () => {
  const bytes = await codec.encode(gaussian(8, 2));
  const falseCounts = [bytes.with(2, 7), bytes.with(2, 9), bytes.with(5, 255)];
  const cuts = Array.from(bytes, (_, length) => bytes.subarray(0, length));
  const noise = fc.sample(fc.uint8Array({ minLength: 6 }), 30).map((random) => random.with(0, 1).with(1, 0));
  for (const bad of [...cuts, ...falseCounts, ...noise, bytes.with(30, ~bytes[30])]) {
    await expect(codec.decode(bad)).rejects.toThrow(refusal("corrupt"));
  }
});

test("an abort ends the work with the signal's reason", async () => {
  const controller = new AbortController();
  const encoding = codec.encode(gaussian(65536, 3), { signal: controller.signal });
  controller.abort("enough");
  await expect(encoding).rejects.toBe("enough");
});

test("the codec for any tensor follows a narrower float", async () => {
  const packed = compose(getCodec("bf16"), getCodec("lossless-tensor"));
  const values = gaussian(4096, 4);
  const bytes = await packed.encode(values);
  expect(bytes.length).toBeLessThan(2 * values.length);
  expect(await packed.decode(bytes)).toEqual(decodeValues("bf16", encodeValues("bf16", values)));
});
