import type { BuiltinName } from "../builtins/index.js";
import type { Expression, Statement } from "../program.js";
import {
  type PairOf,
  type ScalarOf,
  type ScalarType,
  scalarOf,
  type ValueType,
  type VectorType,
  type WithScalar,
  widthOf,
} from "../types.js";
import { componentType, expectType, swizzleType } from "../typing.js";
import { call, literal, splat } from "./nodes.js";

/** A value of type `T`, or one scalar for all its components. A number takes the scalar type that is needed. */
export type Operand<T extends ValueType> = Expr<T> | Expr<ScalarOf<T>> | number;
export type Index = Expr<"u32"> | Expr<"i32"> | number;
export type AnyOperand = { readonly node: Expression } | number;
export type Emit = (statement: Statement) => void;

export function nodeOf(operand: AnyOperand, scalar: ScalarType = "f32"): Expression {
  return typeof operand === "number" ? literal(scalar, operand) : operand.node;
}

/** The operand as a value of exactly this type. */
export function nodeAs(what: string, operand: AnyOperand, type: ValueType): Expression {
  const node = splat(nodeOf(operand, scalarOf(type)), widthOf(type));
  expectType(what, node.type, type);
  return node;
}

export function indexNode(index: Index): Expression {
  const node = nodeOf(index, "u32");
  expectType("An index", node.type, "u32", "i32");
  return node;
}

/** Gives numbers the others' scalar type, f32 if all are numbers, and scalars the others' width. */
export function unify(operands: readonly AnyOperand[], minimumWidth = 1): Expression[] {
  const typed = operands.find((operand) => typeof operand !== "number");
  const nodes = operands.map((operand) => nodeOf(operand, typed && scalarOf(typed.node.type)));
  const width = nodes.reduce((widest, node) => Math.max(widest, widthOf(node.type)), minimumWidth);
  return nodes.map((node) => splat(node, width));
}

/** An expression of type `T`. Like WGSL text, it is evaluated wherever it is used; `k.let` evaluates it once. */
export class Expr<T extends ValueType = ValueType> {
  readonly type: T;

  constructor(readonly node: Expression) {
    this.type = node.type as T;
  }

  add(other: Operand<T>): Expr<T>;
  add<V extends VectorType<T & ScalarType>>(other: Expr<V>): Expr<V>;
  add(other: AnyOperand): unknown {
    return arithmetic("add", this, other);
  }

  sub(other: Operand<T>): Expr<T>;
  sub<V extends VectorType<T & ScalarType>>(other: Expr<V>): Expr<V>;
  sub(other: AnyOperand): unknown {
    return arithmetic("sub", this, other);
  }

  mul(other: Operand<T>): Expr<T>;
  mul<V extends VectorType<T & ScalarType>>(other: Expr<V>): Expr<V>;
  mul(other: AnyOperand): unknown {
    return arithmetic("mul", this, other);
  }

  div(other: Operand<T>): Expr<T>;
  div<V extends VectorType<T & ScalarType>>(other: Expr<V>): Expr<V>;
  div(other: AnyOperand): unknown {
    return arithmetic("div", this, other);
  }

  mod(other: Operand<T>): Expr<T>;
  mod<V extends VectorType<T & ScalarType>>(other: Expr<V>): Expr<V>;
  mod(other: AnyOperand): unknown {
    return arithmetic("mod", this, other);
  }

  neg(): Expr<T> {
    return apply("neg", this);
  }

  /** On a scalar bool, `other` is evaluated only if this is true. */
  and(other: Operand<T>): Expr<T> {
    return apply("and", this, other);
  }

  /** On a scalar bool, `other` is evaluated only if this is false. */
  or(other: Operand<T>): Expr<T> {
    return apply("or", this, other);
  }

  xor(other: Operand<T>): Expr<T> {
    return apply("xor", this, other);
  }

  not(): Expr<T> {
    return apply("not", this);
  }

  shl(count: Expr<WithScalar<T, "u32">> | Expr<"u32"> | number): Expr<T> {
    return shift("shl", this, count);
  }

  shr(count: Expr<WithScalar<T, "u32">> | Expr<"u32"> | number): Expr<T> {
    return shift("shr", this, count);
  }

  eq(other: Operand<T>): Expr<WithScalar<T, "bool">> {
    return apply("eq", this, other);
  }

  ne(other: Operand<T>): Expr<WithScalar<T, "bool">> {
    return apply("ne", this, other);
  }

  lt(other: Operand<T>): Expr<WithScalar<T, "bool">> {
    return apply("lt", this, other);
  }

  le(other: Operand<T>): Expr<WithScalar<T, "bool">> {
    return apply("le", this, other);
  }

  gt(other: Operand<T>): Expr<WithScalar<T, "bool">> {
    return apply("gt", this, other);
  }

  ge(other: Operand<T>): Expr<WithScalar<T, "bool">> {
    return apply("ge", this, other);
  }

  /** A vector's component. */
  at(index: Index): Expr<ScalarOf<T>> {
    return new Expr({ kind: "component", type: componentType(this.type), vector: this.node, index: indexNode(index) });
  }

  get x(): Expr<ScalarOf<T>> {
    return swizzle(this.node, "x");
  }

  get y(): Expr<ScalarOf<T>> {
    return swizzle(this.node, "y");
  }

  get z(): Expr<ScalarOf<T>> {
    return swizzle(this.node, "z");
  }

  get w(): Expr<ScalarOf<T>> {
    return swizzle(this.node, "w");
  }

  get xy(): Expr<PairOf<T>> {
    return swizzle(this.node, "xy");
  }

  get zw(): Expr<PairOf<T>> {
    return swizzle(this.node, "zw");
  }
}

/** Calls a builtin whose operands are all of one type. */
export function apply<R extends ValueType>(fn: BuiltinName, ...operands: AnyOperand[]): Expr<R> {
  return new Expr(call(fn, unify(operands)));
}

function arithmetic(fn: BuiltinName, { node }: { node: Expression }, other: AnyOperand): Expr {
  return new Expr(call(fn, [node, nodeOf(other, scalarOf(node.type))]));
}

function shift<R extends ValueType>(fn: BuiltinName, { node }: { node: Expression }, count: AnyOperand): Expr<R> {
  return new Expr(call(fn, [node, splat(nodeOf(count, "u32"), widthOf(node.type))]));
}

function swizzle<R extends ValueType>(vector: Expression, letters: string): Expr<R> {
  return new Expr({ kind: "swizzle", type: swizzleType(vector.type, letters), vector, letters });
}

/** A variable of one invocation. */
export class Var<T extends ValueType = ValueType> extends Expr<T> {
  readonly #name: string;
  readonly #emit: Emit;

  constructor(name: string, type: T, emit: Emit) {
    super({ kind: "local", type, name });
    this.#name = name;
    this.#emit = emit;
  }

  set(value: Operand<T>): void {
    this.#emit({ kind: "assign", name: this.#name, value: nodeAs(`The value for ${this.#name}`, value, this.type) });
  }

  addAssign(value: Operand<T>): void {
    this.set(this.add(value));
  }
}
