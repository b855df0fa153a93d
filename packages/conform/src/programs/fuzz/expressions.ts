import { type Expr, wgsl } from "@plumbline/ir";
import { type ScalarOrVector, type ScalarType, scalarOf, typeOf, widthOf } from "@plumbline/ir/internal";
import type { Dice } from "./dice.js";

const { abs, bitcast, clamp, max, min, select } = wgsl;

/** Types are chosen as the program is made, so the builder checks them then. To the compiler, any value fits anywhere. */
export type Value = Expr<never>;
export type Scalar = Exclude<ScalarType, "f16">;

export const NUMBERS = ["u32", "i32", "f32"] as const;
const INTEGERS = ["u32", "i32"] as const;
const SCALARS = [...NUMBERS, "bool"] as const;

export function asValue(expression: { readonly node: unknown }): Value {
  return expression as Value;
}

/** What a rule may ask for. Its operands have the result's type, unless it says otherwise. */
interface Site {
  readonly dice: Dice;
  readonly type: ScalarOrVector;
  readonly scalar: Scalar;
  readonly width: number;
  operand(scalar?: Scalar, width?: number): Value;
}

interface Rule {
  readonly scalars: readonly Scalar[];
  /** By default all. */
  readonly widths?: readonly number[];
  build(site: Site): { readonly node: unknown };
}

function operator(
  scalars: readonly Scalar[],
  name: "add" | "sub" | "mul" | "div" | "mod" | "and" | "or" | "xor",
): Rule {
  return { scalars, build: ({ operand }) => operand()[name](operand()) };
}

function unary(scalars: readonly Scalar[], fn: (value: Value) => { readonly node: unknown }): Rule {
  return { scalars, build: ({ operand }) => fn(operand()) };
}

/** WGSL promises nothing outside a function's domain, or of an overflow. */
const positive = (value: Value): Value => abs(value).add(0.125);
const modest = (value: Value): Value => clamp(value, -8, 8);

const RULES: readonly Rule[] = [
  ...(["add", "sub", "mul"] as const).map((name) => operator(NUMBERS, name)),
  ...(["div", "mod", "xor"] as const).map((name) => operator(INTEGERS, name)),
  ...(["and", "or"] as const).map((name) => operator([...INTEGERS, "bool"], name)),
  ...[min, max].map((fn): Rule => ({ scalars: NUMBERS, build: ({ operand }) => fn(operand(), operand()) })),
  ...(["shl", "shr"] as const).map(
    (name): Rule => ({ scalars: INTEGERS, build: ({ operand }) => operand()[name](operand("u32")) }),
  ),
  ...(["eq", "ne", "lt", "le", "gt", "ge"] as const).map(
    (name): Rule => ({
      scalars: ["bool"],
      build({ dice, operand }) {
        const scalar = dice.pick(NUMBERS);
        return operand(scalar)[name](operand(scalar));
      },
    }),
  ),
  unary(NUMBERS, abs),
  unary(["i32", "f32"], wgsl.sign),
  unary(["i32", "f32"], (value) => value.neg()),
  unary([...INTEGERS, "bool"], (value) => value.not()),
  ...[wgsl.countOneBits, wgsl.firstLeadingBit].map((fn) => unary(INTEGERS, fn)),
  ...[wgsl.floor, wgsl.ceil, wgsl.round].map((fn) => unary(["f32"], fn)),
  ...[wgsl.exp, wgsl.exp2, wgsl.tanh].map((fn) => unary(["f32"], (value) => fn(modest(value)))),
  ...[wgsl.log, wgsl.log2, wgsl.sqrt, wgsl.inverseSqrt].map((fn) => unary(["f32"], (value) => fn(positive(value)))),
  { scalars: ["f32"], build: ({ operand }) => operand().div(positive(operand())) },
  { scalars: ["f32"], build: ({ operand }) => wgsl.fma(operand(), operand(), operand()) },
  { scalars: INTEGERS, build: ({ operand }) => clamp(operand(), operand(), operand()) },
  {
    scalars: INTEGERS,
    build: ({ operand }) => wgsl.extractBits(operand(), operand("u32", 1).and(31), operand("u32", 1).and(63)),
  },
  {
    scalars: INTEGERS,
    build: ({ type, scalar, operand }) => bitcast(type as "u32", operand(scalar === "u32" ? "i32" : "u32")),
  },
  { scalars: SCALARS, build: ({ dice, type, operand }) => wgsl[type](operand(dice.pick(SCALARS))) },
  {
    scalars: SCALARS,
    build: ({ dice, width, operand }) => select(operand(), operand(), operand("bool", dice.pick([1, width]))),
  },
  {
    scalars: SCALARS,
    widths: [2, 3, 4],
    build({ dice, type, scalar, width, operand }) {
      const head = dice.between(1, width - 1);
      return wgsl[type](operand(scalar, head), operand(scalar, width - head));
    },
  },
  { scalars: NUMBERS, widths: [2, 3, 4], build: ({ scalar, operand }) => operand().mul(operand(scalar, 1)) },
  {
    scalars: SCALARS,
    widths: [2],
    build: ({ dice, scalar, operand }) => operand(scalar, 4)[dice.pick(["xy", "zw"] as const)],
  },
  {
    scalars: SCALARS,
    widths: [1],
    build: ({ dice, scalar, operand }) => operand(scalar, 3)[dice.pick(["x", "y", "z"] as const)],
  },
  { scalars: SCALARS, widths: [1], build: ({ scalar, operand }) => operand(scalar, 4).at(operand("u32", 1).and(3)) },
  {
    scalars: NUMBERS,
    widths: [1],
    build({ dice, scalar, operand }) {
      const width = dice.between(2, 4);
      return wgsl.dot(operand(scalar, width), operand(scalar, width));
    },
  },
  {
    scalars: ["bool"],
    widths: [1],
    build: ({ dice, operand }) => dice.pick([wgsl.any, wgsl.all])(operand("bool", dice.between(2, 4))),
  },
  { scalars: ["u32"], widths: [1], build: ({ operand }) => wgsl.pack4xI8(operand("i32", 4)) },
  { scalars: ["u32"], widths: [1], build: ({ operand }) => wgsl.dot4U8Packed(operand(), operand()) },
  { scalars: ["i32"], widths: [1], build: ({ operand }) => wgsl.dot4I8Packed(operand("u32"), operand("u32")) },
  { scalars: ["u32"], widths: [4], build: ({ operand }) => wgsl.unpack4xU8(operand("u32", 1)) },
  { scalars: ["i32"], widths: [4], build: ({ operand }) => wgsl.unpack4xI8(operand("u32", 1)) },
  { scalars: ["f32"], widths: [4], build: ({ operand }) => wgsl.unpack4x8snorm(operand("u32", 1)) },
];

/** A value as another width: cut short, or its first components repeated. */
function resized(value: Value, scalar: Scalar, width: number): Value {
  const { type } = value as Expr;
  if (widthOf(type) === width) return value;
  const parts = widthOf(type) === 1 ? [value] : [value.x, value.y, value.x, value.y].slice(0, width);
  return asValue(wgsl[typeOf(scalar, width)](...parts));
}

function literal(dice: Dice, scalar: Scalar, width: number): Value {
  const draw = {
    u32: () => dice.word(),
    i32: () => dice.word() | 0,
    f32: () => dice.float(),
    bool: () => dice.between(0, 1),
  };
  return asValue(wgsl[typeOf(scalar, width)](...Array.from({ length: width }, draw[scalar])));
}

/** A random expression of one type, over the values in scope, of which there is one for every scalar type. */
export function expression(dice: Dice, scope: readonly Value[], scalar: Scalar, width: number, depth: number): Value {
  if (depth === 0 || dice.oneIn(8)) {
    if (dice.oneIn(5)) return literal(dice, scalar, width);
    return resized(dice.pick(scope.filter((value) => scalarOf((value as Expr).type) === scalar)), scalar, width);
  }
  const rules = RULES.filter((rule) => rule.scalars.includes(scalar) && (rule.widths?.includes(width) ?? true));
  const operand = (wanted = scalar, wantedWidth = width): Value =>
    expression(dice, scope, wanted, wantedWidth, depth - 1);
  return asValue(dice.pick(rules).build({ dice, type: typeOf(scalar, width), scalar, width, operand }));
}
