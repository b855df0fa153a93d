import {
  type Expr,
  interpret,
  PROGRAM_LIMITS,
  type ProgramBuilder,
  ProgramError,
  parseProgram,
  printWgsl,
  validateProgram,
  wgsl,
} from "@plumbline/ir";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { barrierCases, codeOf, kernel, sumRows } from "./examples.js";

const { f32, matrixType, u32 } = wgsl;

const one = { kind: "literal", type: "u32", value: 1 };
const half = { kind: "literal", type: "f32", value: 0.5 };
const letX = { kind: "let", name: "x", value: one };
const data = { name: "data", element: "u32", access: "read_write", binding: 0 };
const tile = { name: "tile", element: "u32", access: "workgroup", length: 4 };
const empty = kernel(1, () => {});

const withBuffers = (...buffers: object[]): object => ({ ...empty, buffers });
const withBody = (...body: object[]): object => ({ ...empty, buffers: [data], body });
const withValue = (value: object): object => withBody({ ...letX, value });
const built = (build: (k: ProgramBuilder) => void): object => kernel(1, build);

function chain(depth: number, grow: (value: Expr<"u32">) => Expr<"u32">): object {
  return built((k) => k.let("x", Array.from({ length: depth }).reduce(grow, k.localIndex)));
}

const REFUSALS: Record<string, Record<string, unknown>> = {
  "duplicate-name": {
    "two buffers": withBuffers(data, { ...data, binding: 1 }),
    "two locals": withBody(letX, letX),
    "a shadowed local": withBody(letX, { kind: "block", body: [letX] }),
  },
  "duplicate-binding": { "two buffers": withBuffers(data, { ...data, name: "other" }) },
  "undeclared-name": {
    "a buffer": withValue({ kind: "load", type: "u32", buffer: "other", index: one }),
    "a local in its own value": withValue({ kind: "local", type: "u32", name: "x" }),
    "an assignment's target": withBody({ ...letX, kind: "assign" }),
    "a local past its block": built((k) => {
      let escaped = u32(0);
      k.for("i", { below: 2 }, (i) => {
        escaped = i;
      });
      k.let("x", escaped);
    }),
  },
  "type-mismatch": {
    "mixed operands": withValue({ kind: "call", type: "f32", fn: "add", args: [half, one] }),
    "too few operands": withValue({ kind: "call", type: "u32", fn: "select", args: [] }),
    "a false result type": withValue({ kind: "call", type: "f32", fn: "add", args: [one, one] }),
    "a literal out of range": withValue({ ...one, value: -1 }),
    "a stored value": withBody({ kind: "store", buffer: "data", index: one, value: half }),
    "an index": withBody({ kind: "store", buffer: "data", index: half, value: one }),
    "an assigned value": withBody({ ...letX, kind: "var" }, { kind: "assign", name: "x", value: half }),
    "a condition": withBody({ kind: "if", condition: one, body: [], otherwise: [] }),
    "an atomic on plain memory": built((k) => k.buffer("data", "u32", "read_write").atomicAdd(0, 1 as never)),
    "uniformLoad from storage": built((k) => k.let("x", k.uniformLoad(k.buffer("data", "u32", "read"), 0))),
    "a uniform buffer of scalars": withBuffers({ ...data, access: "uniform", length: 4 }),
    "a matrix past its buffer": built((k) => {
      k.let("m", k.workgroup("tile", "f32", 64).loadMatrix(matrixType("left", "f32", 8, 8), { offset: 1, stride: 8 }));
    }),
  },
  "read-only": {
    "a store to a read buffer": built((k) => k.buffer("data", "u32", "read").store(0, 1)),
    "a store to a uniform buffer": built((k) => k.buffer("data", "vec4u", "uniform", 1).store(0, 1)),
    "atomics in a read buffer": built((k) => k.buffer("data", "atomic<u32>", "read")),
    "an assignment to a let": withBody(letX, { ...letX, kind: "assign" }),
  },
  "limit-exceeded": {
    "deep expressions": chain(PROGRAM_LIMITS.expressionDepth, (value) => value.not()),
    "an expression that doubles 60 times": chain(60, (value) => value.add(value)),
    "deep blocks": built((k) => {
      const nest = (depth: number): void => k.block(() => depth > 0 && nest(depth - 1));
      nest(PROGRAM_LIMITS.blockDepth);
    }),
    "a large workgroup": { ...empty, workgroupSize: [32, 32, 2] },
    "too many workgroups": { ...empty, workgroups: [65536, 1, 1] },
    "too much workgroup memory": withBuffers(tile, { ...tile, name: "more", length: 16381 }),
  },
  "malformed-program": {
    null: null,
    "another version": { ...empty, version: 2 },
    "an unknown field": { ...empty, extra: 1 },
    "an unknown statement": withBody({ kind: "constructor" }),
    "an unknown builtin": withValue({ kind: "call", type: "u32", fn: "toString", args: [one] }),
    "an unknown type": withValue({ kind: "construct", type: "u32(); bad", args: [] }),
    "an empty workgroup": { ...empty, workgroupSize: [0, 1, 1] },
    "a binding for workgroup memory": withBuffers({ ...tile, binding: 0 }),
    "workgroup memory with no length": withBuffers({ ...tile, length: undefined }),
    "a break outside a loop": withBody({ kind: "break" }),
  },
};

describe.each(Object.entries(REFUSALS))("refused as %s", (code, cases) => {
  test.each(Object.keys(cases))("%s", (name) => expect(codeOf(() => validateProgram(cases[name]))).toBe(code));
});

test.each(Object.keys(barrierCases))("a barrier %s", (name) => {
  const { program, uniform } = barrierCases[name];
  expect(codeOf(() => validateProgram(program))).toBe(uniform ? "accepted" : "divergent-barrier");
});

describe("JSON", () => {
  const text = JSON.stringify(sumRows);

  test("round-trips, with or without a byte order mark", () => {
    const negativeZero = kernel(1, (k) => k.let("x", f32(-0)));
    for (const program of [sumRows, negativeZero]) expect(parseProgram(JSON.stringify(program))).toStrictEqual(program);
    expect(parseProgram(`\uFEFF${text}\r\n`)).toStrictEqual(sumRows);
  });

  test("a fault is named with its place", () => {
    expect(() => parseProgram(text.slice(0, -1))).toThrow(/not JSON.*Fix: /);
    expect(() => parseProgram(text.replace('"value":1024', '"value":"1024"'))).toThrow(
      'program.body[3].condition.args[1].value is "1024"; expected a finite number.',
    );
  });

  test("nesting far past the limit is refused without exhausting the stack", () => {
    const body = `${'[{"kind":"block","body":'.repeat(50_000)}[]${"}]".repeat(50_000)}`;
    expect(codeOf(() => parseProgram(JSON.stringify(empty).replace('"body":[]', `"body":${body}`)))).toBe(
      "limit-exceeded",
    );
  });

  test("with any one value swapped for another, a program either runs and prints or gets a typed error", () => {
    const values: unknown[] = [];
    JSON.parse(text, (_key, value) => values.push(value) && value);
    const swap = fc.property(
      fc.noBias(fc.nat(values.length - 2)),
      fc.constantFrom(null, -1, ...values),
      (place, other) => {
        let seen = 0;
        const changed = JSON.stringify(JSON.parse(text, (_key, value) => (seen++ === place ? other : value)));
        try {
          const program = parseProgram(changed);
          expect(printWgsl(program)).not.toContain("undefined");
          interpret(program, [new Float32Array(4096)], { maxSteps: 200 });
        } catch (error) {
          expect(error).toBeInstanceOf(ProgramError);
        }
      },
    );
    fc.assert(swap, { numRuns: 1000 });
  });
});
