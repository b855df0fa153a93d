// Each function reads one kind of tag, from after its name, and gives the closure that runs it.
import {
  argumentList,
  call,
  disjunction,
  type Expression,
  expression,
  expressions,
  filter,
  listed,
  Scope,
} from "./expressions.js";
import { GLOBALS } from "./globals.js";
import { checkLength, spend } from "./limits.js";
import { lookUp } from "./members.js";
import { str } from "./print.js";
import { Tokens } from "./tokens.js";
import {
  Attributes,
  type Callable,
  type Dict,
  isTruthy,
  itemsOf,
  type List,
  mistyped,
  tuple,
  type Value,
} from "./values.js";

interface Output {
  text: string;
}

/** It gives `break` or `continue` to the loop around it. */
type Statement = (scope: Scope, output: Output) => "break" | "continue" | undefined;
type Assign = (scope: Scope, value: Value) => undefined;

/** Compiles a Jinja template, with the settings that transformers has for chat templates. */
export function compile(source: string): (variables: Dict) => string {
  const tokens = new Tokens(source);
  const body = block(tokens);
  return (variables) => captured(body, new Scope(undefined, new Map([...Object.entries(GLOBALS), ...variables])));
}

function captured(body: Statement, scope: Scope): string {
  const output = { text: "" };
  body(scope, output);
  return output.text;
}

function printing(value: Expression): Statement {
  return (scope, output) => {
    output.text += str(value(scope));
    checkLength(output.text.length);
    return undefined;
  };
}

/** Statements up to a tag with one of these names, which is left unread; with none, up to the end. */
function block(tokens: Tokens, ...ends: string[]): Statement {
  const statements: Statement[] = [];
  while (!ends.some((end) => tokens.sees(`{% ${end}`))) {
    const { kind, text } = tokens.peek();
    if (kind === "end" && ends.length === 0) break;
    if (kind === "end") tokens.fail(`{% ${ends.at(-1)} %}`);
    tokens.take();
    if (kind === "data") statements.push(printing(() => text));
    else if (text === "{{") {
      statements.push(printing(expressions(tokens)));
      tokens.expect("}}");
    } else {
      const read = lookUp(TAGS, tokens.peek().text) ?? tokens.fail("a known tag");
      tokens.take();
      statements.push(read(tokens));
      tokens.expect("%}");
    }
  }
  return (scope, output) => {
    spend(statements.length);
    for (const statement of statements) {
      const jump = statement(scope, output);
      if (jump) return jump;
    }
    return undefined;
  };
}

/** Closes the tag that is open, and reads what it encloses. */
function enclosed(tokens: Tokens, ...ends: string[]): Statement {
  tokens.skips(":");
  tokens.expect("%}");
  return block(tokens, ...ends);
}

function enclosedThrough(tokens: Tokens, end: string): Statement {
  const body = enclosed(tokens, end);
  tokens.expect(`{% ${end}`);
  return body;
}

function conditional(tokens: Tokens): Statement {
  const condition = expressions(tokens);
  const body = enclosed(tokens, "elif", "else", "endif");
  const otherwise = tokens.skips("{% elif") ? conditional(tokens) : elseBranch(tokens, "endif");
  return (scope, output) => (isTruthy(condition(scope)) ? body : otherwise)?.(scope, output);
}

function elseBranch(tokens: Tokens, end: string): Statement | undefined {
  if (tokens.skips("{% else")) return enclosedThrough(tokens, end);
  tokens.expect(`{% ${end}`);
  return undefined;
}

/** A name, a namespace's field, or several to unpack into. */
function target(tokens: Tokens): Assign {
  const parts = [singleTarget(tokens)];
  while (tokens.skips(",")) parts.push(singleTarget(tokens));
  if (parts.length === 1) return parts[0];
  return (scope, value) => {
    const items = itemsOf(value);
    if (items.length !== parts.length)
      throw new Error(`${items.length} values cannot be unpacked into ${parts.length}`);
    for (const [index, assign] of parts.entries()) assign(scope, items[index]);
  };
}

function singleTarget(tokens: Tokens): Assign {
  if (tokens.skips("(")) {
    const inner = target(tokens);
    tokens.expect(")");
    return inner;
  }
  const name = tokens.name();
  if (!tokens.skips(".")) return (scope, value) => void scope.variables.set(name, value);
  const field = tokens.name();
  return (scope, value) => {
    const namespace = scope.get(name);
    if (!(namespace instanceof Attributes) || !namespace.fields.set) mistyped(`${name} to be a namespace`, namespace);
    namespace.fields.set(field, value);
  };
}

const LOOP_FIELDS: Readonly<Record<string, (items: List, index: number) => Value>> = {
  index0: (_items, index) => BigInt(index),
  index: (_items, index) => BigInt(index + 1),
  revindex0: (items, index) => BigInt(items.length - index - 1),
  revindex: (items, index) => BigInt(items.length - index),
  length: (items) => BigInt(items.length),
  first: (_items, index) => index === 0,
  last: (items, index) => index === items.length - 1,
  previtem: (items, index) => items[index - 1],
  nextitem: (items, index) => items[index + 1],
  cycle: (_items, index) => (values) => values[index % values.length],
};

function loop(tokens: Tokens): Statement {
  const assign = target(tokens);
  tokens.expect("in");
  const iterable = expressions(tokens, disjunction);
  const condition = tokens.skips("if") ? expression(tokens) : undefined;
  const body = enclosed(tokens, "else", "endfor");
  const otherwise = elseBranch(tokens, "endfor");
  return (scope, output) => {
    const scopeOf = (item: Value): Scope => {
      const inner = new Scope(scope);
      assign(inner, item);
      return inner;
    };
    const all = itemsOf(iterable(scope));
    const items = condition ? all.filter((item) => isTruthy(condition(scopeOf(item)))) : all;
    for (const [index, item] of items.entries()) {
      const inner = scopeOf(item);
      spend(4);
      inner.variables.set("loop", new Attributes({ get: (name) => lookUp(LOOP_FIELDS, name)?.(items, index) }));
      if (body(inner, output) === "break") break;
    }
    return items.length === 0 ? otherwise?.(new Scope(scope), output) : undefined;
  };
}

/** The text that a tag encloses, passed through the filters that it names. */
function filteredBlock(tokens: Tokens, end: string, filters: ReturnType<typeof filter>[]): Expression {
  while (tokens.skips("|")) filters.push(filter(tokens));
  const body = enclosedThrough(tokens, end);
  return (scope) => filters.reduce<Value>((value, apply) => apply(value, scope), captured(body, new Scope(scope)));
}

function assignment(tokens: Tokens): Statement {
  const assign = target(tokens);
  const value = tokens.skips("=") ? expressions(tokens) : filteredBlock(tokens, "endset", []);
  return (scope) => assign(scope, value(scope));
}

interface Parameter {
  readonly name: string;
  readonly fallback?: Expression;
}

function parameterList(tokens: Tokens): Parameter[] {
  if (!tokens.skips("(")) return [];
  return listed(tokens, ")", () => ({
    name: tokens.name(),
    fallback: tokens.skips("=") ? expression(tokens) : undefined,
  }));
}

function macroOf(parameters: readonly Parameter[], body: Statement, outer: Scope): Callable {
  return (positional, named) => {
    spend(8 + parameters.length);
    const [scope, others] = [new Scope(outer), new Map(named)];
    for (const [index, { name, fallback }] of parameters.entries()) {
      const value =
        index < positional.length ? positional[index] : named.has(name) ? named.get(name) : fallback?.(scope);
      scope.variables.set(name, value);
      others.delete(name);
    }
    if (others.delete("caller")) scope.variables.set("caller", named.get("caller"));
    scope.variables.set("varargs", tuple(...positional.slice(parameters.length))).set("kwargs", others);
    return captured(body, scope);
  };
}

function macro(tokens: Tokens): Statement {
  const [name, parameters, body] = [tokens.name(), parameterList(tokens), enclosedThrough(tokens, "endmacro")];
  return (scope) => void scope.variables.set(name, macroOf(parameters, body, scope));
}

function callBlock(tokens: Tokens): Statement {
  const [parameters, name, given] = [parameterList(tokens), tokens.name(), argumentList(tokens)];
  const body = enclosedThrough(tokens, "endcall");
  return printing((scope) => {
    const [positional, named] = given(scope);
    return call(scope.get(name), name, positional, named.set("caller", macroOf(parameters, body, scope)));
  });
}

function withBlock(tokens: Tokens): Statement {
  const bindings: [Assign, Expression][] = [];
  while (!tokens.sees("%}")) {
    const assign = target(tokens);
    tokens.expect("=");
    bindings.push([assign, expression(tokens)]);
    tokens.skips(",");
  }
  const body = enclosedThrough(tokens, "endwith");
  return (scope, output) => {
    const inner = new Scope(scope);
    for (const [assign, value] of bindings) assign(inner, value(scope));
    return body(inner, output);
  };
}

const TAGS: Readonly<Record<string, (tokens: Tokens) => Statement>> = {
  if: conditional,
  for: loop,
  break: () => () => "break",
  continue: () => () => "continue",
  set: assignment,
  with: withBlock,
  macro,
  call: callBlock,
  filter: (tokens) => printing(filteredBlock(tokens, "endfilter", [filter(tokens)])),
  // transformers marks the assistant's text with this, for training.
  generation: (tokens) => printing(filteredBlock(tokens, "endgeneration", [])),
};
