import { joined, spend, spendOn } from "./limits.js";
import { itemOf, lookUp, sliceOf } from "./members.js";
import { add, COMPARISONS, interpolate, subtract } from "./operators.js";
import { escapeHtml, str, toJson } from "./print.js";
import { capitalize, replace, STRING_METHODS, splitLines, strip } from "./strings.js";
import {
  asDict,
  asInteger,
  asText,
  type Callable,
  compare,
  type Dict,
  generator,
  isDict,
  isList,
  isNumeric,
  isTruthy,
  itemsOf,
  type List,
  lengthOf,
  pairsOf,
  tuple,
  type Value,
  withParameters,
} from "./values.js";

const NOTHING_NAMED: Dict = new Map();

const comparing = Object.entries({
  "==": "eq equalto",
  "!=": "ne",
  "<": "lt lessthan",
  "<=": "le",
  ">": "gt greaterthan",
  ">=": "ge",
  in: "in",
}).flatMap(([sign, names]) =>
  [sign, ...names.split(" ")].map((name): [string, Callable] => [name, ([a, b]) => COMPARISONS[sign](a, b)]),
);

/** To Jinja, whatever has a length and can be indexed is a sequence. */
const isCollection: Callable = ([value]) =>
  value === undefined || typeof value === "string" || isList(value) || isDict(value);

/** What follows `is`. */
const TESTS: Readonly<Record<string, Callable>> = {
  ...Object.fromEntries(comparing),
  defined: ([value]) => value !== undefined,
  undefined: ([value]) => value === undefined,
  none: ([value]) => value === null,
  true: ([value]) => value === true,
  false: ([value]) => value === false,
  sameas: ([a, b]) => a === b,
  boolean: ([value]) => typeof value === "boolean",
  integer: ([value]) => typeof value === "bigint",
  float: ([value]) => typeof value === "number",
  number: ([value]) => isNumeric(value),
  string: ([value]) => typeof value === "string",
  mapping: ([value]) => isDict(value),
  iterable: isCollection,
  sequence: isCollection,
  callable: ([value]) => typeof value === "function",
  odd: ([value]) => asInteger(value) % 2 !== 0,
  even: ([value]) => asInteger(value) % 2 === 0,
  divisibleby: ([a, b]) => asInteger(a) % asInteger(b) === 0,
  lower: ([value]) => STRING_METHODS.islower([str(value)], NOTHING_NAMED),
  upper: ([value]) => STRING_METHODS.isupper([str(value)], NOTHING_NAMED),
};

/** An unknown name is an error only when it is reached, as in a branch that is meant for another engine. */
function applyFrom(
  table: Readonly<Record<string, Callable>>,
  kind: string,
  name: Value,
  values: List,
  named: Dict,
): Value {
  const callable = lookUp(table, name);
  if (!callable) throw new Error(`there is no ${kind} named ${str(name)}`);
  return callable(values, named);
}

export function applyTest(name: Value, values: List, named: Dict): Value {
  spend();
  return applyFrom(TESTS, "test", name, values, named);
}

export function applyFilter(name: Value, values: List, named: Dict): Value {
  spendOn(values[0]);
  return applyFrom(FILTERS, "filter", name, values, named);
}

/** Follows a path such as `function.name`. */
function at(value: Value, path: Value): Value {
  if (typeof path !== "string") return path === undefined || path === null ? value : itemOf(value, path);
  return path.split(".").reduce((each, key) => itemOf(each, /^\d{1,9}$/.test(key) ? BigInt(key) : key), value);
}

function keyOf(item: Value, isCaseSensitive: Value, path: Value): Value {
  const key = at(item, path);
  spendOn(key);
  return typeof key === "string" && !isTruthy(isCaseSensitive) ? key.toLowerCase() : key;
}

function sorted(items: Value, reverse: Value, isCaseSensitive: Value, path: Value): Value[] {
  const keyed = itemsOf(items).map((item) => [keyOf(item, isCaseSensitive, path), item]);
  return keyed.sort(([a], [b]) => (isTruthy(reverse) ? compare(b, a) : compare(a, b))).map(([, item]) => item);
}

function selecting(wanted: boolean, byAttribute: boolean): Callable {
  return ([items, ...rest], named) => {
    const [path, test, ...values] = byAttribute ? rest : [undefined, ...rest];
    const passes = (value: Value): Value => (test === undefined ? value : applyTest(test, [value, ...values], named));
    return generator(itemsOf(items).filter((item) => isTruthy(passes(at(item, path))) === wanted));
  };
}

const map: Callable = ([items, filter, ...values], named) =>
  generator(
    itemsOf(items).map((item) => {
      if (filter !== undefined) return applyFilter(filter, [item, ...values], named);
      const value = at(item, named.get("attribute"));
      return value === undefined ? named.get("default") : value;
    }),
  );

function indentation(width: Value): string {
  return typeof width === "string" ? width : " ".repeat(Math.min(1024, Math.max(0, asInteger(width))));
}

function indent(text: Value, width: Value = 4n, first?: Value, blank?: Value): string {
  const margin = indentation(width);
  const lines = splitLines(`${asText(text)}\n`).map((line, index) =>
    (index === 0 ? isTruthy(first) : line !== "" || isTruthy(blank)) ? margin + line : line,
  );
  return joined(lines, "\n");
}

function toNumber(value: Value): number | undefined {
  const isDecimal = typeof value === "string" && /^[+-]?(\d+(\.\d*)?|\.\d+)(e[+-]?\d+)?$/i.test(value.trim());
  return isNumeric(value) || isDecimal ? Number(value) : undefined;
}

function toInteger(value: Value, fallback: Value = 0n): Value {
  if (typeof value === "bigint") return value;
  if (typeof value === "string" && /^[+-]?\d{1,4300}$/.test(value.trim())) return BigInt(value);
  const number = toNumber(value);
  return Number.isFinite(number) ? BigInt(Math.trunc(number as number)) : fallback;
}

function round(value: Value, precision: Value = 0n, method: Value = "common"): Value {
  const [number, scale] = [toNumber(value) ?? Number.NaN, 10 ** asInteger(precision)];
  if (method === "ceil" || method === "floor") return Math[method](number * scale) / scale;
  if (typeof value === "bigint") return value;
  // Only an exact half goes to the even neighbour.
  const isHalf = Math.abs((number * 2 ** (asInteger(precision) + 1)) % 2) === 1;
  return isHalf ? (2 * Math.round((number * scale) / 2)) / scale : Number(number.toFixed(asInteger(precision)));
}

const orDefault = withParameters("value default_value boolean", (value, fallback = "", ifFalse) =>
  value === undefined || (isTruthy(ifFalse) && !isTruthy(value)) ? fallback : value,
);
const length: Callable = ([value]) => BigInt(lengthOf(value));
const extreme = (reverse: boolean): Callable =>
  withParameters("value case_sensitive attribute", (items, cased, path) => sorted(items, reverse, cased, path)[0]);

const FILTERS: Readonly<Record<string, Callable>> = {
  default: orDefault,
  d: orDefault,
  length,
  count: length,

  string: ([value]) => str(value),
  safe: ([value]) => str(value),
  escape: ([value]) => escapeHtml(value),
  e: ([value]) => escapeHtml(value),
  trim: withParameters("value chars", (value, characters) => strip(str(value), characters)),
  upper: ([value]) => str(value).toUpperCase(),
  lower: ([value]) => str(value).toLowerCase(),
  capitalize: ([value]) => capitalize(str(value)),
  title: ([value]) => str(value).replace(/[^-\s({[<]+/g, capitalize),
  replace: withParameters("s old new count", (text, old, next, count) =>
    replace(str(text), str(old), str(next), count),
  ),
  indent: withParameters("s width first blank", indent),
  wordcount: ([value]) => BigInt(str(value).match(/[\p{L}\p{N}_]+/gu)?.length ?? 0),
  format: ([text, ...values], named) => interpolate(str(text), named.size > 0 ? named : tuple(...values)),
  // transformers has its own, which is `json.dumps`.
  tojson: withParameters("x ensure_ascii indent separators sort_keys", (value, ascii, width, separators, sortKeys) =>
    toJson(value, {
      ensureAscii: isTruthy(ascii),
      indent: width === undefined || width === null ? undefined : indentation(width),
      separators: isList(separators) ? separators.map(asText) : undefined,
      sortKeys: isTruthy(sortKeys),
    }),
  ),

  int: withParameters("value default", toInteger),
  float: withParameters("value default", (value, fallback = 0) => toNumber(value) ?? fallback),
  abs: ([value]) => (compare(value, 0n) < 0 ? subtract(0n, value) : value),
  round: withParameters("value precision method", round),

  list: ([items]) => [...itemsOf(items)],
  first: ([items]) => itemsOf(items)[0],
  last: ([items]) => itemsOf(items).at(-1),
  reverse: ([items]) => sliceOf(typeof items === "string" ? items : itemsOf(items), null, null, -1n),
  join: withParameters("value d attribute", (items, separator, path) =>
    joined(
      itemsOf(items).map((item) => str(at(item, path))),
      str(separator),
    ),
  ),
  sum: withParameters("iterable attribute start", (items, path, start = 0n) =>
    itemsOf(items).reduce((total, item) => add(total, at(item, path)), start),
  ),
  min: extreme(false),
  max: extreme(true),
  sort: withParameters("value reverse case_sensitive attribute", sorted),
  unique: withParameters("value case_sensitive attribute", (items, cased, path) => {
    const seen = new Set<Value>();
    return generator(itemsOf(items).filter((item) => seen.size < seen.add(keyOf(item, cased, path)).size));
  }),
  map,
  select: selecting(true, false),
  reject: selecting(false, false),
  selectattr: selecting(true, true),
  rejectattr: selecting(false, true),

  items: ([dict]) => generator(dict === undefined ? [] : pairsOf(asDict(dict))),
  dictsort: withParameters("value case_sensitive by reverse", (dict, cased, by, reverse) =>
    sorted(pairsOf(asDict(dict)), reverse, cased, by === "value" ? 1n : 0n),
  ),
};
