import { BLOCK_FORMATS } from "@plumbline/vocab";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { fromPlanes } from "../src/blocks/repack.js";
import { decodeValues, storageOf, toPlanes } from "../src/index.js";
import { sameBytes } from "./assertions.js";
import { goldenBytes, goldenLayout } from "./goldens.js";

describe.each(BLOCK_FORMATS)("%s", (format) => {
  const name = format.toUpperCase();
  const stored = goldenBytes(`${name}.bin`);
  const decoded = goldenBytes(`${name}.f32`);
  const { blockBytes, blockValues } = storageOf(format);

  test("has ggml's sizes and number", () => {
    const { ggml_type, block_values, block_bytes } = goldenLayout.types[name];
    expect(storageOf(format)).toEqual({ ggmlType: ggml_type, blockValues: block_values, blockBytes: block_bytes });
  });

  test("decodes to ggml's bits, from an odd offset and across many runs of blocks", () => {
    const padded = Buffer.concat([new Uint8Array(1), ...Array(7).fill(stored)]).subarray(1);
    expect(sameBytes(decodeValues(format, padded), Buffer.concat(Array(7).fill(decoded)))).toBe(true);
  });

  test("repacks into small planes, and back to the same bytes", () => {
    const planes = toPlanes(format, stored);
    const size = Object.values(planes).reduce((sum, plane) => sum + plane.byteLength, 0);
    expect(size / stored.length).toBeLessThanOrEqual(format === "tq1_0" ? 1.25 : 1.1);
    const restored = new Uint8Array(stored.length);
    fromPlanes(format, planes, restored);
    expect(sameBytes(restored, stored)).toBe(true);
  });

  test("decodes any whole blocks, and refuses cut ones", () => {
    const blocks = fc.uint8Array({ minLength: 2 * blockBytes, maxLength: 2 * blockBytes });
    const property = fc.property(blocks, fc.integer({ min: 1, max: blockBytes - 1 }), (bytes, cut) => {
      expect(decodeValues(format, bytes)).toHaveLength(2 * blockValues);
      expect(() => decodeValues(format, bytes.subarray(cut))).toThrow(
        expect.objectContaining({ code: "bad-length", codec: format }),
      );
    });
    fc.assert(property, { numRuns: 20 });
    expect(decodeValues(format, new Uint8Array(0))).toHaveLength(0);
  });
});
