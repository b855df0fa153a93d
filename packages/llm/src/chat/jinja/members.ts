import { spend, spendOn } from "./limits.js";
import { STRING_METHODS } from "./strings.js";
import {
  Attributes,
  asDict,
  asInteger,
  type Callable,
  codePoints,
  equals,
  isDict,
  isList,
  itemsOf,
  mistyped,
  pairsOf,
  type Value,
} from "./values.js";

// Methods that change their object are left out, as in the sandbox that transformers uses.
const DICT_METHODS: Readonly<Record<string, Callable>> = {
  get: ([dict, key, ...fallback]) => {
    if (asDict(dict).has(key)) return asDict(dict).get(key);
    return fallback.length > 0 ? fallback[0] : null;
  },
  items: ([dict]) => pairsOf(asDict(dict)),
  keys: ([dict]) => itemsOf(dict),
  values: ([dict]) => pairsOf(asDict(dict)).map(([, value]) => value),
  copy: ([dict]) => dict,
};

const LIST_METHODS: Readonly<Record<string, Callable>> = {
  count: ([list, sought]) => BigInt(itemsOf(list).filter((item) => equals(item, sought)).length),
  index([list, sought]) {
    const at = itemsOf(list).findIndex((item) => equals(item, sought));
    if (at < 0) throw new Error("the item is not in the list");
    return BigInt(at);
  },
  copy: ([list]) => list,
};

export function lookUp<Entry>(table: Readonly<Record<string, Entry>>, name: Value): Entry | undefined {
  return typeof name === "string" && Object.hasOwn(table, name) ? table[name] : undefined;
}

function methodOf(object: Value, name: Value): Callable | undefined {
  const methods = typeof object === "string" ? STRING_METHODS : isDict(object) ? DICT_METHODS : LIST_METHODS;
  const method = typeof object === "string" || isDict(object) || isList(object) ? lookUp(methods, name) : undefined;
  if (!method) return undefined;
  return (positional, named) => {
    spendOn(object);
    return method([object, ...positional], named);
  };
}

function entryOf(object: Value, key: Value): Value {
  if (isDict(object)) return object.get(key);
  if (object instanceof Attributes) return object.fields.get(key);
  if (typeof key !== "bigint") return undefined;
  return typeof object === "string"
    ? codePoints(object).at(Number(key))
    : isList(object)
      ? object.at(Number(key))
      : undefined;
}

/** `object.name`: a method comes before an entry of the same name. */
export function attributeOf(object: Value, name: Value): Value {
  return methodOf(object, name) ?? entryOf(object, name);
}

/** `object[key]`: an entry comes first. */
export function itemOf(object: Value, key: Value): Value {
  spendOn(key);
  const entry = entryOf(object, key);
  return entry === undefined ? methodOf(object, key) : entry;
}

export function sliceOf(object: Value, start: Value, stop: Value, step: Value): Value {
  const items =
    typeof object === "string" ? codePoints(object) : isList(object) ? object : mistyped("a sequence", object);
  const stride = asInteger(step ?? 1n);
  if (stride === 0) throw new Error("a slice's step cannot be zero");
  const [least, most] = stride > 0 ? [0, items.length] : [-1, items.length - 1];
  const place = (bound: Value, fallback: number): number => {
    if (bound === null) return fallback;
    const at = asInteger(bound);
    return Math.min(most, Math.max(least, at < 0 ? at + items.length : at));
  };
  const [first, last] =
    stride > 0 ? [place(start, least), place(stop, most)] : [place(start, most), place(stop, least)];
  if (typeof items === "string" && stride === 1) return items.slice(first, last);
  const length = Math.max(0, Math.ceil((last - first) / stride));
  spend(length / 4);
  const part = Array.from({ length }, (_, index) => items[first + index * stride]);
  return typeof object === "string" ? part.join("") : Object.isFrozen(object) ? Object.freeze(part) : part;
}
