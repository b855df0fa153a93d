import { joined, spend, spendOn } from "./limits.js";
import { compare, type Dict, isDict, isList, type List, mistyped, typeName, type Value } from "./values.js";

// U+FDD0 and U+FDD1 stand in for the start of a control token (see `ControlGuard`), so they are never escaped.
const UNPRINTABLE = /[\\']|(?![ \ufdd0\ufdd1])[\p{C}\p{Z}]/gu;
const NOT_ASCII = /[\x7f-\ufdcf\ufdd2-\uffff]/g;
const ESCAPES: Readonly<Record<string, string>> = { "\\": "\\\\", "\n": "\\n", "\r": "\\r", "\t": "\\t" };

const hex = (code: number, digits: number): string => code.toString(16).padStart(digits, "0");

function floatText(value: number): string {
  if (!Number.isFinite(value)) return String(value).replace("Infinity", "inf").toLowerCase();
  const size = Math.abs(value);
  if (size >= 1e16 || (size < 1e-4 && size > 0)) return value.toExponential().replace(/(?<=e[+-])\d$/, "0$&");
  return Object.is(value, -0) ? "-0.0" : Number.isInteger(value) ? `${value}.0` : String(value);
}

function quoted(text: string): string {
  const quote = text.includes("'") && !text.includes('"') ? '"' : "'";
  const escaped = text.replace(UNPRINTABLE, (character) => {
    if (character === "'") return quote === "'" ? "\\'" : character;
    const code = character.codePointAt(0) as number;
    return (
      ESCAPES[character] ??
      `\\${code < 256 ? `x${hex(code, 2)}` : code < 65536 ? `u${hex(code, 4)}` : `U${hex(code, 8)}`}`
    );
  });
  return quote + escaped + quote;
}

/** Python's `repr`. */
export function repr(value: Value): string {
  spendOn(value);
  if (typeof value === "string") return quoted(value);
  if (typeof value === "number") return floatText(value);
  if (typeof value === "boolean") return value ? "True" : "False";
  if (typeof value === "bigint") {
    spend(value.toString(16).length / 2);
    return String(value);
  }
  if (isDict(value)) {
    const pairs = Array.from(value, ([key, item]) => `${repr(key)}: ${repr(item)}`);
    return `{${joined(pairs, ", ")}}`;
  }
  if (!isList(value)) return value === null ? "None" : value === undefined ? "Undefined" : `<${typeName(value)}>`;
  const items = joined(value.map(repr), ", ");
  return Object.isFrozen(value) ? `(${items}${value.length === 1 ? "," : ""})` : `[${items}]`;
}

/** Python's `str`. What is undefined prints as nothing. */
export function str(value: Value): string {
  return typeof value === "string" ? value : value === undefined ? "" : repr(value);
}

export interface JsonStyle {
  readonly indent?: string;
  readonly separators?: readonly string[];
  readonly sortKeys?: boolean;
  readonly ensureAscii?: boolean;
}

/** Python's `json.dumps`. */
export function toJson(root: Value, style: JsonStyle = {}): string {
  const { indent, separators: [comma, colon] = [indent === undefined ? ", " : ",", ": "] } = style;
  function enclosed(open: string, items: readonly string[], close: string, margin: string): string {
    if (indent === undefined || items.length === 0) return open + joined(items, comma) + close;
    return open + margin + indent + joined(items, comma + margin + indent) + margin + close;
  }
  function pairs(dict: Dict): List[] {
    return style.sortKeys ? [...dict].sort(([a], [b]) => compare(a, b)) : [...dict];
  }
  function write(value: Value, margin: string): string {
    spendOn(value);
    const inner = (item: Value): string => write(item, margin + (indent ?? ""));
    if (isList(value)) return enclosed("[", value.map(inner), "]", margin);
    if (isDict(value)) {
      const name = (key: Value): string => inner(typeof key === "string" ? key : inner(key));
      const members = pairs(value).map(([key, item]) => name(key) + colon + inner(item));
      return enclosed("{", members, "}", margin);
    }
    if (typeof value === "bigint" || Number.isFinite(value)) return repr(value);
    if (value === null || typeof value === "boolean" || typeof value === "number") return String(value);
    const text = typeof value === "string" ? JSON.stringify(value) : mistyped("what JSON can hold", value);
    return style.ensureAscii ? text.replace(NOT_ASCII, (unit) => `\\u${hex(unit.charCodeAt(0), 4)}`) : text;
  }
  return write(root, "\n");
}

const ENTITIES: Readonly<Record<string, string>> = {
  "&": "&amp;",
  "<": "&lt;",
  ">": "&gt;",
  "'": "&#39;",
  '"': "&#34;",
};

export function escapeHtml(value: Value): string {
  spendOn(value);
  return str(value).replace(/[&<>'"]/g, (character) => ENTITIES[character]);
}

/** One field of `%` or `str.format`: a width, a precision and a type. */
export function formatField(value: Value, specification: string): string {
  const parts = /^([-<>]?)(0?)(\d{0,3})(?:\.(\d\d?))?([sdifr]?)$/.exec(specification);
  if (!parts) throw new Error(`the format ${repr(specification)} is not supported`);
  const [, align, zero, width, precision = "6", type] = parts;
  const whole = typeof value === "bigint" ? value : Math.trunc(Number(value));
  const texts: Record<string, () => string> = {
    f: () => Number(value).toFixed(Number(precision)),
    d: () => String(whole),
    i: () => String(whole),
    r: () => repr(value),
  };
  const text = texts[type]?.() ?? str(value);
  const isLeft = align ? align !== ">" : typeof value === "string";
  return isLeft ? text.padEnd(Number(width)) : text.padStart(Number(width), zero || " ");
}
