import fc from "fast-check";
import { expect, test } from "vitest";
import { pooled } from "../src/gpu/ranges.js";

const BINDING_BYTES = 4096;

function placed(sizes) {
  const device = { capabilities: { bindingBytes: BINDING_BYTES }, allocate: (size) => ({ size }) };
  const ranges = [];
  const all = sizes.map((bytes) => ({ bytes, place: (range) => ranges.push(range) }));
  for (const allocate of pooled(device, all)) allocate();
  return ranges;
}

test("pooled ranges can be bound, do not overlap, and start a buffer only when the last is full", () => {
  const quads = fc.integer({ min: 1, max: BINDING_BYTES / 16 }).map((count) => 16 * count);
  fc.assert(
    fc.property(fc.array(quads), (sizes) => {
      const ranges = placed(sizes);
      expect(ranges.map(({ bytes }) => bytes)).toEqual(sizes);
      for (const [index, { buffer, offset, bytes }] of ranges.entries()) {
        const before = ranges[index - 1];
        const free = before ? Math.ceil((before.offset + before.bytes) / 256) * 256 : BINDING_BYTES;
        const fits = free + bytes <= BINDING_BYTES;
        expect([buffer === before?.buffer, offset]).toEqual([fits, fits ? free : 0]);
        if (ranges[index + 1]?.buffer !== buffer) expect(buffer.size).toBe(offset + bytes);
      }
    }),
  );
});

test("what no binding holds is refused", () => {
  expect(() => placed([16, BINDING_BYTES + 16])).toThrow(expect.objectContaining({ fault: "out-of-memory" }));
});
