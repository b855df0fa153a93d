import { LlmError, quote } from "./errors.js";

/** What an option must be. */
export interface Rule {
  /** Completes "expected …". */
  readonly expected: string;
  accepts(value: unknown): boolean;
}

export function integer(least: number, most?: number): Rule {
  const range = between(least, most ?? Infinity);
  return {
    expected: most === undefined ? `an integer of ${least} or more` : `an integer from ${least} to ${most}`,
    accepts: (value) => Number.isSafeInteger(value) && range.accepts(value),
  };
}

export function between(least: number, most: number): Rule {
  return {
    expected: `a number from ${least} to ${most}`,
    accepts: (value) => typeof value === "number" && least <= value && value <= most,
  };
}

export function oneOf(...choices: readonly unknown[]): Rule {
  return { expected: `one of ${choices.join(", ")}`, accepts: (value) => choices.includes(value) };
}

export function ofType(type: "string" | "object" | "function"): Rule {
  return { expected: `of type ${type}`, accepts: (value) => typeof value === type && value !== null };
}

export function isObject(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

export const BOOLEAN: Rule = oneOf(true, false);
export const SIGNAL: Rule = { expected: "an AbortSignal", accepts: (value) => value instanceof AbortSignal };

/** Checks the options that are set. A misspelt one is refused, since ignoring it would change the result unseen. */
export function checkOptions(options: object, rules: Readonly<Record<string, Rule>>): void {
  if (!ofType("object").accepts(options)) {
    throw new LlmError("bad-option", `The options are ${quote(options)}; expected an object.`, "pass one, or nothing.");
  }
  for (const [name, value] of Object.entries(options)) {
    if (value === undefined) continue;
    if (!Object.hasOwn(rules, name)) {
      const problem = `There is no option ${quote(name)}; expected one of ${Object.keys(rules).join(", ")}.`;
      throw new LlmError("bad-option", problem, "check its spelling, or leave it out.");
    }
    if (!rules[name].accepts(value)) {
      const problem = `${name} is ${typeof value === "number" ? value : quote(value)}; expected ${rules[name].expected}.`;
      throw new LlmError("bad-option", problem, `change ${name}, or leave it out for the default.`);
    }
  }
}

/** Token ids in an array or a typed array. */
export type TokenIds = readonly number[] | Int32Array | Uint32Array;

/** Returns a copy, which the caller can no longer change under a running request. */
export function checkTokens(tokens: TokenIds, vocabulary: number): number[] {
  const fix = "pass ids from this model's tokenizer.";
  if (!Array.isArray(tokens) && !ArrayBuffer.isView(tokens)) {
    throw new LlmError("bad-prompt", `The tokens are ${quote(tokens)}; expected a list of ids.`, fix);
  }
  const id = integer(0, vocabulary - 1);
  const copy = Array.from(tokens);
  const bad = copy.findIndex((token) => !id.accepts(token));
  if (bad >= 0) throw new LlmError("bad-prompt", `Token ${bad} is ${quote(copy[bad])}; expected ${id.expected}.`, fix);
  return copy;
}
