import { spend, spendOn } from "./limits.js";

/** A Python value. An `int` is a `bigint` and a `float` a `number`, so that `2` and `2.0` stay apart. */
export type Value = undefined | null | boolean | bigint | number | string | List | Dict | Attributes | Callable;
export type List = readonly Value[];
export type Dict = ReadonlyMap<Value, Value>;
export type Callable = (positional: List, named: Dict) => Value;

/** A namespace, or a loop's `loop`, whose fields cannot be set. */
export class Attributes {
  constructor(readonly fields: { get(name: Value): Value; set?(name: Value, value: Value): void }) {}
}

export const isList = (value: Value): value is List => Array.isArray(value);
export const isDict = (value: Value): value is Dict => value instanceof Map;
export const isNumeric = (value: Value): value is bigint | number | boolean =>
  typeof value === "bigint" || typeof value === "number" || typeof value === "boolean";

/** A tuple is a frozen list. */
export const tuple = (...items: Value[]): List => Object.freeze(items);

const generators = new WeakSet<List>();

/** What filters such as `select` give. Unlike a list, it is true even when it is empty. */
export function generator(items: List): List {
  generators.add(items);
  return items;
}

export function typeName(value: Value): string {
  if (value === null) return "NoneType";
  if (isList(value)) return Object.isFrozen(value) ? "tuple" : "list";
  if (isDict(value)) return "dict";
  const names: Record<string, string> = { boolean: "bool", bigint: "int", number: "float", string: "str" };
  return names[typeof value] ?? typeof value;
}

export function mistyped(expected: string, value: Value): never {
  throw new Error(`expected ${expected}, and found ${typeName(value)}`);
}

export const asText = (value: Value): string => (typeof value === "string" ? value : mistyped("a string", value));
export const asDict = (value: Value): Dict => (isDict(value) ? value : mistyped("a dict", value));
export const asInteger = (value: Value): number =>
  typeof value === "bigint" || typeof value === "boolean" ? Number(value) : mistyped("an integer", value);

export function isTruthy(value: Value): boolean {
  if (isList(value)) return value.length > 0 || generators.has(value);
  return isDict(value) ? value.size > 0 : Boolean(value) || Number.isNaN(value);
}

/** What a loop goes over. Python refuses `None`, but some templates loop over `tools` without asking if there are any. */
export function itemsOf(value: Value): List {
  if (value === undefined || value === null) return [];
  if (isDict(value)) {
    spend(value.size);
    return [...value.keys()];
  }
  if (typeof value !== "string" && !isList(value)) return mistyped("something to iterate over", value);
  spend(value.length);
  return typeof value === "string" ? Array.from(value) : value;
}

export function pairsOf(dict: Dict): List[] {
  spend(dict.size);
  return Array.from(dict, (pair) => tuple(...pair));
}

/** A text that can be indexed by code point, as Python's is. */
export function codePoints(text: string): string | readonly string[] {
  spendOn(text);
  return /[\ud800-\udbff]/.test(text) ? Array.from(text) : text;
}

export function lengthOf(value: Value): number {
  if (typeof value === "string") return codePoints(value).length;
  if (isList(value)) return value.length;
  if (isDict(value)) return value.size;
  return value === undefined ? 0 : mistyped("something with a length", value);
}

export function equals(a: Value, b: Value): boolean {
  spendOn(typeof a === "string" && typeof b === "string" && a.length === b.length ? a : undefined);
  if (isNumeric(a) && isNumeric(b)) return a <= b && a >= b;
  if (isList(a) && isList(b)) {
    return typeName(a) === typeName(b) && a.length === b.length && a.every((item, at) => equals(item, b[at]));
  }
  if (!isDict(a) || !isDict(b)) return a === b;
  return a.size === b.size && pairsOf(a).every(([key, item]) => b.has(key) && equals(item, b.get(key)));
}

export function compare(a: Value, b: Value): number {
  spendOn(a);
  if (isList(a) && isList(b)) {
    const at = a.findIndex((item, index) => index < b.length && !equals(item, b[index]));
    return at < 0 ? a.length - b.length : compare(a[at], b[at]);
  }
  if ((isNumeric(a) && isNumeric(b)) || (typeof a === "string" && typeof b === "string")) {
    return Number(a > b) - Number(a < b);
  }
  throw new Error(`${typeName(a)} and ${typeName(b)} cannot be compared`);
}

/** Gives a function its arguments in the order of their `names`, however a template passed them. */
export function withParameters(names: string, body: (...values: Value[]) => Value): Callable {
  const order = names.split(" ");
  return (positional, named) => {
    const values = [...positional];
    for (const [name, value] of named) {
      if (!order.includes(name as string)) throw new Error(`there is no parameter named ${name}`);
      values[order.indexOf(name as string)] = value;
    }
    return body(...values);
  };
}
