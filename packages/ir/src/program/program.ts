import { PlumblineError } from "@plumbline/vocab";
import type { BuiltinName } from "./builtins/index.js";
import type { ElementType, MatrixType, ScalarOrVector, ScalarType, ValueType } from "./types.js";

export const PROGRAM_VERSION = 1;

export class ProgramError extends PlumblineError<
  | "malformed-program"
  | "duplicate-name"
  | "duplicate-binding"
  | "undeclared-name"
  | "type-mismatch"
  | "read-only"
  | "divergent-barrier"
  | "limit-exceeded"
  | "bad-dispatch"
  | "step-budget"
> {}

export type Triple = readonly [x: number, y: number, z: number];

export function tripleOf(size: number | Triple): Triple {
  return typeof size === "number" ? [size, 1, 1] : [...size];
}

/** What one GPU kernel does. Plain data: `JSON.stringify` saves it and `parseProgram` reads it back. */
export interface Program {
  readonly version: typeof PROGRAM_VERSION;
  readonly name: string;
  readonly buffers: readonly BufferDeclaration[];
  readonly workgroupSize: Triple;
  /** How many workgroups run, unless a dispatch says otherwise. */
  readonly workgroups: Triple;
  readonly body: readonly Statement[];
}

export type BufferAccess = "read" | "read_write" | "uniform" | "workgroup";

export interface BufferDeclaration {
  readonly name: string;
  readonly element: ElementType;
  readonly access: BufferAccess;
  /** In group 0. Workgroup memory has none. */
  readonly binding?: number;
  /** In elements, for uniform and workgroup buffers. A read buffer may have one; without, storage is as long as what is bound. */
  readonly length?: number;
}

/** The values that tell an invocation where it is. `uniform` ones are the same across a workgroup. */
export const IDS = {
  localIndex: { type: "u32", wgsl: "local_invocation_index", uniform: false },
  localId: { type: "vec3u", wgsl: "local_invocation_id", uniform: false },
  globalId: { type: "vec3u", wgsl: "global_invocation_id", uniform: false },
  workgroupId: { type: "vec3u", wgsl: "workgroup_id", uniform: true },
  workgroupCount: { type: "vec3u", wgsl: "num_workgroups", uniform: true },
  subgroupSize: { type: "u32", wgsl: "subgroup_size", uniform: true },
  subgroupLane: { type: "u32", wgsl: "subgroup_invocation_id", uniform: false },
  subgroupId: { type: "u32", wgsl: "subgroup_id", uniform: false },
} as const;
export type IdName = keyof typeof IDS;

/** Each read-modify-write operation, and what it leaves in memory before wrapping. */
export const ATOMICS = {
  atomicAdd: (old: number, value: number): number => old + value,
  atomicMax: (old: number, value: number): number => Math.max(old, value),
  atomicMin: (old: number, value: number): number => Math.min(old, value),
  atomicOr: (old: number, value: number): number => old | value,
  atomicAnd: (old: number, value: number): number => old & value,
} as const;
export type AtomicName = keyof typeof ATOMICS;

export interface ElementAddress {
  readonly buffer: string;
  readonly index: Expression;
}

/** Where a matrix lies. `offset` and `stride` count the buffer's elements, whatever the matrix's components are. */
export interface MatrixAddress {
  readonly buffer: string;
  readonly offset: Expression;
  readonly stride: Expression;
  readonly columnMajor: boolean;
}

export type Expression =
  /** A bool is 0 or 1. */
  | { readonly kind: "literal"; readonly type: ScalarType; readonly value: number }
  | { readonly kind: "local"; readonly type: ValueType; readonly name: string }
  | { readonly kind: "id"; readonly type: ScalarOrVector; readonly id: IdName }
  /** A vector from its parts, or from one scalar for every component. With no parts, any type's zero. */
  | { readonly kind: "construct"; readonly type: ValueType; readonly args: readonly Expression[] }
  | { readonly kind: "swizzle"; readonly type: ScalarOrVector; readonly vector: Expression; readonly letters: string }
  | { readonly kind: "component"; readonly type: ScalarType; readonly vector: Expression; readonly index: Expression }
  /** An operator, a cast or a built-in function. */
  | { readonly kind: "call"; readonly type: ValueType; readonly fn: BuiltinName; readonly args: readonly Expression[] }
  /** Atomic if the buffer's elements are. */
  | ({ readonly kind: "load"; readonly type: ScalarOrVector } & ElementAddress)
  /** A load between two workgroup barriers, so that its result is uniform. */
  | ({ readonly kind: "uniformLoad"; readonly type: ScalarOrVector } & ElementAddress)
  /** Gives the element's previous value. */
  | ({
      readonly kind: "atomic";
      readonly type: ScalarOrVector;
      readonly fn: AtomicName;
      readonly value: Expression;
    } & ElementAddress)
  | ({ readonly kind: "matrixLoad"; readonly type: MatrixType } & MatrixAddress);

export interface LoopCounter {
  readonly name: string;
  readonly from: Expression;
  readonly step: Expression;
}

export type Statement =
  | { readonly kind: "let"; readonly name: string; readonly value: Expression }
  | { readonly kind: "var"; readonly name: string; readonly value: Expression }
  | { readonly kind: "assign"; readonly name: string; readonly value: Expression }
  /** Atomic if the buffer's elements are. */
  | ({ readonly kind: "store"; readonly value: Expression } & ElementAddress)
  | ({ readonly kind: "matrixStore"; readonly value: Expression } & MatrixAddress)
  | {
      readonly kind: "if";
      readonly condition: Expression;
      readonly body: readonly Statement[];
      readonly otherwise: readonly Statement[];
    }
  /** A `for` when it has a counter, else a `while`. */
  | {
      readonly kind: "loop";
      readonly counter?: LoopCounter;
      readonly condition: Expression;
      readonly body: readonly Statement[];
    }
  | { readonly kind: "block"; readonly body: readonly Statement[] }
  | { readonly kind: "barrier"; readonly memory: "workgroup" | "storage" }
  | { readonly kind: "break" }
  | { readonly kind: "return" };

export type ExpressionOf<Kind extends Expression["kind"]> = Extract<Expression, { kind: Kind }>;
export type StatementOf<Kind extends Statement["kind"]> = Extract<Statement, { kind: Kind }>;

/** An expression's operands, in the order in which they are evaluated. */
export function operandsOf(expression: Expression): readonly Expression[] {
  switch (expression.kind) {
    case "literal":
    case "local":
    case "id":
      return [];
    case "construct":
    case "call":
      return expression.args;
    case "swizzle":
      return [expression.vector];
    case "component":
      return [expression.vector, expression.index];
    case "load":
    case "uniformLoad":
      return [expression.index];
    case "atomic":
      return [expression.index, expression.value];
    case "matrixLoad":
      return [expression.offset, expression.stride];
  }
}

/** Scalar `and` and `or` skip their second operand when the first decides, as `&&` and `||` do. */
export function isShortCircuit(expression: Expression): boolean {
  return expression.kind === "call" && expression.type === "bool" && ["and", "or"].includes(expression.fn);
}

export function swizzleIndices(letters: string): number[] {
  return [...letters].map((letter) => "xyzw".indexOf(letter));
}
