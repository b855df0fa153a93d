import type { Automaton, Lengths } from "./automaton.js";
import { type Decimal, spell } from "./decimal.js";
import type { CheckName } from "./format-checks.js";

/** A value that has been written. */
export type Json = null | boolean | string | Decimal | readonly Json[] | Members;
export type Members = ReadonlyMap<string, Json>;

/**
 * A compiled schema: its values are those of any of its shapes. A shape has one type, no logic left in it, and at
 * least one value, which is why a validator that follows shapes meets no dead end.
 */
export type Union = Shape[];
export type Shape = Constant | Word | StringShape | NumberShape | ArrayShape | ObjectShape;

export interface Constant {
  readonly type: "constant";
  readonly value: null | boolean;
}

/** One string. */
export interface Word {
  readonly type: "word";
  readonly value: string;
}

export interface StringShape {
  readonly type: "string";
  readonly automaton: Automaton;
  readonly lengths: Lengths;
  readonly checks: readonly { readonly name: CheckName; readonly holds: boolean }[];
  readonly except: readonly string[];
}

export interface Bound {
  readonly value: Decimal;
  readonly exclusive: boolean;
}

export interface NumberShape {
  readonly type: "number";
  readonly lower?: Bound;
  readonly upper?: Bound;
  /** If it is one number: its digits, with no zero at either end. A long `enum` is searched by them. */
  readonly digits?: string;
  /** What it is a multiple of, and what it is not. */
  readonly step?: Decimal;
  readonly nonSteps: readonly Decimal[];
  /** In `canonical` spelling. */
  readonly except: ReadonlySet<string>;
}

/** An automaton over items. Its states tell apart the places of a tuple, and the counts of `contains`. */
export interface ArrayShape {
  readonly type: "array";
  readonly edges: readonly (readonly { readonly item: Union; readonly to: number }[])[];
  readonly lengths: Lengths;
  readonly unique: boolean;
  readonly except: readonly (readonly Json[])[];
}

/** A kind of property. One whose key is a word is filled at most once. */
export interface Slot {
  readonly key: Word | StringShape;
  readonly value: Union;
  readonly required: boolean;
}

export interface ObjectShape {
  readonly type: "object";
  readonly slots: readonly Slot[];
  readonly least: number;
  readonly most: number;
  readonly except: readonly Members[];
}

/** A finished value, and those of the shapes that it was read against which it has. There is at least one. */
export interface Outcome {
  readonly value: Json;
  readonly met: ReadonlySet<Shape>;
}

export function outcomeOf(value: Json, met: readonly Shape[]): Outcome | undefined {
  return met.length > 0 ? { value, met: new Set(met) } : undefined;
}

const spellings = new WeakMap<object, string>();

/** The same text for equal values. */
export function canonical(value: Json): string {
  if (typeof value !== "object" || value === null) return JSON.stringify(value);
  let text = spellings.get(value);
  if (text !== undefined) return text;
  if (Array.isArray(value)) text = `[${value.map(canonical)}]`;
  else if (value instanceof Map) text = `{${[...value].map((member) => member.map(canonical).join(":")).sort()}}`;
  else text = spell(value as Decimal);
  spellings.set(value, text);
  return text;
}
