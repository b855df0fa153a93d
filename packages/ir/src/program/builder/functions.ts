import type { BuiltinName } from "../builtins/index.js";
import {
  type MatrixType,
  matrixType,
  type ScalarOf,
  type ScalarOrVector,
  type ScalarType,
  scalarOf,
  type ValueType,
  type VectorType,
  type WithScalar,
  widthOf,
} from "../types.js";
import { type AnyOperand, apply, Expr, nodeAs, nodeOf, type Operand, unify } from "./expr.js";
import { call, construct } from "./nodes.js";

type Float = ScalarOrVector<"f32" | "f16">;
type Integer = ScalarOrVector<"u32" | "i32">;
type Numeric = Float | Integer;
type Word = Expr<"u32"> | number;
/** An operand that follows the type of another, and has no say in it. */
type Like<T extends ValueType> = NoInfer<Operand<T>>;

/** Makes a value from its parts, from one scalar for all components, or by converting one of the same width. */
type Constructor<T extends ScalarOrVector> = (...parts: AnyOperand[]) => Expr<T>;
type Unary<Allowed extends ValueType> = <T extends Allowed>(value: Expr<T>) => Expr<T>;
interface Binary<Allowed extends ValueType> {
  <T extends Allowed>(a: Expr<T>, b: Like<T>): Expr<T>;
  <T extends Allowed>(a: number, b: Expr<T>): Expr<T>;
}
type Ternary<Allowed extends ValueType> = <T extends Allowed>(a: Expr<T>, b: Like<T>, c: Like<T>) => Expr<T>;
type Shuffle = <T extends Numeric>(value: Expr<T>, lane: Word) => Expr<T>;

function constructorOf<T extends ScalarOrVector>(type: T): Constructor<T> {
  return (...parts) => {
    const nodes = parts.map((part) => nodeOf(part, scalarOf(type)));
    if (nodes.length !== 1 || widthOf(nodes[0].type) !== widthOf(type)) return new Expr(construct(type, nodes));
    return new Expr(nodes[0].type === type ? nodes[0] : call("convert", nodes, type));
  };
}

function unary<Allowed extends ValueType>(fn: BuiltinName): Unary<Allowed> {
  return (value) => apply(fn, value);
}

function binary<Allowed extends ValueType>(fn: BuiltinName): Binary<Allowed> {
  return <T extends Allowed>(a: AnyOperand, b: AnyOperand): Expr<T> => apply(fn, a, b);
}

function ternary<Allowed extends ValueType>(fn: BuiltinName): Ternary<Allowed> {
  return (a, b, c) => apply(fn, a, b, c);
}

function shuffle(fn: BuiltinName): Shuffle {
  return (value, lane) => new Expr(call(fn, [value.node, nodeOf(lane, "u32")]));
}

function pack<T extends VectorType>(fn: BuiltinName): (value: Expr<T>) => Expr<"u32"> {
  return (value) => apply(fn, value);
}

function unpack<T extends VectorType>(fn: BuiltinName): (word: Word) => Expr<T> {
  return (word) => new Expr(call(fn, [nodeOf(word, "u32")]));
}

function packedDot<T extends ScalarType>(fn: BuiltinName): (a: Word, b: Word) => Expr<T> {
  return (a, b) => new Expr(call(fn, [nodeOf(a, "u32"), nodeOf(b, "u32")]));
}

/** Two plain numbers are f32. */
function select<T extends ScalarOrVector = "f32">(
  whenFalse: Expr<T> | number,
  whenTrue: Expr<T> | number,
  condition: Expr<"bool"> | NoInfer<Expr<WithScalar<T, "bool">>>,
): Expr<T> {
  return new Expr(call("select", [...unify([whenFalse, whenTrue], widthOf(condition.type)), condition.node]));
}

/** A plain number is a u32. */
function bitcast<T extends Numeric>(type: T, value: AnyOperand): Expr<T> {
  const node = nodeOf(value, "u32");
  return new Expr(node.type === type ? node : call("bitcast", [node], type));
}

function dot<T extends VectorType>(a: Expr<T>, b: NoInfer<Expr<T>>): Expr<ScalarOf<T>> {
  return apply("dot", a, b);
}

function extractBits<T extends Integer>(value: Expr<T>, offset: Word, count: Word): Expr<T> {
  const field = [nodeAs("A bit offset", offset, "u32"), nodeAs("A bit count", count, "u32")];
  return new Expr(call("extractBits", [value.node, ...field]));
}

function zeroMatrix<M extends MatrixType>(type: M): Expr<M> {
  return new Expr(construct(type, []));
}

function subgroupMatrixMultiplyAccumulate(
  left: Expr<MatrixType<"left">>,
  right: Expr<MatrixType<"right">>,
  addend: Expr<MatrixType<"result">>,
): Expr<MatrixType<"result">> {
  return apply("subgroupMatrixMultiplyAccumulate", left, right, addend);
}

/** WGSL's constructors and built-in functions, for a kernel to destructure. */
export const wgsl = {
  bool: constructorOf("bool"),
  u32: constructorOf("u32"),
  i32: constructorOf("i32"),
  f32: constructorOf("f32"),
  f16: constructorOf("f16"),
  vec2b: constructorOf("vec2b"),
  vec2u: constructorOf("vec2u"),
  vec2i: constructorOf("vec2i"),
  vec2f: constructorOf("vec2f"),
  vec2h: constructorOf("vec2h"),
  vec3b: constructorOf("vec3b"),
  vec3u: constructorOf("vec3u"),
  vec3i: constructorOf("vec3i"),
  vec3f: constructorOf("vec3f"),
  vec3h: constructorOf("vec3h"),
  vec4b: constructorOf("vec4b"),
  vec4u: constructorOf("vec4u"),
  vec4i: constructorOf("vec4i"),
  vec4f: constructorOf("vec4f"),
  vec4h: constructorOf("vec4h"),
  bitcast,

  select,
  min: binary<Numeric>("min"),
  max: binary<Numeric>("max"),
  clamp: ternary<Numeric>("clamp"),
  abs: unary<Numeric>("abs"),
  sign: unary<Float | ScalarOrVector<"i32">>("sign"),
  fma: ternary<Float>("fma"),
  dot,
  exp: unary<Float>("exp"),
  exp2: unary<Float>("exp2"),
  log: unary<Float>("log"),
  log2: unary<Float>("log2"),
  sqrt: unary<Float>("sqrt"),
  inverseSqrt: unary<Float>("inverseSqrt"),
  tanh: unary<Float>("tanh"),
  floor: unary<Float>("floor"),
  ceil: unary<Float>("ceil"),
  round: unary<Float>("round"),
  any: <T extends ScalarOrVector<"bool">>(value: Expr<T>): Expr<"bool"> => apply("any", value),
  all: <T extends ScalarOrVector<"bool">>(value: Expr<T>): Expr<"bool"> => apply("all", value),

  countOneBits: unary<Integer>("countOneBits"),
  firstLeadingBit: unary<Integer>("firstLeadingBit"),
  extractBits,
  pack2x16float: pack<"vec2f">("pack2x16float"),
  unpack2x16float: unpack<"vec2f">("unpack2x16float"),
  pack4x8snorm: pack<"vec4f">("pack4x8snorm"),
  unpack4x8snorm: unpack<"vec4f">("unpack4x8snorm"),
  pack4xI8: pack<"vec4i">("pack4xI8"),
  unpack4xI8: unpack<"vec4i">("unpack4xI8"),
  unpack4xU8: unpack<"vec4u">("unpack4xU8"),
  dot4I8Packed: packedDot<"i32">("dot4I8Packed"),
  dot4U8Packed: packedDot<"u32">("dot4U8Packed"),

  subgroupAdd: unary<Numeric>("subgroupAdd"),
  subgroupMax: unary<Numeric>("subgroupMax"),
  subgroupMin: unary<Numeric>("subgroupMin"),
  subgroupBroadcastFirst: unary<Numeric>("subgroupBroadcastFirst"),
  subgroupShuffle: shuffle("subgroupShuffle"),
  subgroupShuffleXor: shuffle("subgroupShuffleXor"),

  matrixType,
  zeroMatrix,
  subgroupMatrixMultiplyAccumulate,
} as const;
