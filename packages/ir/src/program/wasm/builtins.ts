import { SATURATION } from "../builtins/bits.js";
import type { BuiltinName } from "../builtins/index.js";
import type { SUBGROUP } from "../builtins/subgroup.js";
import { isFloat, type ScalarOrVector, type ScalarType, scalarOf, widthOf } from "../types.js";
import type { Code } from "./body.js";
import { bitsOfHalf, halfOfBits } from "./halves.js";
import { CONTROL, F32X4, f32x4, I16X8, I32, I32X4, i32 } from "./instructions.js";
import {
  type Arithmetic,
  applying,
  type Comparison,
  constant,
  type Lanes,
  QUAD,
  type Value,
  vectorOf,
} from "./lanes.js";
import type { HostFunction } from "./module.js";

type Lowering = (math: Arithmetic, operands: readonly Value[], type: ScalarOrVector) => Value;

/** A scalar operand serves every component. */
function each(lower: (math: Arithmetic, operands: Lanes[], type: ScalarType) => Lanes): Lowering {
  return (math, operands, type) =>
    Array.from({ length: widthOf(type) }, (_, component) =>
      lower(
        math,
        operands.map((operand) => operand[component] ?? operand[0]),
        scalarOf(type),
      ),
    );
}

const u32 = (value: number): Lanes => constant("u32", value);
const f32 = (value: number): Lanes => constant("f32", value);
const comparison = (name: Comparison): Lowering => each((math, [a, b]) => math.compare(name, a, b));
const float = (instruction: Code): Lowering => each((math, [x]) => math.float(instruction, x));
const onHost = (name: HostFunction): Lowering => each((math, [x]) => math.onHost(name, x));

function negated(math: Arithmetic, x: Lanes): Lanes {
  return isFloat(x.type) ? math.float(F32X4.neg, x) : math.sub(constant(x.type, 0), x);
}

function clamp(math: Arithmetic, x: Lanes, low: Lanes, high: Lanes): Lanes {
  return math.extreme("lt", math.extreme("gt", x, low), high);
}

function convert(math: Arithmetic, x: Lanes, type: ScalarType): Lanes {
  if (type === "bool") return math.compare("ne", x, constant(x.type, 0));
  if (x.type === "bool") return math.select(constant(type, 0), constant(type, 1), x);
  if (x.type === "u32" || x.type === "i32") {
    if (!isFloat(type)) return { ...x, type };
    return math.rounded(type, vectorOf(x), x.type === "u32" ? F32X4.convertU : F32X4.convertS);
  }
  if (type === "f32" || type === "f16") return math.rounded(type, vectorOf(x));
  const [low, high] = SATURATION[x.type][type];
  const within = [vectorOf(x), f32x4(low), F32X4.pmax, f32x4(high), F32X4.pmin];
  return math.exact(type, within, type === "u32" ? I32X4.truncateU : I32X4.truncateS);
}

/** The same bits as another 32-bit type. */
function retyped(math: Arithmetic, x: Lanes, type: ScalarType): Lanes {
  return isFloat(type) ? math.exact(type, vectorOf(x)) : { ...x, type };
}

/** Fields of equal width in one word, the first lowest. */
function packed(math: Arithmetic, fields: Value): Lanes {
  const bits = 32 / fields.length;
  return fields
    .map((field) => math.bitwise("and", { ...field, type: "u32" }, u32(2 ** bits - 1)))
    .reduce((word, field, index) => math.bitwise("or", word, math.shift("shl", field, u32(bits * index))));
}

function packedHalves(math: Arithmetic, pair: Value): Lanes {
  return packed(
    math,
    pair.map((half) => math.exact("u32", bitsOfHalf(vectorOf(half)))),
  );
}

function unpackedHalves(math: Arithmetic, word: Lanes, type: ScalarType): Value {
  const high = math.shift("shr", { ...word, type: "u32" }, u32(16));
  return [word, high].map((bits) => math.exact(type, halfOfBits(vectorOf(bits))));
}

function unpackedBytes(math: Arithmetic, word: Lanes, type: ScalarType): Value {
  return QUAD.map((byte) => math.shift("shr", math.shift("shl", { ...word, type }, u32(24 - 8 * byte)), u32(24)));
}

function bitcast(math: Arithmetic, [value]: readonly Value[], type: ScalarOrVector): Value {
  const pairs = [value.slice(0, 2), value.slice(2)].filter((pair) => pair.length > 0);
  const words = value[0].type === "f16" ? pairs.map((pair) => packedHalves(math, pair)) : value;
  const scalar = scalarOf(type);
  return words.flatMap((word) => (scalar === "f16" ? unpackedHalves(math, word, scalar) : retyped(math, word, scalar)));
}

function extractBits(math: Arithmetic, [word, offset, count]: Lanes[]): Lanes {
  const room = math.sub(u32(32), math.extreme("lt", offset, u32(32)));
  const bits = math.extreme("lt", count, room);
  const field = math.shift("shr", math.shift("shl", word, math.sub(room, bits)), math.sub(u32(32), bits));
  return math.select(field, constant(word.type, 0), math.compare("eq", bits, u32(0)));
}

/** ⌊0.5 + 127x⌋, with no rounding in the sum. */
function snormCode(math: Arithmetic, x: Lanes): Lanes {
  const scaled = math.mul(clamp(math, x, f32(-1), f32(1)), f32(127));
  const whole = math.float(F32X4.floor, scaled);
  const carries = math.compare("ge", math.sub(scaled, whole), f32(0.5));
  return math.add(convert(math, whole, "i32"), convert(math, carries, "i32"));
}

/** Widens the even bytes and the odd ones to 16 bits, and multiplies each kind in pairs. */
function byteDot(widen: Code): Lowering {
  const odd = (word: Lanes): Code => [vectorOf(word), i32(8), widen];
  const even = (word: Lanes): Code => [vectorOf(word), i32(8), I16X8.shl, i32(8), widen];
  return each((math, words, type) =>
    math.exact(type, words.map(even), I32X4.dotI16, words.map(odd), I32X4.dotI16, I32X4.add),
  );
}

/** Every builtin that one invocation computes alone. */
export const LOWERINGS: Readonly<Record<Exclude<BuiltinName, keyof typeof SUBGROUP>, Lowering>> = {
  add: each((math, [a, b]) => math.add(a, b)),
  sub: each((math, [a, b]) => math.sub(a, b)),
  mul: each((math, [a, b]) => math.mul(a, b)),
  div: each((math, [a, b]) => math.divide("div", a, b)),
  mod: each((math, [a, b]) => math.divide("rem", a, b)),
  neg: each((math, [x]) => negated(math, x)),
  and: each((math, [a, b]) => math.bitwise("and", a, b)),
  or: each((math, [a, b]) => math.bitwise("or", a, b)),
  xor: each((math, [a, b]) => math.bitwise("xor", a, b)),
  not: each((math, [x], type) => math.bitwise("xor", x, constant(type, type === "bool" ? 1 : -1))),
  shl: each((math, [a, b]) => math.shift("shl", a, b)),
  shr: each((math, [a, b]) => math.shift("shr", a, b)),
  eq: comparison("eq"),
  ne: comparison("ne"),
  lt: comparison("lt"),
  le: comparison("le"),
  gt: comparison("gt"),
  ge: comparison("ge"),

  select: each((math, [whenFalse, whenTrue, condition]) => math.select(whenFalse, whenTrue, condition)),
  min: each((math, [a, b]) => math.extreme("lt", a, b)),
  max: each((math, [a, b]) => math.extreme("gt", a, b)),
  clamp: each((math, [x, low, high]) => clamp(math, x, low, high)),
  abs: each((math, [x], type) =>
    type === "u32" ? x : math.exact(type, vectorOf(x), (type === "i32" ? I32X4 : F32X4).abs),
  ),
  // WGSL lets the product be rounded first, and plain SIMD cannot fuse.
  fma: each((math, [a, b, c], type) => math.rounded(type, vectorOf(a), vectorOf(b), F32X4.mul, vectorOf(c), F32X4.add)),
  dot: (math, [a, b]) => [a.map((x, index) => math.mul(x, b[index])).reduce((sum, term) => math.add(sum, term))],
  sign: each((math, [x], type) => {
    const [less, greater] = (["lt", "gt"] as const).map((name) => math.compare(name, x, constant(type, 0)));
    return math.select(math.select(x, constant(type, -1), less), constant(type, 1), greater);
  }),
  exp: onHost("exp"),
  exp2: onHost("exp2"),
  log: onHost("log"),
  log2: onHost("log2"),
  tanh: onHost("tanh"),
  sqrt: float(F32X4.sqrt),
  inverseSqrt: each((math, [x], type) => math.rounded(type, f32x4(1), vectorOf(x), F32X4.sqrt, F32X4.div)),
  floor: float(F32X4.floor),
  ceil: float(F32X4.ceil),
  round: float(F32X4.nearest),
  any: (math, [value]) => [value.reduce((a, b) => math.bitwise("or", a, b))],
  all: (math, [value]) => [value.reduce((a, b) => math.bitwise("and", a, b))],

  convert: each((math, [x], type) => convert(math, x, type)),
  bitcast,
  countOneBits: each((math, words, type) => math.integer(type, words, applying(I32.popcnt))),
  firstLeadingBit: each((math, words, type) =>
    math.integer(type, words, (word) => {
      const magnitude = type === "i32" ? [word, i32(-1), I32.xor, word, word, i32(0), I32.ltS, CONTROL.select] : word;
      return [i32(31), magnitude, I32.clz, I32.sub];
    }),
  ),
  extractBits: each(extractBits),
  pack2x16float: (math, [pair]) => [
    packedHalves(
      math,
      pair.map((x) => convert(math, x, "f16")),
    ),
  ],
  unpack2x16float: (math, [[word]]) => unpackedHalves(math, word, "f32"),
  pack4x8snorm: (math, [value]) => [
    packed(
      math,
      value.map((x) => snormCode(math, x)),
    ),
  ],
  unpack4x8snorm: (math, [[word]]) =>
    unpackedBytes(math, word, "i32").map((code) =>
      math.extreme("gt", math.divide("div", convert(math, code, "f32"), f32(127)), f32(-1)),
    ),
  pack4xI8: (math, [value]) => [packed(math, value)],
  unpack4xI8: (math, [[word]]) => unpackedBytes(math, word, "i32"),
  unpack4xU8: (math, [[word]]) => unpackedBytes(math, word, "u32"),
  dot4I8Packed: byteDot(I16X8.shrS),
  dot4U8Packed: byteDot(I16X8.shrU),
};
