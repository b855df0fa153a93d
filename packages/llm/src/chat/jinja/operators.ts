import { checkLength, joined, OverLimit, spend, spendOn, spendOnSearch } from "./limits.js";
import { formatField, str } from "./print.js";
import { asText, compare, equals, isDict, isList, isNumeric, itemsOf, typeName, type Value } from "./values.js";

export type Operator = (a: Value, b: Value) => Value;

const MAX_INTEGER_BITS = 4096;
const MAX_INTEGER = 1n << BigInt(MAX_INTEGER_BITS);

function tooLarge(): never {
  throw new OverLimit(`it computed with an integer past the limit of ${MAX_INTEGER_BITS} bits`);
}

function bounded(value: bigint): bigint {
  return value < MAX_INTEGER && value > -MAX_INTEGER ? value : tooLarge();
}

function arithmetic(
  sign: string,
  onFloats: (a: number, b: number) => number,
  onIntegers?: (a: bigint, b: bigint) => Value,
): Operator {
  return (a, b) => {
    if (!isNumeric(a) || !isNumeric(b)) throw new Error(`${sign} cannot take ${typeName(a)} and ${typeName(b)}`);
    if ("//%".includes(sign) && !b) throw new Error("division by zero");
    if (!onIntegers || typeof a === "number" || typeof b === "number") return onFloats(Number(a), Number(b));
    spend(4);
    return onIntegers(bounded(BigInt(a)), bounded(BigInt(b)));
  };
}

function power(a: bigint, b: bigint): Value {
  if (b < 0) return Number(a) ** Number(b);
  return a.toString(2).length * Number(b) > 2 * MAX_INTEGER_BITS ? tooLarge() : a ** b;
}

const modulo = (a: bigint, b: bigint): bigint => ((a % b) + b) % b;
const sum = arithmetic(
  "+",
  (a, b) => a + b,
  (a, b) => a + b,
);
const product = arithmetic(
  "*",
  (a, b) => a * b,
  (a, b) => a * b,
);
const remainder = arithmetic("%", (a, b) => a - b * Math.floor(a / b), modulo);

export function add(a: Value, b: Value): Value {
  if (typeof a === "string" && typeof b === "string") {
    checkLength(a.length + b.length);
    return a + b;
  }
  if (!isList(a) || !isList(b)) return sum(a, b);
  checkLength(a.length + b.length);
  spend((a.length + b.length) / 16);
  return Object.isFrozen(a) ? Object.freeze(a.concat(b)) : a.concat(b);
}

function multiply(a: Value, b: Value): Value {
  const [repeated, count] = isNumeric(a) ? [b, a] : [a, b];
  if (typeof count !== "bigint" || (typeof repeated !== "string" && !isList(repeated))) return product(a, b);
  const times = Math.max(0, Number(count));
  const length = repeated.length * times;
  checkLength(length);
  spend(length);
  return isList(repeated) ? Array.from({ length }, (_, at) => repeated[at % repeated.length]) : repeated.repeat(times);
}

/** Python's `text % values`. */
export function interpolate(text: string, values: Value): string {
  spend(text.length);
  const unused = isList(values) && Object.isFrozen(values) ? values.values() : [values].values();
  const parts = text.split(/(%(?:\(\w{1,64}\))?-?[\d.]{0,8}[a-z%])/).map((part, index) => {
    if (index % 2 === 0) return part;
    if (part === "%%") return "%";
    const [, name, specification] = /%(?:\((\w+)\))?(.*)/.exec(part) as string[];
    const value = name && isDict(values) ? values.get(name) : unused.next().value;
    return formatField(value, specification.startsWith("-") ? specification : `>${specification}`);
  });
  return joined(parts);
}

export function contains(container: Value, item: Value): boolean {
  if (typeof container === "string") {
    spendOnSearch(container, asText(item));
    return container.includes(asText(item));
  }
  spendOn(item);
  if (container === null) throw new Error("nothing can be in None");
  return isDict(container) ? container.has(item) : itemsOf(container).some((each) => equals(each, item));
}

export const COMPARISONS: Readonly<Record<string, Operator>> = {
  "==": equals,
  "!=": (a, b) => !equals(a, b),
  "<": (a, b) => compare(a, b) < 0,
  "<=": (a, b) => compare(a, b) <= 0,
  ">": (a, b) => compare(a, b) > 0,
  ">=": (a, b) => compare(a, b) >= 0,
  in: (a, b) => contains(b, a),
  "not in": (a, b) => !contains(b, a),
};

export const subtract = arithmetic(
  "-",
  (a, b) => a - b,
  (a, b) => a - b,
);

/** From the loosest binding to the tightest. Jinja's all go from left to right, `**` too. */
export const ARITHMETIC: readonly Readonly<Record<string, Operator>>[] = [
  { "+": add, "-": subtract },
  { "~": (a, b) => add(str(a), str(b)) },
  {
    "*": multiply,
    "/": arithmetic("/", (a, b) => a / b),
    "//": arithmetic(
      "//",
      (a, b) => Math.floor(a / b),
      (a, b) => (a - modulo(a, b)) / b,
    ),
    "%": (a, b) => (typeof a === "string" ? interpolate(a, b) : remainder(a, b)),
  },
  { "**": arithmetic("**", (a, b) => a ** b, power) },
];
