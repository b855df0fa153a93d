import type { JsonSchema } from "./json-schema.js";

/** Part of a grammar, as plain data: a text as it stands, one term after another, or one of the kinds below. */
export type Term = string | readonly Term[] | Choice | Repeat | Characters | Space | FreeText | Value;

/** All that an answer may be. An end token is allowed wherever the term is complete. */
export interface Grammar {
  readonly term: Term;
  /** The control tokens that may be written, wherever their text fits. No other may. */
  readonly controls?: readonly string[];
}

export interface Choice {
  readonly kind: "choice";
  readonly alternatives: readonly Term[];
}

/** Finite counts are unrolled, so they should be small. */
export interface Repeat {
  readonly kind: "repeat";
  readonly term: Term;
  readonly least: number;
  readonly most: number;
}

/** One ASCII character. Each range is its first and last character, or a single one. */
export interface Characters {
  readonly kind: "characters";
  readonly ranges: readonly string[];
}

export interface Space {
  readonly kind: "space";
}

export interface FreeText {
  readonly kind: "text";
  /** Markers that it never holds. */
  readonly avoid: readonly string[];
  /** Markers that it does not start with, even after white space. */
  readonly avoidAtStart: readonly string[];
}

/** A value that is valid under a schema, from its first character to its last. */
export interface Value extends ValueOptions {
  readonly kind: "value";
  readonly schema: JsonSchema;
}

export interface ValueOptions {
  /** `false` passes over what cannot be enforced. By default that is refused. */
  readonly strict?: boolean;
  /** Allows only objects, whatever else the schema does. `notation.parameters` implies it. */
  readonly object?: boolean;
  /** By default, JSON. */
  readonly notation?: Notation;
  /** A sentence that opens any error about the schema. */
  readonly blame?: string;
}

/** How a value is spelt. */
export interface Notation {
  /** Adds Python's spellings to JSON's: `True`, `False`, `None`, single quotes and Python's escapes. */
  readonly python?: boolean;
  /** Strings stand between two of these, with no escapes, and keys may be bare: `{city:<|"|>Paris<|"|>}`. */
  readonly quote?: string;
  /** The outermost object is a list of parameters, and has no braces. */
  readonly parameters?: Parameters;
}

/**
 * `open`, then `beforeKey KEY afterKey VALUE afterValue` for each parameter with `separator` between, then `close`.
 * Keys are bare. White space may come before `beforeKey`, `separator` and `close`, and around a value that is not bare.
 */
export interface Parameters {
  readonly open?: string;
  readonly beforeKey?: string;
  readonly afterKey: string;
  /**
   * Stands in place of `afterKey` when the value is a string, which is then bare: all the text up to `afterValue`.
   * Where the two are the same, a text that is also valid as a value of another type is read as that.
   */
  readonly afterKeyOfString?: string;
  readonly afterValue?: string;
  readonly separator?: string;
  readonly close: string;
}

export function choice(...alternatives: Term[]): Term {
  return { kind: "choice", alternatives };
}

/** Matches nothing at all. */
export const NEVER: Term = choice();

/** A run of white space, which may be empty. It is bounded, or a small model could fill its answer with it. */
export const SPACE: Term = { kind: "space" };

export function optional(term: Term): Term {
  return choice("", term);
}

export function repeat(term: Term, least = 0, most = Number.POSITIVE_INFINITY): Term {
  return { kind: "repeat", term, least, most };
}

/** From `least` to `most` items, with a separator between each two. */
export function separated(item: Term, separator: Term, least = 0, most = Number.POSITIVE_INFINITY): Term {
  const some = [item, repeat([separator, item], Math.max(0, least - 1), most - 1)];
  return least > 0 ? some : optional(some);
}

/** One character of these ranges, such as `ascii("az", "09", "_")`. */
export function ascii(...ranges: string[]): Term {
  return { kind: "characters", ranges };
}

export function freeText(avoid: readonly string[] = [], avoidAtStart: readonly string[] = []): Term {
  return { kind: "text", avoid, avoidAtStart };
}

export function value(schema: JsonSchema, options: ValueOptions = {}): Value {
  return { kind: "value", schema, ...options };
}
