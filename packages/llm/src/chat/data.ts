// A request's data, as the Python values that transformers would give a template.
import { LlmError } from "../base/errors.js";
import type { ControlGuard } from "../text/control-guard.js";
import type { Dict, Value } from "./jinja/values.js";

const MAX_NESTING = 64;
/** Python reads no longer integer either. */
const MAX_DIGITS = 4300;

function checkDepth(depth: number): void {
  if (depth <= MAX_NESTING) return;
  const problem = `A message or template variable nests deeper than the limit of ${MAX_NESTING}.`;
  throw new LlmError("bad-prompt", problem, "flatten it, and check that it does not contain itself.");
}

/** Hides control tokens in every string, keys included, since a template can print any of them. */
export function toValue(data: unknown, guard: ControlGuard, depth = 0): Value {
  if (typeof data === "string") return guard.hide(data);
  if (typeof data === "number") return Number.isInteger(data) && Math.abs(data) < 1e21 ? BigInt(String(data)) : data;
  if (typeof data === "bigint" || typeof data === "boolean" || data === null) return data;
  if (typeof data !== "object") return undefined;
  checkDepth(depth);
  if (data instanceof Date) return data.toJSON();
  if (Array.isArray(data)) return Array.from(data, (item) => toValue(item, guard, depth + 1) ?? null);
  const entries = Object.entries(data).map(
    ([key, item]) => [guard.hide(key), toValue(item, guard, depth + 1)] as const,
  );
  return new Map(entries.filter(([, item]) => item !== undefined));
}

const STRING_START = String.raw`"[^"\\]*(?:\\(?:[^u]|u.{4})[^"\\]*)*`;
const TOKEN = new RegExp(String.raw`\s*(?:(${STRING_START})(?:"|(?:\\(?:u.{0,3})?)?$)|([\w.+-]+)|(\S))`, "sy");

/**
 * A call's arguments as Python's `json.loads` reads them: `2.0` stays a float, an integer keeps its digits, and keys
 * keep their order. Of a text that was cut short, it keeps what had been written. Anything else gives undefined.
 */
export function parseArguments(json: string, guard: ControlGuard): Dict | undefined {
  const text = json.trimEnd();
  let at = 0;
  const isCut = (): boolean => at === text.length;

  function skips(symbol: string): boolean {
    TOKEN.lastIndex = at;
    if (TOKEN.exec(text)?.[3] !== symbol) return false;
    at = TOKEN.lastIndex;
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
    checkDepth(depth);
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
    TOKEN.lastIndex = at;
    const [, string, word] = TOKEN.exec(text) as (string | undefined)[];
    at = TOKEN.lastIndex;
    if (string) return guard.hide(JSON.parse(`${string}"`));
    if (word) return scalar(word);
    throw new SyntaxError();
  }

  try {
    const parsed = isCut() ? new Map() : value(0);
    return parsed instanceof Map && isCut() ? parsed : undefined;
  } catch (error) {
    if (error instanceof SyntaxError) return undefined;
    throw error;
  }
}
