import { isCollective } from "../builtins/index.js";
import { type Expression, operandsOf, type Statement } from "../program.js";

function expressionsOf(statement: Statement): readonly Expression[] {
  const fields = statement as { readonly [Key in "index" | "value" | "condition"]?: Expression };
  const counter = statement.kind === "loop" ? statement.counter : undefined;
  return [fields.index, fields.value, fields.condition, counter?.from, counter?.step].filter((each) => !!each);
}

function childrenOf(statement: Statement): readonly Statement[] {
  if (statement.kind === "if") return [...statement.body, ...statement.otherwise];
  return "body" in statement ? statement.body : [];
}

function isExchange(expression: Expression): boolean {
  if (expression.kind === "uniformLoad" || (expression.kind === "call" && isCollective(expression.fn))) return true;
  return operandsOf(expression).some(isExchange);
}

/** Whether invocations wait for each other anywhere within it. */
export function cooperates(statement: Statement): boolean {
  if (statement.kind === "barrier") return true;
  return expressionsOf(statement).some(isExchange) || childrenOf(statement).some(cooperates);
}

/** Whether an invocation can leave from within it, by `break` or `return`. */
export function canLeave(statement: Statement): boolean {
  return statement.kind === "break" || statement.kind === "return" || childrenOf(statement).some(canLeave);
}
