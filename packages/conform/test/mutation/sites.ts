// A site is named by its text, less all numbers. So a mutant spoils every unrolled copy of a line, in every shape
// that a kernel is built for, as a slip in the kernel's source would.

import type { Program } from "@plumbline/ir";
import type { Expression, Statement } from "@plumbline/ir/internal";
import type { Operator } from "./operators.js";

const SHOWN_DEPTH = 2;

function stem(name: string): string {
  return name.replace(/_?\d+$/, "");
}

function show(expression: Expression, depth = SHOWN_DEPTH): string {
  const shown = (...parts: readonly Expression[]): string =>
    depth > 0 ? parts.map((part) => show(part, depth - 1)).join(", ") : "…";
  switch (expression.kind) {
    case "literal":
      return "#";
    case "local":
      return stem(expression.name);
    case "id":
      return expression.id;
    case "call":
      return `${expression.fn}(${shown(...expression.args)})`;
    case "construct":
      return `${expression.type}(${shown(...expression.args.slice(0, 1))})`;
    case "swizzle":
    case "component":
      return show(expression.vector, depth);
    default:
      return `${stem(expression.buffer)}[]`;
  }
}

function headOf(statement: Statement): string {
  if ("name" in statement) return `${stem(statement.name)} =`;
  return "buffer" in statement ? `${stem(statement.buffer)}[] =` : statement.kind;
}

function lineOf(statement: Statement): string {
  if ("value" in statement) return `${headOf(statement)} ${show(statement.value)}`;
  if (statement.kind === "barrier") return `${statement.memory} barrier`;
  return "condition" in statement ? `${statement.kind} ${show(statement.condition)}` : statement.kind;
}

function isExpression(value: unknown): value is Expression {
  return typeof value === "object" && value !== null && "kind" in value && "type" in value;
}

/** The program with the operator applied wherever `wanted` takes the site. It is asked of every site. */
export function mutate(program: Program, operator: Operator, wanted: (site: string) => boolean): Program {
  /** Copies a node of the tree, with its expressions and blocks rewritten. */
  function rewritten<T extends object>(node: T, head: string): T {
    const entries = Object.entries(node).map(([field, value]) => {
      if (field === "body" || field === "otherwise") return [field, block(value, head)];
      if (field === "args") return [field, value.map((arg: Expression) => expression(arg, head))];
      if (field === "counter") return [field, value && rewritten(value, head)];
      return [field, isExpression(value) ? expression(value, head) : value];
    });
    return Object.fromEntries(entries);
  }

  function expression(original: Expression, head: string): Expression {
    const copy = rewritten(original, head);
    const changed = operator.expression?.(copy);
    return changed && wanted(`${head} … ${show(original)}`) ? changed : copy;
  }

  function block(statements: readonly Statement[], head: string): Statement[] {
    return statements.map((original, index) => {
      const copy = rewritten(original, headOf(original));
      const changed = operator.statement?.(copy, program);
      if (!changed) return copy;
      // Barriers all read alike, so they are told apart by what comes before.
      const place = original.kind === "barrier" ? ` after ${index > 0 ? lineOf(statements[index - 1]) : head}` : "";
      return wanted(lineOf(original) + place) ? changed : copy;
    });
  }

  return { ...program, body: block(program.body, "the start") };
}

export function sitesOf(program: Program, operator: Operator): Set<string> {
  const sites = new Set<string>();
  mutate(program, operator, (site) => {
    sites.add(site);
    return false;
  });
  return sites;
}
