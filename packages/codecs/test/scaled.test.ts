import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { CodecError, getCodec } from "../src/index.js";
import { greatestMagnitude, now, refusal } from "./assertions.js";
import { gaussian } from "./random.js";

const [ROWS, COLUMNS] = [5, 21];
const TILES = { tensor: [ROWS, COLUMNS], token: [1, COLUMNS], channel: [1, COLUMNS], g8: [1, 8], block2x8: [2, 8] };
/** The greatest error, as a part of the tile's greatest magnitude. mxfp4 clips from 8 to 6. */
const BOUNDS = { int8: 1 / 254, fp8: 16 / 448, nvfp4: (1 / 6) * (17 / 16), mxfp4: 1 / 4 };

const cases = Object.entries(BOUNDS).flatMap(([family, bound]) =>
  Object.entries(TILES)
    .filter(([granularity]) => !family.endsWith("fp4") || granularity === "g8")
    .map(([granularity, tile]) => ({ name: `${family}/${granularity}` as "fp8/tensor", bound, tile })),
);

describe.each(cases)("$name", ({ name, bound, tile: [height, width] }) => {
  const codec = getCodec(name, { columns: COLUMNS });
  const roundTrip = (values: Float32Array): Float32Array => now(codec.decode(now(codec.encode(values))));
  const tileOf = (index: number): number =>
    Math.floor(index / COLUMNS / height) * 3 + Math.floor((index % COLUMNS) / width);

  test("scales each tile by itself, edge tiles too", () => {
    const property = fc.property(fc.nat(1000), fc.integer({ min: -60, max: 60 }), (seed, exponent) => {
      const values = gaussian(ROWS * COLUMNS, seed).map(
        (value, index) => value * 2 ** (exponent + ((5 * tileOf(index)) % 9)),
      );
      for (const [index, value] of roundTrip(values).entries()) {
        const greatest = greatestMagnitude(values.filter((_, other) => tileOf(other) === tileOf(index)));
        expect(Math.abs(value - values[index])).toBeLessThanOrEqual((bound + 2 ** -22) * greatest);
      }
    });
    fc.assert(property, { numRuns: 15 });
  });

  test("holds zeros, tiny and huge values, and none at all", () => {
    for (const constant of [0, 1e-11, 1e-38, 1e30]) {
      const values = new Float32Array(COLUMNS).fill(constant);
      expect(Math.abs(roundTrip(values)[3] - values[3])).toBeLessThanOrEqual(values[3] / 4);
    }
    expect(roundTrip(new Float32Array(0))).toHaveLength(0);
    expect(() => codec.encode(new Float32Array(COLUMNS).with(4, NaN))).toThrow(refusal("not-finite", 4));
    expect(() => codec.encode(new Float32Array(COLUMNS + 1))).toThrow(refusal("bad-length"));
  });

  test("refuses cut bytes, and decodes or refuses changed ones", () => {
    const bytes = now(codec.encode(gaussian(ROWS * COLUMNS, 1)));
    for (let length = 0; length < bytes.length; length++) {
      expect(() => codec.decode(bytes.subarray(0, length))).toThrow(refusal("corrupt"));
    }
    const property = fc.property(fc.nat(20), fc.nat(255), (at, byte) => {
      const outcome = (): unknown => now(codec.decode(bytes.with(at, byte))).length;
      try {
        outcome();
      } catch (error) {
        return error instanceof CodecError;
      }
      return Number(outcome()) <= 2 * bytes.length;
    });
    fc.assert(property);
  });
});

test("int8 rounds ties to even", () => {
  const bytes = now(getCodec("int8/token").encode(Float32Array.of(-127, 0.5, 1.5, -2.5, 127)));
  expect([...new Int8Array(bytes.buffer, 16)]).toEqual([-127, 0, 2, -2, 127]);
});

test("nvfp4 stores a tensor scale, E4M3 group scales, and the even element in the low nibble", () => {
  const bytes = now(getCodec("nvfp4/g2").encode(Float32Array.of(2688, -224, 6, 1)));
  expect(new Float32Array(bytes.buffer, 12, 1)[0]).toBe(1);
  expect([...bytes.subarray(16)]).toEqual([0x7e, 0x38, 0x97, 0x27]);
});

test("a granularity for weights needs the length of a row", () => {
  expect(() => getCodec("fp8/channel")).toThrow(refusal("bad-option"));
  expect(() => getCodec("fp8/g0")).toThrow(refusal("unknown-codec"));
});
