import { describe, expect, test } from "vitest";
import type { Overflow } from "../src/floats/minifloat.js";
import { type Codec, decodeValues, encodeValues, getCodec } from "../src/index.js";
import { now, refusal } from "./assertions.js";
import { goldenBytes } from "./goldens.js";

const file = goldenBytes("minifloat.safetensors");
const dataAt = 8 + new DataView(file.buffer).getUint32(0, true);
const header = JSON.parse(new TextDecoder().decode(file.subarray(8, dataAt)));

function tensor(name: string): ArrayBuffer {
  const [start, end] = header[name].data_offsets;
  return file.buffer.slice(dataAt + start, dataAt + end) as ArrayBuffer;
}

const GOLDEN_NAMES = [
  ["f16", "float16"],
  ["bf16", "bfloat16"],
  ["e4m3", "float8_e4m3fn"],
  ["e5m2", "float8_e5m2"],
  ["e2m1", "float4_e2m1fn"],
  ["e8m0", "float8_e8m0fnu"],
] as const;

function rounded(name: (typeof GOLDEN_NAMES)[number][0], values: number[], overflow?: Overflow): number[] {
  const codec = getCodec<string>(name, { overflow });
  return [...(now(codec.decode(now(codec.encode(Float32Array.from(values))))) as Float32Array)];
}

describe.each(GOLDEN_NAMES)("%s", (name, goldenName) => {
  const codec: Codec<"tensor.f32", `tensor.${typeof name}`> = getCodec(name);
  const table = new Float32Array(tensor(`${goldenName}.decode`));
  const Codes = table.length > 256 ? Uint16Array : Uint8Array;
  const allCodes = new Codes(table.length).map((_, code) => code);
  /** NaNs compare by class. */
  const classes = (codes: ArrayLike<number>): number[] =>
    Array.from(codes, (code) => (Number.isNaN(table[code]) ? -1 : code));

  test("decodes every code to the golden value", () => {
    expect(now(codec.decode(allCodes)).findIndex((value, code) => !Object.is(value, table[code]))).toBe(-1);
  });

  test("encodes the golden inputs to the golden codes", () => {
    const codes = now(codec.encode(new Float32Array(tensor(`${goldenName}.input`))));
    expect(classes(codes)).toEqual(classes(new Codes(tensor(`${goldenName}.code`))));
  });

  test("takes every code there and back", () => {
    expect(classes(now(codec.encode(table))).join()).toBe(classes(allCodes).join());
  });

  test("saturates or refuses when told to", () => {
    const largest = table.filter(Number.isFinite).reduce((a, b) => Math.max(a, b));
    expect(rounded(name, [3.4e38, Infinity], "saturate")).toEqual([largest, largest]);
    expect(() => rounded(name, [1, 3.4e38], "error")).toThrow(refusal("out-of-range", 1));
    expect(() => rounded(name, [1, 1, NaN], "error")).toThrow(refusal("not-finite", 2));
  });
});

test("e2m1 rounds ties to even, and refuses a byte that is no code", () => {
  expect(rounded("e2m1", [0.25, 0.25000006, 0.75, 1.25, 1.75, 2.5, 3.5, 5])).toEqual([0, 0.5, 1, 1, 2, 2, 4, 4]);
  expect(() => getCodec("e2m1").decode(Uint8Array.of(15, 16))).toThrow(refusal("corrupt", 1));
});

test("e4m3 overflows just past 464", () => {
  expect(rounded("e4m3", [464, 465])).toEqual([448, NaN]);
  expect(rounded("e4m3", [464, 465, -465, NaN], "saturate")).toEqual([448, 448, -448, NaN]);
  expect(() => getCodec("e4m3", { overflow: "wrap" as Overflow })).toThrow(refusal("bad-option"));
});

test.each(["f32", "f16", "bf16"] as const)(
  "%s decodes from a Buffer at an odd offset, into memory of its own",
  (format) => {
    const values = Float32Array.of(1, -2.5, 0, 1024);
    const bytes = Buffer.concat([new Uint8Array(1), encodeValues(format, values)]).subarray(1);
    const decoded = decodeValues(format, bytes);
    bytes.fill(0);
    expect(decoded).toEqual(values);
    expect(() => decodeValues(format, bytes.subarray(1))).toThrow(refusal("bad-length"));
  },
);
