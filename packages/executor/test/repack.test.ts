import { loadCodebooks } from "@plumbline/codecs";
import type { Weight } from "@plumbline/ir";
import { expect, test } from "vitest";
import { storedBytes } from "../src/backend/weight-bytes.js";
import { packingOf, packRows } from "../src/gpu/packing.js";
import { openPackers } from "../src/gpu/repack/packers.js";

/** Each is larger than the last, and none is whole tiles. A worker repacks the last in several pieces. */
const WEIGHTS = (["q4_k", "iq3_s", "q8_0", "bf16"] as const).map(
  (format, index) => ({ name: format, format, rows: 3 + 41 * index ** 3, columns: 256 }) as Weight,
);

function storedOf(weight: Weight): Uint8Array {
  return Uint8Array.from({ length: storedBytes(weight) }, (_, index) => Math.imul(index + 1, 0x9e3779b1) >>> 24);
}

test("workers repack weights as the calling thread does, which takes over once they are gone", async () => {
  await loadCodebooks(["iq3_s"]);
  const { lanes, close } = await openPackers(1);
  const expectSame = async (weight: Weight): Promise<void> => {
    const [packing, stored] = [packingOf(weight), storedOf(weight)];
    const packed = await lanes[0](packing, weight.rows, async () => stored);
    expect(Buffer.compare(packed, packRows(packing, storedOf(weight), weight.rows))).toBe(0);
    expect(Buffer.compare(stored, storedOf(weight))).toBe(0);
  };
  for (const weight of [...WEIGHTS, WEIGHTS[0]]) await expectSame(weight);
  // Only a worker's result lies in the lane's buffer, which has grown past it.
  const small = await lanes[0](packingOf(WEIGHTS[0]), WEIGHTS[0].rows, async () => storedOf(WEIGHTS[0]));
  expect(small.buffer.byteLength).toBeGreaterThan(small.length);
  await close();
  for (const weight of WEIGHTS) await expectSame(weight);
});
