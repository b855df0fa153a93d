import { BUILTINS } from "../builtins/index.js";
import { expectWithin } from "../limits.js";
import {
  ATOMICS,
  type Expression,
  IDS,
  PROGRAM_VERSION,
  type Program,
  ProgramError,
  type Statement,
} from "../program.js";
import { isAtomic, isScalarOrVector, matrixShape, scalarOf, widthOf } from "../types.js";

/** Where a check is within the program, and how much it has seen. */
interface Cursor {
  readonly path: (string | number)[];
  nodes: number;
  blockDepth: number;
  expressionDepth: number;
}

type Check = (value: unknown, cursor: Cursor) => void;
type Fields = Record<string, Check>;
/** A check for each field of each kind, so that a new kind or field does not compile without one. */
type Kinds<Union extends { kind: string }> = {
  [Node in Union as Node["kind"]]: Record<Exclude<keyof Node, "kind">, Check>;
};

export function malformed(problem: string, cause?: unknown): ProgramError {
  const fix = "build the program with defineProgram, and save it with JSON.stringify.";
  return new ProgramError("malformed-program", problem, fix, { cause });
}

function describe(value: unknown): string {
  if (value === undefined) return "missing";
  if (typeof value === "string") return JSON.stringify(value.slice(0, 60));
  if (Array.isArray(value)) return `a list of ${value.length}`;
  return typeof value === "object" && value !== null ? "an object" : String(value);
}

function unexpected(value: unknown, expected: string, { path }: Cursor): ProgramError {
  const place = path.map((key) => (typeof key === "number" ? `[${key}]` : `.${key}`)).join("");
  return malformed(`program${place} is ${describe(value)}; expected ${expected}.`);
}

function is(expected: string, holds: (value: unknown) => boolean): Check {
  return (value, cursor) => {
    if (!holds(value)) throw unexpected(value, expected, cursor);
  };
}

function text(expected: string, holds: (value: string) => boolean): Check {
  return is(expected, (value) => typeof value === "string" && holds(value));
}

function oneOf(allowed: readonly unknown[]): Check {
  const members = new Set(allowed);
  return is(allowed.length === 1 ? `${allowed[0]}` : `one of ${allowed.join(", ")}`, (value) => members.has(value));
}

function integer(least: number): Check {
  return is(`a whole number from ${least}`, (value) => Number.isSafeInteger(value) && (value as number) >= least);
}

function optional(check: Check): Check {
  return (value, cursor) => {
    if (value !== undefined) check(value, cursor);
  };
}

function enter(key: string | number, value: unknown, check: Check, cursor: Cursor): void {
  cursor.path.push(key);
  check(value, cursor);
  cursor.path.pop();
}

function listOf(check: Check, length?: number): Check {
  return (value, cursor) => {
    if (!Array.isArray(value) || (length !== undefined && value.length !== length)) {
      throw unexpected(value, length ? `a list of ${length}` : "a list", cursor);
    }
    for (let i = 0; i < value.length; i++) enter(i, value[i], check, cursor);
  };
}

function asObject(value: unknown, cursor: Cursor): Record<string, unknown> {
  if (typeof value !== "object" || !value || Array.isArray(value)) throw unexpected(value, "an object", cursor);
  return value as Record<string, unknown>;
}

function record(fields: Fields): Check {
  const keys = Object.keys(fields);
  const knownKey = text(`a key among ${keys.join(", ")}`, (key) => Object.hasOwn(fields, key));
  return (value, cursor) => {
    const object = asObject(value, cursor);
    for (const key of keys) enter(key, object[key], fields[key], cursor);
    for (const key in object) knownKey(key, cursor);
  };
}

function union(kinds: Record<string, Fields>): Check {
  const kind = oneOf(Object.keys(kinds));
  const records = Object.fromEntries(Object.entries(kinds).map(([name, rest]) => [name, record({ kind, ...rest })]));
  return (value, cursor) => {
    const object = asObject(value, cursor);
    expectWithin("nodes", ++cursor.nodes);
    enter("kind", object.kind, kind, cursor);
    records[object.kind as string](object, cursor);
  };
}

/** `check` is a thunk because statements and expressions contain themselves. */
function nested(depth: "blockDepth" | "expressionDepth", check: () => Check): Check {
  return (value, cursor) => {
    expectWithin(depth, ++cursor[depth]);
    check()(value, cursor);
    cursor[depth]--;
  };
}

const name: Check = (value, cursor) => {
  if (typeof value !== "string" || !value) throw unexpected(value, "a name", cursor);
  expectWithin("nameLength", value.length);
};
const plainType = text("a scalar or vector type", isScalarOrVector);
const scalarType = text("a scalar type", (type) => isScalarOrVector(type) && widthOf(type) === 1);
const matrixType = text("a subgroup matrix type with sides of 8, 16, 32 or 64", (type) => !!matrixShape(type));
const anyType = text("a type", (type) => isScalarOrVector(type) || !!matrixShape(type));
const elementType = text(
  "a numeric scalar, vector or atomic type",
  (type) => isAtomic(type) || (isScalarOrVector(type) && scalarOf(type) !== "bool"),
);

const expression = nested("expressionDepth", () => anyExpression);
const block = nested("blockDepth", () => statements);
const element = { buffer: name, index: expression };
const matrix = { buffer: name, offset: expression, stride: expression, columnMajor: oneOf([false, true]) };

const anyExpression: Check = union({
  literal: { type: scalarType, value: is("a finite number", Number.isFinite) },
  local: { type: anyType, name },
  id: { type: plainType, id: oneOf(Object.keys(IDS)) },
  construct: { type: anyType, args: listOf(expression) },
  swizzle: { type: plainType, vector: expression, letters: name },
  component: { type: scalarType, vector: expression, index: expression },
  call: { type: anyType, fn: oneOf(Object.keys(BUILTINS)), args: listOf(expression) },
  load: { type: plainType, ...element },
  uniformLoad: { type: plainType, ...element },
  atomic: { type: plainType, fn: oneOf(Object.keys(ATOMICS)), ...element, value: expression },
  matrixLoad: { type: matrixType, ...matrix },
} satisfies Kinds<Expression>);

const statements: Check = listOf(
  union({
    let: { name, value: expression },
    var: { name, value: expression },
    assign: { name, value: expression },
    store: { ...element, value: expression },
    matrixStore: { ...matrix, value: expression },
    if: { condition: expression, body: block, otherwise: block },
    loop: {
      counter: optional(record({ name, from: expression, step: expression })),
      condition: expression,
      body: block,
    },
    block: { body: block },
    barrier: { memory: oneOf(["workgroup", "storage"]) },
    break: {},
    return: {},
  } satisfies Kinds<Statement>),
);

const program = record({
  version: oneOf([PROGRAM_VERSION]),
  name,
  buffers: listOf(
    record({
      name,
      element: elementType,
      access: oneOf(["read", "read_write", "uniform", "workgroup"]),
      binding: optional(integer(0)),
      length: optional(integer(1)),
    }),
  ),
  workgroupSize: listOf(integer(1), 3),
  workgroups: listOf(integer(0), 3),
  body: statements,
} satisfies Record<keyof Program, Check>);

/** Checks that untrusted data has the form of a program, and is small enough to recurse over. */
export function checkShape(value: unknown): asserts value is Program {
  program(value, { path: [], nodes: 0, blockDepth: 0, expressionDepth: 0 });
}
