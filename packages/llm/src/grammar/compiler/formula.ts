import type { Automaton } from "../values/automaton.js";
import type { Decimal } from "../values/decimal.js";
import type { CheckName } from "../values/format-checks.js";
import type { Side } from "../values/ranges.js";
import type { Bound } from "../values/shapes.js";
import { complement } from "./automata.js";

/** JSON's types, with each constant as a type of its own. An integer is a number that is a multiple of 1. */
export const TYPES = ["null", "true", "false", "number", "string", "array", "object"] as const;
export type Type = (typeof TYPES)[number];

/** A claim about values of one type, which those of any other meet. */
export type Atom = { readonly on: Type } & (
  | { readonly kind: "bound"; readonly bound: Bound; readonly side: Side }
  | { readonly kind: "multiple"; readonly step: Decimal; readonly holds: boolean }
  | { readonly kind: "numbers"; readonly values: readonly Decimal[]; readonly holds: boolean }
  | { readonly kind: "words"; readonly words: ReadonlySet<string>; readonly holds: boolean }
  | { readonly kind: "language"; readonly automaton: Automaton }
  | { readonly kind: "check"; readonly name: CheckName; readonly holds: boolean }
  | { readonly kind: "size"; readonly least: number; readonly most: number }
  /** Every item with an index from `start` up to `end` has the value. */
  | { readonly kind: "items"; readonly start: number; readonly end: number; readonly value: Formula }
  /** So many items from `start` on have the value. */
  | {
      readonly kind: "contains";
      readonly start: number;
      readonly value: Formula;
      readonly least: number;
      readonly most: number;
    }
  | { readonly kind: "unique" }
  | { readonly kind: "required"; readonly names: readonly string[] }
  /** `lists` is set if the schema describes an object with them, and does not only test one. */
  | { readonly kind: "properties"; readonly values: ReadonlyMap<string, Formula>; readonly lists?: boolean }
  /** Every property with such a key has the value. `asks` is set if the schema thereby asks for unlisted ones. */
  | { readonly kind: "members"; readonly keys: Formula; readonly value: Formula; readonly asks?: boolean }
  /** Some property has such a key and value. */
  | { readonly kind: "member"; readonly keys: Formula; readonly value: Formula }
);

export type AtomOf<Kind> = Extract<Atom, { kind: Kind }>;

/** A schema as logic. `one` holds if exactly one part does. */
export type Formula =
  | { readonly kind: "all" | "any" | "one"; readonly parts: Formula[] }
  | { readonly kind: "not"; readonly part: Formula }
  | { readonly kind: "type"; readonly types: readonly Type[] }
  /** What cannot be enforced. Passed over, both it and its opposite hold, so the schema only widens. */
  | { readonly kind: "unknown"; readonly what: string; readonly on?: Type }
  | Atom;

export const all = (parts: Formula[]): Formula => ({ kind: "all", parts });
export const any = (parts: Formula[]): Formula => ({ kind: "any", parts });
export const ofType = (...types: Type[]): Formula => ({ kind: "type", types });
export const size = (on: Type, least: number, most = Infinity): Atom => ({ kind: "size", on, least, most });
export const required = (...names: string[]): Atom => ({ kind: "required", on: "object", names });
export const words = (list: Iterable<string>): Atom => ({
  kind: "words",
  on: "string",
  words: new Set(list),
  holds: true,
});

export function property(name: string, value: Formula): Atom {
  return { kind: "properties", on: "object", values: new Map([[name, value]]) };
}

export const TRUE = all([]);
export const FALSE = any([]);

export function atomsOf<Kind extends Atom["kind"]>(atoms: Iterable<Atom>, kind: Kind): AtomOf<Kind>[] {
  return [...atoms].filter((atom): atom is AtomOf<Kind> => atom.kind === kind);
}

/** The least and the most characters, items or properties. */
export function sizeOf(atoms: readonly Atom[]): [number, number] {
  const sizes = atomsOf(atoms, "size");
  return [Math.max(0, ...sizes.map(({ least }) => least)), Math.min(...sizes.map(({ most }) => most))];
}

const ids = new WeakMap<object, number>();
let lastId = 0;

/** The same text for the same set of objects. */
export function keyOf(objects: Iterable<object>): string {
  const idOf = (object: object): number => ids.get(object) ?? (ids.set(object, ++lastId).get(object) as number);
  return Array.from(new Set(objects), idOf).sort().join();
}

const negations = new WeakMap<Formula, Formula>([
  [TRUE, FALSE],
  [FALSE, TRUE],
]);

/** Always the same object for one formula, so that a recursive schema has finitely many. */
export function not(part: Formula): Formula {
  const negation = negations.get(part) ?? { kind: "not", part };
  negations.set(part, negation).set(negation, part);
  return negation;
}

/** `not`, moved one level inwards. */
export function opposite(formula: Formula): Formula {
  switch (formula.kind) {
    case "all":
      return any(formula.parts.map(not));
    case "any":
      return all(formula.parts.map(not));
    case "one": {
      const { parts } = formula;
      return any([not(any(parts)), ...parts.map((part, index) => all([part, any(parts.slice(index + 1))]))]);
    }
    case "not":
      return formula.part;
    case "type":
      return ofType(...TYPES.filter((type) => !formula.types.includes(type)));
    case "unknown":
      return formula.on ? all([ofType(formula.on), formula]) : formula;
    default:
      return all([ofType(formula.on), any(failuresOf(formula))]);
  }
}

/** The ways in which a value of an atom's type can fail it. */
function failuresOf(atom: Atom): Formula[] {
  switch (atom.kind) {
    case "bound":
      return [{ ...atom, bound: { ...atom.bound, exclusive: !atom.bound.exclusive }, side: -atom.side as Side }];
    case "multiple":
    case "numbers":
    case "words":
    case "check":
      return [{ ...atom, holds: !atom.holds }];
    case "language":
      return [{ ...atom, automaton: complement(atom.automaton) }];
    case "size":
    case "contains":
      return [
        atom.least > 0 ? { ...atom, least: 0, most: atom.least - 1 } : FALSE,
        atom.most < Infinity ? { ...atom, least: atom.most + 1, most: Infinity } : FALSE,
      ];
    case "items": {
      const { on, start, end } = atom;
      const value = not(atom.value);
      if (end === Infinity) return [{ kind: "contains", on, start, value, least: 1, most: Infinity }];
      return [all([size(on, start + 1), { ...atom, value }])];
    }
    case "unique":
      return [{ kind: "unknown", what: "a uniqueItems that must fail, under not, if or oneOf" }];
    case "required":
      return atom.names.map((name) => property(name, FALSE));
    case "properties":
      return [...atom.values].map(([name, value]) =>
        value === TRUE ? FALSE : all([required(name), property(name, not(value))]),
      );
    case "members":
    case "member": {
      if (atom.value === TRUE && atom.kind === "members") return [];
      const kind = atom.kind === "member" ? "members" : "member";
      return [{ kind, on: atom.on, keys: atom.keys, value: not(atom.value) }];
    }
  }
}
