import { joined, spend, spendOnSearch } from "./limits.js";
import { formatField, repr } from "./print.js";
import { asInteger, asText, type Callable, codePoints, isList, itemsOf, type Value, withParameters } from "./values.js";

// biome-ignore lint/suspicious/noControlCharactersInRegex: Python counts these as white space.
const SPACE = /[\t-\r\x1c- \x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000]/;
// biome-ignore lint/suspicious/noControlCharactersInRegex: Python breaks lines at these.
const LINE_BREAK = /(\r\n|[\n-\r\x1c-\x1e\x85\u2028\u2029])/;

export function strip(text: string, characters: Value, sides: "left" | "right" | "both" = "both"): string {
  const listed = typeof characters === "string" ? new Set(itemsOf(characters)) : undefined;
  const isStripped = (character: string): boolean => {
    spend();
    return listed ? listed.has(character) : SPACE.test(character);
  };
  const points = listed ? codePoints(text) : text;
  let [start, end] = [0, points.length];
  while (sides !== "right" && start < end && isStripped(points[start])) start++;
  while (sides !== "left" && start < end && isStripped(points[end - 1])) end--;
  const kept = points.slice(start, end);
  return typeof kept === "string" ? kept : kept.join("");
}

function split(text: string, separator: Value, most: Value = -1n): string[] {
  const limit = asInteger(most) < 0 ? Number.POSITIVE_INFINITY : asInteger(most);
  if (separator === undefined || separator === null) {
    const parts = strip(text, null, "left").split(new RegExp(`(${SPACE.source}+)`));
    const words = parts.filter((_, index) => index % 2 === 0 && index / 2 < limit);
    return [...words, parts.slice(2 * limit).join("")].filter((word) => word !== "");
  }
  const between = asText(separator);
  if (between === "") throw new Error("a text cannot be split at an empty separator");
  spendOnSearch(text, between);
  const parts = text.split(between);
  return parts.length > limit ? [...parts.slice(0, limit), parts.slice(limit).join(between)] : parts;
}

function rsplit(text: string, separator: Value, most: Value): string[] {
  const reversed = (each: string): string => [...itemsOf(each)].reverse().join("");
  const parts = split(reversed(text), typeof separator === "string" ? reversed(separator) : separator, most);
  return parts.reverse().map(reversed);
}

export function splitLines(text: string, keepEnds = false): string[] {
  const parts = text.split(LINE_BREAK);
  const lines = parts.flatMap((part, at) => (at % 2 ? [] : part + ((keepEnds && parts[at + 1]) || "")));
  return parts.at(-1) === "" ? lines.slice(0, -1) : lines;
}

export function replace(text: string, old: Value, replacement: Value, count?: Value): string {
  const parts = old === "" ? ["", ...(itemsOf(text) as string[]), ""] : split(text, old, count ?? undefined);
  return joined(parts, asText(replacement));
}

export function capitalize(text: string): string {
  return text.toLowerCase().replace(/^./su, (first) => first.toUpperCase());
}

/** Where `sought` is within `text[start:end]`, in code points. */
function find(method: "indexOf" | "lastIndexOf", text: string, sought: Value, start?: Value, end?: Value): bigint {
  spendOnSearch(text, asText(sought));
  const points = codePoints(text);
  const skipped = points.slice(0, asInteger(start ?? 0n)).length;
  const part = points.slice(skipped, asInteger(end ?? BigInt(points.length)));
  const within = typeof part === "string" ? part : part.join("");
  const at = within[method](asText(sought));
  return at < 0 ? -1n : BigInt(skipped + codePoints(within.slice(0, at)).length);
}

function found(at: bigint): bigint {
  if (at < 0) throw new Error("substring not found");
  return at;
}

function hasAffix(affixes: Value, has: (affix: string) => boolean): boolean {
  return (isList(affixes) ? itemsOf(affixes) : [affixes]).some((affix) => has(asText(affix)));
}

const format: Callable = ([text, ...positional], named) => {
  let next = 0;
  const parts = (text as string).split(/(\{\{|\}\}|\{[^{}]{0,64}\})/).map((part, index) => {
    if (index % 2 === 0) return part;
    if (part === "{{" || part === "}}") return part[0];
    const [, name, conversion, specification = ""] = /^\{([^!:]*)(![rs])?(?::(.*))?\}$/s.exec(part) ?? [];
    const value = /^\d*$/.test(name) ? positional[name === "" ? next++ : Number(name)] : named.get(name);
    if (value === undefined && !/^\w*$/.test(name ?? "!")) throw new Error(`the field ${part} is not supported`);
    return formatField(conversion === "!r" ? repr(value) : value, specification);
  });
  return joined(parts);
};

function method(names: string, body: (text: string, ...values: Value[]) => Value): Callable {
  return withParameters(`self ${names}`, (text, ...values) => body(text as string, ...values));
}

const matching = (pattern: RegExp): Callable => method("", (text) => pattern.test(text));

/** The methods of Python's `str`. Each takes the text first. */
export const STRING_METHODS: Readonly<Record<string, Callable>> = {
  strip: method("chars", (text, characters) => strip(text, characters)),
  lstrip: method("chars", (text, characters) => strip(text, characters, "left")),
  rstrip: method("chars", (text, characters) => strip(text, characters, "right")),
  split: method("sep maxsplit", split),
  rsplit: method("sep maxsplit", rsplit),
  splitlines: method("keepends", (text, keepEnds) => splitLines(text, Boolean(keepEnds))),
  partition: method("sep", (text, separator) => {
    const [before, after] = split(text, separator, 1n);
    return Object.freeze(after === undefined ? [text, "", ""] : [before, separator, after]);
  }),
  rpartition: method("sep", (text, separator) => {
    const [before, after] = rsplit(text, separator, 1n);
    return Object.freeze(after === undefined ? ["", "", text] : [before, separator, after]);
  }),
  join: method("", (text, items) => joined(itemsOf(items).map(asText), text)),
  replace: method("old new count", replace),
  format,
  startswith: method("", (text, prefixes, start = 0n) =>
    hasAffix(prefixes, (prefix) => text.slice(asInteger(start)).startsWith(prefix)),
  ),
  endswith: method("", (text, suffixes) => hasAffix(suffixes, (suffix) => text.endsWith(suffix))),
  removeprefix: method("", (text, prefix) => (text.startsWith(asText(prefix)) ? replace(text, prefix, "", 1n) : text)),
  removesuffix: method("", (text, suffix) =>
    text.endsWith(asText(suffix)) ? text.slice(0, text.length - asText(suffix).length) : text,
  ),
  find: method("", (text, sought, start, end) => find("indexOf", text, sought, start, end)),
  rfind: method("", (text, sought, start, end) => find("lastIndexOf", text, sought, start, end)),
  index: method("", (text, sought, start, end) => found(find("indexOf", text, sought, start, end))),
  rindex: method("", (text, sought, start, end) => found(find("lastIndexOf", text, sought, start, end))),
  count: method("", (text, sought) => BigInt(split(text, sought).length - 1)),
  upper: method("", (text) => text.toUpperCase()),
  lower: method("", (text) => text.toLowerCase()),
  capitalize: method("", capitalize),
  title: method("", (text) => text.replace(/\p{Cased}+/gu, capitalize)),
  isupper: method("", (text) => text === text.toUpperCase() && text !== text.toLowerCase()),
  islower: method("", (text) => text === text.toLowerCase() && text !== text.toUpperCase()),
  isspace: matching(new RegExp(`^${SPACE.source}+$`)),
  isdigit: matching(/^\p{Nd}+$/u),
  isalpha: matching(/^\p{L}+$/u),
  isalnum: matching(/^[\p{L}\p{N}]+$/u),
};
