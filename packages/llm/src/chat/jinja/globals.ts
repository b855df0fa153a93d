import { OverLimit, spend } from "./limits.js";
import { str } from "./print.js";
import {
  Attributes,
  asInteger,
  asText,
  type Callable,
  type Dict,
  isDict,
  itemsOf,
  type List,
  type Value,
} from "./values.js";

/** The same as in Jinja's own sandbox. */
const MAX_RANGE = 100_000;

/** A template has called `raise_exception`. */
export class Refusal extends Error {}

const range: Callable = (bounds) => {
  const [start, stop, step = 1] = (bounds.length === 1 ? [0n, ...bounds] : bounds).map(asInteger);
  const length = Math.max(0, Math.ceil((stop - start) / step));
  if (length > MAX_RANGE) throw new OverLimit(`it asked for a range of ${length}; the limit is ${MAX_RANGE}`);
  spend(length);
  return Array.from({ length }, (_, index) => BigInt(start + index * step));
};

function dict([from]: List, named: Dict): Map<Value, Value> {
  const pairs = itemsOf(from).map((each) => (isDict(from) ? [each, from.get(each)] : itemsOf(each)));
  return new Map([...(pairs as [Value, Value][]), ...named]);
}

const MONTHS = "January February March April May June July August September October November December".split(" ");
const WEEKDAYS = "Sunday Monday Tuesday Wednesday Thursday Friday Saturday".split(" ");
const SHORTHANDS: Readonly<Record<string, string>> = { F: "%Y-%m-%d", T: "%H:%M:%S", R: "%H:%M", D: "%m/%d/%y" };

function strftime(format: string, now: Date): string {
  spend(format.length);
  const [month, weekday, hours] = [MONTHS[now.getMonth()], WEEKDAYS[now.getDay()], now.getHours()];
  const fields: Readonly<Record<string, string | number>> = {
    ...{ Y: now.getFullYear(), y: now.getFullYear() % 100, m: now.getMonth() + 1, d: now.getDate() },
    ...{ B: month, b: month.slice(0, 3), A: weekday, a: weekday.slice(0, 3), e: String(now.getDate()).padStart(2) },
    ...{ H: hours, I: hours % 12 || 12, M: now.getMinutes(), S: now.getSeconds(), p: hours < 12 ? "AM" : "PM" },
    // Python's `now()` has no time zone.
    ...{ z: "", Z: "", "%": "%" },
  };
  return format.replace(/%(-?)(.)/g, (directive, unpadded, letter) => {
    if (SHORTHANDS[letter]) return strftime(SHORTHANDS[letter], now);
    const field = fields[letter] ?? directive;
    return typeof field === "number" && !unpadded ? String(field).padStart(2, "0") : String(field);
  });
}

/** What transformers gives every template. */
export const GLOBALS: Readonly<Record<string, Callable>> = {
  range,
  dict,
  namespace: (positional, named) => new Attributes(dict(positional, named)),
  strftime_now: ([format]) => strftime(asText(format), new Date()),
  raise_exception([reason]) {
    throw new Refusal(str(reason));
  },
};
