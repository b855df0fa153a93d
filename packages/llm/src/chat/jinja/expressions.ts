// Each function reads one form of expression, and gives the closure that evaluates it.
import { applyFilter, applyTest } from "./filters.js";
import { spend } from "./limits.js";
import { attributeOf, itemOf, lookUp, sliceOf } from "./members.js";
import { ARITHMETIC, add, COMPARISONS, type Operator, subtract } from "./operators.js";
import { escapeHtml } from "./print.js";
import type { Tokens } from "./tokens.js";
import { asDict, type Dict, isTruthy, itemsOf, type List, tuple, type Value } from "./values.js";

/** The variables of a template, of one turn of a loop, or of one call of a macro. */
export class Scope {
  constructor(
    readonly outer?: Scope,
    readonly variables = new Map<Value, Value>(),
  ) {}

  get(name: string): Value {
    return this.variables.has(name) ? this.variables.get(name) : this.outer?.get(name);
  }
}

export type Expression = (scope: Scope) => Value;
type Arguments = (scope: Scope) => [positional: Value[], named: Map<Value, Value>];

const CONSTANTS = { true: true, True: true, false: false, False: false, none: null, None: null };

/** Expressions that end in `|safe` or `|escape`. Jinja escapes HTML in any plain text that is added to one. */
const markup = new WeakSet<Expression>();

export function expression(tokens: Tokens): Expression {
  let result = disjunction(tokens);
  while (tokens.skips("if")) {
    const [chosen, condition] = [result, disjunction(tokens)];
    const otherwise = tokens.skips("else") ? expression(tokens) : undefined;
    result = (scope) => (isTruthy(condition(scope)) ? chosen(scope) : otherwise?.(scope));
  }
  return result;
}

/** One expression, or a tuple of several with no brackets of its own. */
export function expressions(tokens: Tokens, read = expression): Expression {
  const items = [read(tokens)];
  if (!tokens.sees(",")) return items[0];
  while (tokens.skips(",") && ![")", "}}", "%}"].some((end) => tokens.sees(end))) items.push(read(tokens));
  return (scope) => tuple(...items.map((item) => item(scope)));
}

export function disjunction(tokens: Tokens): Expression {
  return shortCircuit(tokens, "or", () => shortCircuit(tokens, "and", () => negation(tokens)));
}

function shortCircuit(tokens: Tokens, word: "and" | "or", read: () => Expression): Expression {
  const left = read();
  if (!tokens.skips(word)) return left;
  const right = shortCircuit(tokens, word, read);
  return (scope) => {
    const value = left(scope);
    return isTruthy(value) === (word === "or") ? value : right(scope);
  };
}

function negation(tokens: Tokens): Expression {
  if (!tokens.skips("not")) return comparison(tokens);
  const operand = negation(tokens);
  return (scope) => !isTruthy(operand(scope));
}

function operatorOf(tokens: Tokens, operators: Readonly<Record<string, Operator>>): Operator | undefined {
  const sign = tokens.sees("not in") ? "not in" : tokens.peek().text;
  return lookUp(operators, sign) && tokens.skips(sign) ? operators[sign] : undefined;
}

/** As in Python, `a < b < c` is `a < b and b < c`. */
function comparison(tokens: Tokens): Expression {
  const first = arithmetic(tokens, 0);
  const links: [Operator, Expression][] = [];
  for (let holds = operatorOf(tokens, COMPARISONS); holds; holds = operatorOf(tokens, COMPARISONS)) {
    links.push([holds, arithmetic(tokens, 0)]);
  }
  if (links.length === 0) return first;
  return (scope) => {
    let right = first(scope);
    return links.every(([holds, operand]) => {
      const left = right;
      right = operand(scope);
      return holds(left, right);
    });
  };
}

function arithmetic(tokens: Tokens, level: number): Expression {
  if (level === ARITHMETIC.length) return filtered(tokens, signed(tokens));
  let result = arithmetic(tokens, level + 1);
  for (;;) {
    const operator = operatorOf(tokens, ARITHMETIC[level]);
    if (!operator) return result;
    const operands = [result, arithmetic(tokens, level + 1)];
    const escapes = operator === add && operands.some((operand) => markup.has(operand));
    const [left, right] = operands.map((each) =>
      escapes && !markup.has(each) ? (scope: Scope) => escapeHtml(each(scope)) : each,
    );
    result = (scope) => operator(left(scope), right(scope));
    if (escapes) markup.add(result);
  }
}

function signed(tokens: Tokens): Expression {
  const operator = operatorOf(tokens, { "+": add, "-": subtract });
  if (!operator) return postfixed(tokens);
  const operand = signed(tokens);
  return (scope) => operator(0n, operand(scope));
}

const NO_ARGUMENTS: Arguments = () => [[], new Map()];

/** A filter's name and arguments, as a function of what it is applied to. */
export function filter(tokens: Tokens): (value: Value, scope: Scope) => Value {
  const name = tokens.name();
  const given = tokens.sees("(") ? argumentList(tokens) : NO_ARGUMENTS;
  return (value, scope) => {
    const [positional, named] = given(scope);
    return applyFilter(name, [value, ...positional], named);
  };
}

function filtered(tokens: Tokens, operand: Expression): Expression {
  if (tokens.skips("is")) return filtered(tokens, tested(tokens, operand));
  if (!tokens.skips("|")) return operand;
  const isMarkup = ["safe", "escape", "e"].some((name) => tokens.sees(name));
  const apply = filter(tokens);
  const result: Expression = (scope) => apply(operand(scope), scope);
  if (isMarkup) markup.add(result);
  return filtered(tokens, result);
}

function tested(tokens: Tokens, operand: Expression): Expression {
  const [isNegated, name] = [tokens.skips("not"), tokens.name()];
  const startsValue = tokens.peek().kind !== "symbol" || tokens.sees("[") || tokens.sees("{");
  const bare = startsValue && !["else", "or", "and", "if"].some((word) => tokens.sees(word)) && postfixed(tokens);
  const given = !bare && tokens.sees("(") ? argumentList(tokens) : NO_ARGUMENTS;
  return (scope) => {
    const [positional, named] = given(scope);
    return isNegated !== applyTest(name, [operand(scope), ...(bare ? [bare(scope)] : positional)], named);
  };
}

/** Reads items with commas between them, and the bracket that closes them. */
export function listed<Item>(tokens: Tokens, close: string, read: () => Item): Item[] {
  const items: Item[] = [];
  while (!tokens.skips(close)) {
    items.push(read());
    if (!tokens.sees(close)) tokens.expect(",");
  }
  return items;
}

export function argumentList(tokens: Tokens): Arguments {
  tokens.expect("(");
  const items = listed(tokens, ")", () => {
    const isNamed = tokens.sees(`${tokens.peek().text} =`);
    const name = isNamed || tokens.sees("*") || tokens.sees("**") ? tokens.take().text : undefined;
    if (isNamed) tokens.take();
    return { name, value: expression(tokens) };
  });
  return (scope) => {
    const [positional, named] = NO_ARGUMENTS(scope);
    for (const { name, value } of items) {
      if (name === undefined) positional.push(value(scope));
      else if (name === "*") positional.push(...itemsOf(value(scope)));
      else if (name !== "**") named.set(name, value(scope));
      else for (const [key, each] of asDict(value(scope))) named.set(key, each);
    }
    return [positional, named];
  };
}

export function call(callee: Value, source: string, positional: List, named: Dict): Value {
  spend();
  if (typeof callee === "function") return callee(positional, named);
  throw new Error(`${source} is ${callee === undefined ? "undefined" : "not a function"}`);
}

/** A primary, and the attributes, items and calls that follow it. */
function postfixed(tokens: Tokens): Expression {
  const first = tokens.peek();
  let result = primary(tokens);
  while ([".", "[", "("].some((symbol) => tokens.sees(symbol))) {
    const [inner, source] = [result, tokens.since(first)];
    const object: Expression = (scope) => {
      const value = inner(scope);
      if (value === undefined) throw new Error(`${source} is undefined`);
      return value;
    };
    if (tokens.skips(".")) {
      const name = tokens.peek().kind === "number" ? BigInt(tokens.take().text) : tokens.name();
      result = (scope) => attributeOf(object(scope), name);
    } else if (tokens.skips("[")) result = subscript(tokens, object);
    else {
      const given = argumentList(tokens);
      result = (scope) => call(inner(scope), source, ...given(scope));
    }
  }
  return result;
}

function subscript(tokens: Tokens, object: Expression): Expression {
  const bounds: (Expression | undefined)[] = [];
  do bounds.push(tokens.sees(":") || (bounds.length > 0 && tokens.sees("]")) ? undefined : expression(tokens));
  while (bounds.length < 3 && tokens.skips(":"));
  tokens.expect("]");
  const [start, stop, step] = [0, 1, 2].map((index): Expression => bounds[index] ?? (() => null));
  if (bounds.length === 1) return (scope) => itemOf(object(scope), start(scope));
  return (scope) => sliceOf(object(scope), start(scope), stop(scope), step(scope));
}

function constant(value: Value): Expression {
  return () => {
    spend();
    return value;
  };
}

function primary(tokens: Tokens): Expression {
  const { kind, text } = tokens.peek();
  if (kind === "name") {
    tokens.take();
    if (lookUp(CONSTANTS, text) !== undefined) return constant(lookUp(CONSTANTS, text));
    return (scope) => {
      spend();
      return scope.get(text);
    };
  }
  if (kind === "number") {
    const digits = tokens.take().text.replaceAll("_", "");
    return constant(/^\d+$/.test(digits) ? BigInt(digits) : Number(digits));
  }
  if (kind === "string") {
    let whole = "";
    while (tokens.peek().kind === "string") whole += tokens.take().text;
    return constant(whole);
  }
  if (tokens.skips("( )")) return constant(tuple());
  if (tokens.skips("(")) {
    const inner = expressions(tokens);
    tokens.expect(")");
    return inner;
  }
  if (tokens.skips("[")) {
    const items = listed(tokens, "]", () => expression(tokens));
    return (scope) => {
      spend();
      return items.map((item) => item(scope));
    };
  }
  if (!tokens.skips("{")) tokens.fail("a value");
  const pairs = listed(tokens, "}", () => {
    const key = expression(tokens);
    tokens.expect(":");
    return [key, expression(tokens)];
  });
  return (scope) => {
    spend();
    return new Map(pairs.map(([key, value]) => [key(scope), value(scope)]));
  };
}
