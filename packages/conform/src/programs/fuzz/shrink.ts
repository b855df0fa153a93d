// Smaller variants of a case, boldest first. Some are invalid or racy; whoever runs them passes over those.

import { type Program, wgsl } from "@plumbline/ir";
import { type Expression, elementBytes, type Statement, scalarOf, type Triple } from "@plumbline/ir/internal";
import { boundBuffers } from "../sizes.js";
import type { ProgramCase } from "./case.js";

const ONE: Triple = [1, 1, 1];

function isExpression(part: unknown): part is Expression {
  return typeof part === "object" && part !== null && "type" in part;
}

function operandsOf(node: Expression): Expression[] {
  return Object.values(node).flat().filter(isExpression);
}

function* descendants(node: Expression): Generator<Expression> {
  for (const operand of operandsOf(node)) {
    yield operand;
    yield* descendants(operand);
  }
}

function isConstant(node: Expression): boolean {
  return node.kind === "literal" || (node.kind === "construct" && node.args.length < 2 && node.args.every(isConstant));
}

function* smallerExpressions(node: Expression): Generator<Expression> {
  if (isConstant(node) || !scalarOf(node.type)) return;
  for (const value of [0, 1]) yield wgsl[node.type as "u32"](value).node;
  for (const part of descendants(node)) if (part.type === node.type) yield part;
  yield* withSmallerOperand(node);
}

function* withSmallerOperand<Node extends Expression | Statement>(node: Node): Generator<Node> {
  for (const [key, part] of Object.entries(node)) {
    if (isExpression(part)) for (const smaller of smallerExpressions(part)) yield { ...node, [key]: smaller };
  }
  if (!("args" in node)) return;
  for (const [index, arg] of node.args.entries()) {
    for (const smaller of smallerExpressions(arg)) yield { ...node, args: node.args.with(index, smaller) };
  }
}

type Edit = (statement: Statement) => Iterable<readonly Statement[]>;

/** The block with one statement, at any depth, replaced. Later statements go first, since they use the earlier. */
function* edited(block: readonly Statement[], edit: Edit): Generator<readonly Statement[]> {
  for (const [index, statement] of [...block.entries()].reverse()) {
    for (const replacement of edit(statement)) yield block.toSpliced(index, 1, ...replacement);
    if (!("body" in statement)) continue;
    for (const body of edited(statement.body, edit)) yield block.with(index, { ...statement, body });
    if (statement.kind !== "if") continue;
    for (const otherwise of edited(statement.otherwise, edit)) yield block.with(index, { ...statement, otherwise });
  }
}

function* smallerBodies({ body, buffers }: Program): Generator<readonly Statement[]> {
  // Atomics never count as racing, so the interpreter would not object to the loss of a barrier that orders them.
  const needsBarriers = buffers.some(({ access, element }) => access === "workgroup" && element.startsWith("atomic"));
  yield* edited(body, function* (statement) {
    if (statement.kind !== "barrier" || !needsBarriers) yield [];
    if ("body" in statement) yield statement.body;
    if (statement.kind === "if") yield statement.otherwise;
  });
  yield* edited(body, function* (statement) {
    // A loop's own condition stays, so that it still ends.
    if (statement.kind !== "loop") for (const smaller of withSmallerOperand(statement)) yield [smaller];
  });
}

function withoutUnusedBuffers({ program, inputs }: ProgramCase): ProgramCase {
  const text = JSON.stringify(program.body);
  const isUsed = ({ name }: { name: string }): boolean => text.includes(`"buffer":"${name}"`);
  return {
    program: { ...program, buffers: program.buffers.filter(isUsed) },
    inputs: boundBuffers(program).flatMap((buffer, index) => (isUsed(buffer) ? inputs[index] : [])),
  };
}

/** Each input's first half, and its second. */
function* halvedInputs({ program, inputs }: ProgramCase): Generator<readonly Uint8Array[]> {
  for (const [index, { element }] of boundBuffers(program).entries()) {
    const size = elementBytes(element);
    const half = size * Math.ceil(inputs[index].length / size / 2);
    if (half === inputs[index].length) continue;
    yield inputs.with(index, inputs[index].slice(0, half));
    yield inputs.with(index, inputs[index].slice(-half));
  }
}

export function* smallerCases(current: ProgramCase): Generator<ProgramCase> {
  const { program, inputs } = current;
  for (const key of ["workgroups", "workgroupSize"] as const) {
    if (program[key].every((size) => size === 1)) continue;
    const halved = program[key].map((size) => Math.ceil(size / 2)) as unknown as Triple;
    for (const sizes of [ONE, halved]) yield { program: { ...program, [key]: sizes }, inputs };
  }
  for (const body of smallerBodies(program)) yield withoutUnusedBuffers({ program: { ...program, body }, inputs });
  for (const halved of halvedInputs(current)) yield { program, inputs: halved };
}
