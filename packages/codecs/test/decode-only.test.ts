import { readFileSync } from "node:fs";
import { DECODE_ONLY_FORMATS } from "@plumbline/vocab";
import { describe, expect, test, vi } from "vitest";
import { golden } from "../../../test/support/goldens.js";
import { decodeValues, encodeValues, getCodec, storageOf } from "../src/index.js";
import { sameBytes } from "./assertions.js";

const goldenFile = (name: string): Buffer => readFileSync(golden(`codecs-more/${name}`));
const { types } = JSON.parse(goldenFile("layout.json").toString());

describe.each(DECODE_ONLY_FORMATS)("%s", (format) => {
  const name = format.toUpperCase();
  const [stored, decoded] = [goldenFile(`${name}.bin`), goldenFile(`${name}.f32`)];

  test("has ggml's sizes and number", () => {
    const { ggml_type, block_values, block_bytes } = types[name];
    expect(storageOf(format)).toEqual({ ggmlType: ggml_type, blockValues: block_values, blockBytes: block_bytes });
  });

  test("decodes to ggml's bits, from an odd offset and across runs of blocks", async () => {
    const copies = Math.ceil(20_000 / stored.length);
    const padded = Buffer.concat([new Uint8Array(1), ...Array(copies).fill(stored)]).subarray(1);
    expect(sameBytes(decodeValues(format, padded), Buffer.concat(Array(copies).fill(decoded)))).toBe(true);
    expect(sameBytes(await getCodec(format).decode(stored), decoded)).toBe(true);
  });

  test("cannot be encoded", () => {
    expect(() => encodeValues(format, new Float32Array(256))).toThrow(expect.objectContaining({ code: "decode-only" }));
  });
});

test("f8_e4m3 has rows of any length, and NaNs", () => {
  expect([...decodeValues("f8_e4m3", Uint8Array.of(0x7e, 0xff, 0x81))]).toEqual([448, Number.NaN, -(2 ** -9)]);
});

test("a browser decodes an i-quant once it has fetched the codebooks", async () => {
  vi.resetModules();
  vi.doMock("../src/grids/node.js", () => import("../src/grids/browser.js"));
  const fresh = await import("../src/index.js");
  const decode = (): Float32Array => fresh.decodeValues("iq3_s", goldenFile("IQ3_S.bin"));
  await fresh.loadCodebooks(["q4_k", "iq4_xs"]);
  expect(decode).toThrow(/Fix: await loadCodebooks/);
  await fresh.loadCodebooks(["iq3_s"]);
  expect(sameBytes(decode(), goldenFile("IQ3_S.f32"))).toBe(true);
});
