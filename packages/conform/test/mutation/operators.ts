import type { Program } from "@plumbline/ir";
import type { Expression, Statement, ValueType } from "@plumbline/ir/internal";

type Call = Extract<Expression, { kind: "call" }>;

/** A way to spoil a statement or an expression; undefined where it does not apply. */
export interface Operator {
  statement?(statement: Statement, program: Program): Statement | undefined;
  expression?(expression: Expression): Expression | undefined;
}

const NOTHING: Statement = { kind: "block", body: [] };
const NEIGHBOURS: Partial<Record<Call["fn"], Call["fn"]>> = { lt: "le", le: "lt", gt: "ge", ge: "gt" };
const ORDERED: readonly Call["fn"][] = ["sub", "div", "mod", "shl", "shr", "lt", "le", "gt", "ge", "select"];
const HALF: Partial<Record<ValueType, ValueType>> = { f32: "f16", vec2f: "vec2h", vec4f: "vec4h" };

function call(fn: Call["fn"], type: ValueType, ...args: Expression[]): Expression {
  return { kind: "call", fn, type, args };
}

function plusOne(index: Expression): Expression {
  return call("add", index.type, index, { kind: "literal", type: index.type as "u32", value: 1 });
}

function firstOf(id: "workgroupId" | "workgroupCount"): Expression {
  return { kind: "swizzle", type: "u32", letters: "x", vector: { kind: "id", type: "vec3u", id } };
}

function isOutputStore(statement: Statement, { buffers }: Program): boolean {
  if (statement.kind !== "store") return false;
  const buffer = buffers.find(({ name }) => name === statement.buffer);
  return buffer?.access === "read_write" && !buffer.element.startsWith("atomic");
}

/** The statement with another value, if it assigns or stores one that is not a constant. */
function withValue(statement: Statement, change: (value: Expression) => Expression | undefined): Statement | undefined {
  if (statement.kind !== "assign" && statement.kind !== "store") return undefined;
  const value = statement.value.kind === "literal" ? undefined : change(statement.value);
  return value && { ...statement, value };
}

export const OPERATORS = {
  "off by one": {
    statement: (each) => (each.kind === "store" ? { ...each, index: plusOne(each.index) } : undefined),
    expression(each) {
      if (each.kind === "load") return { ...each, index: plusOne(each.index) };
      const fn = each.kind === "call" && each.args[0].type === "u32" ? NEIGHBOURS[each.fn] : undefined;
      return fn && { ...(each as Call), fn };
    },
  },
  "dropped barrier": { statement: (each) => (each.kind === "barrier" ? NOTHING : undefined) },
  "swapped operands": {
    expression(each) {
      if (each.kind !== "call" || !ORDERED.includes(each.fn)) return undefined;
      const [first, second, ...rest] = each.args;
      return first.type === second.type ? { ...each, args: [second, first, ...rest] } : undefined;
    },
  },
  "lower precision": {
    statement: (each) =>
      withValue(each, (value) => {
        const half = HALF[value.type];
        return half && call("convert", value.type, call("convert", half, value));
      }),
  },
  "padded output": {
    // The test that keeps a store inside the output is lost.
    statement(each, program) {
      if (each.kind !== "if" || each.otherwise.length > 0) return undefined;
      return each.body.some((inner) => isOutputStore(inner, program)) ? { kind: "block", body: each.body } : undefined;
    },
  },
  "cut output": {
    // The last workgroup stores nothing.
    statement(each, program) {
      const condition = call("lt", "bool", plusOne(firstOf("workgroupId")), firstOf("workgroupCount"));
      return isOutputStore(each, program) ? { kind: "if", condition, body: [each], otherwise: [] } : undefined;
    },
  },
  "hard-coded zero": { statement: (each) => withValue(each, ({ type }) => ({ kind: "construct", type, args: [] })) },
} satisfies Record<string, Operator>;

export type OperatorName = keyof typeof OPERATORS;
