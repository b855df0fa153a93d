import type { Codec } from "../contract/codec.js";
import { DefinedCodec } from "../contract/define.js";
import { checkCodes } from "../errors.js";
import { decodeE8m0, encodeE8m0 } from "../floats/e8m0.js";
import {
  BF16,
  decodeMinifloat,
  E2M1,
  E4M3,
  E5M2,
  encodeMinifloat,
  F16,
  OVERFLOWS,
  type Overflow,
  valuesOf,
} from "../floats/minifloat.js";
import { checkChoice } from "../options.js";

export const FLOAT_NAMES = ["f16", "bf16", "e4m3", "e5m2", "e2m1", "e8m0"] as const;
export type FloatName = (typeof FLOAT_NAMES)[number];

export interface OverflowOptions {
  /** `native` by default. */
  readonly overflow?: Overflow;
}

const MINIFLOATS = { f16: F16, bf16: BF16, e4m3: E4M3, e5m2: E5M2, e2m1: E2M1 };

type Codes = Uint8Array | Uint16Array;

function encodeFloats(name: FloatName, values: Float32Array, overflow: Overflow): Codes {
  if (name === "e8m0") return encodeE8m0(values, overflow);
  const codes = name === "f16" || name === "bf16" ? new Uint16Array(values.length) : new Uint8Array(values.length);
  return encodeMinifloat(MINIFLOATS[name], values, codes, overflow);
}

function decodeFloats(name: FloatName, codes: Codes): Float32Array {
  if (name === "e8m0") return decodeE8m0(codes as Uint8Array);
  checkCodes(name, codes, valuesOf(MINIFLOATS[name]).length);
  return decodeMinifloat(MINIFLOATS[name], codes);
}

export function floatCodec(name: FloatName, options: OverflowOptions): Codec<"tensor.f32", `tensor.${FloatName}`> {
  const overflow = checkChoice(name, "overflow", options.overflow ?? "native", OVERFLOWS);
  return new DefinedCodec({
    name,
    input: "tensor.f32",
    output: `tensor.${name}`,
    encode: (values) => encodeFloats(name, values, overflow),
    decode: (codes) => decodeFloats(name, codes),
  });
}
