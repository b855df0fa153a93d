// A request's data, as the Python values that transformers would give a template.
import { LlmError } from "../base/errors.js";
import type { ControlGuard } from "../text/control-guard.js";
import type { Dict, Value } from "./jinja/values.js";

const MAX_NESTING = 64;
/** Each takes a token or more, so few contexts hold as many. More would hold up the event loop. */
const MAX_VALUES = 250_000;
/** Python reads no longer integer either. */
const MAX_DIGITS = 4300;

/** Keeps one request's data within the limits of nesting and size. */
export class Tally {
  #values = 0;

  count(depth: number): void {
    if (depth > MAX_NESTING) {
      const problem = `A message or template variable nests deeper than the limit of ${MAX_NESTING}.`;
      throw new LlmError("bad-prompt", problem, "flatten it, and check that it does not contain itself.");
    }
    if (++this.#values <= MAX_VALUES) return;
    const problem = `The chat's arguments, tools and variables have more values than the limit of ${MAX_VALUES}.`;
    throw new LlmError("bad-prompt", problem, "leave some out, or pass long data as text.");
  }
}

/** Hides control tokens in every string, keys included, since a template can print any of them. */
export function toValue(data: unknown, guard: ControlGuard, tally: Tally, depth = 0): Value {
  tally.count(depth);
  if (typeof data === "string") return guard.hide(data);
  if (typeof data === "number") return Number.isInteger(data) && Math.abs(data) < 1e21 ? BigInt(String(data)) : data;
  if (typeof data === "bigint" || typeof data === "boolean" || data === null) return data;
  if (typeof data !== "object") return undefined;
  if (data instanceof Date) return data.toJSON();
  if (Array.isArray(data)) return Array.from(data, (item) => toValue(item, guard, tally, depth + 1) ?? null);
  const entries = Object.entries(data).map(
    ([key, item]) => [guard.hide(key), toValue(item, guard, tally, depth + 1)] as const,
  );
  return new Map(entries.filter(([, item]) => item !== undefined));
}

/** A string, which the end of the text may cut, even within an escape; or a number or a word. */
const SCALAR = /("[^"\\]*(?:\\(?:[^u]|u.{4})[^"\\]*)*)(?:"|(?:\\(?:u.{0,3})?)?$)|([\w.+-]+)/sy;

/**
 * A call's arguments as Python's `json.loads` reads them: `2.0` stays a float, an integer keeps its digits, and keys
 * keep their order. Of a text that was cut short, it keeps what had been written. Anything else gives undefined.
 */
export function parseArguments(json: string, guard: ControlGuard, tally: Tally): Dict | undefined {
  const text = json.trimEnd();
  let at = 0;
  const isCut = (): boolean => at === text.length;

  function skips(symbol: string): boolean {
    while (text[at] <= " ") at++;
    if (text[at] !== symbol) return false;
    at++;
    return true;
  }
  function expect(symbol: string): void {
    if (!skips(symbol) && !isCut()) throw new SyntaxError();
  }
  function members(close: string, read: () => void): void {
    if (skips(close)) return;
    do read();
    while (skips(","));
    expect(close);
  }
  function scalar(word: string): Value {
    if (/^-?(0|[1-9]\d*)$/.test(word)) return word.length > MAX_DIGITS ? word : BigInt(word);
    const isWhole = /^(true|false|null|.*\d)$/.test(word);
    return isWhole || !isCut() ? JSON.parse(word) : undefined;
  }
  function value(depth: number): Value {
    tally.count(depth);
    if (skips("{")) {
      const dict = new Map<Value, Value>();
      members("}", () => {
        const key = value(depth + 1);
        if (typeof key !== "string" && !isCut()) throw new SyntaxError();
        expect(":");
        const item = value(depth + 1);
        if (item !== undefined) dict.set(key, item);
      });
      return dict;
    }
    if (skips("[")) {
      const list: Value[] = [];
      members("]", () => list.push(value(depth + 1)));
      return list.filter((item) => item !== undefined);
    }
    if (isCut()) return undefined;
    SCALAR.lastIndex = at;
    const match = SCALAR.exec(text);
    if (!match) throw new SyntaxError();
    at = SCALAR.lastIndex;
    return match[1] ? guard.hide(JSON.parse(`${match[1]}"`)) : scalar(match[2]);
  }

  try {
    const parsed = isCut() ? new Map() : value(0);
    return parsed instanceof Map && isCut() ? parsed : undefined;
  } catch (error) {
    if (error instanceof SyntaxError) return undefined;
    throw error;
  }
}
