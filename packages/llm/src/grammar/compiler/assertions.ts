import { LlmError, quote } from "../../base/errors.js";
import { isRecord, type JsonType, type Keywords } from "../json-schema.js";
import { type Decimal, decimalOf, ONE } from "../values/decimal.js";
import { Overspent } from "../values/meter.js";
import { MAX_SCHEMA_DIGITS } from "../values/numbers.js";
import type { Side } from "../values/ranges.js";
import { FORMATS } from "./formats.js";
import { all, any, type Formula, ofType, required, size, TRUE, type Type, words } from "./formula.js";
import { matching } from "./patterns.js";

const INTEGER = all([ofType("number"), { kind: "multiple", on: "number", step: ONE, holds: true }]);

function typeFormula(type: JsonType): Formula {
  if (type === "integer") return INTEGER;
  return type === "boolean" ? ofType("true", "false") : ofType(type);
}

function numberOf(value: number | bigint): Decimal {
  if (String(value).length <= MAX_SCHEMA_DIGITS) return decimalOf(value);
  const problem = `A number in the schema has more than the limit of ${MAX_SCHEMA_DIGITS} digits.`;
  throw new LlmError("bad-schema", problem, "leave it out.");
}

/** Equality with one of these values. */
export function among(values: readonly unknown[]): Formula {
  const strings = values.filter((value) => typeof value === "string");
  const numbers = values.filter((value) => typeof value === "number" || typeof value === "bigint").map(numberOf);
  const others = values.flatMap((value): Formula | [] => {
    if (value === null || typeof value === "boolean") return ofType(String(value) as Type);
    if (Array.isArray(value)) {
      const items = value.map((item, index) => itemAt(index, among([item])));
      return all([ofType("array"), size("array", value.length, value.length), ...items]);
    }
    if (!isRecord(value)) return [];
    const names = Object.keys(value);
    const values = new Map(names.map((name) => [name, among([value[name]])]));
    const properties: Formula = { kind: "properties", on: "object", values };
    return all([ofType("object"), size("object", 0, names.length), required(...names), properties]);
  });
  if (strings.length > 0) others.push(all([ofType("string"), words(strings)]));
  if (numbers.length > 0)
    others.push(all([ofType("number"), { kind: "numbers", on: "number", values: numbers, holds: true }]));
  return any(others);
}

export function itemAt(index: number, value: Formula): Formula {
  return { kind: "items", on: "array", start: index, end: index + 1, value };
}

export function patternFormula(pattern: string): Formula {
  try {
    return { kind: "language", on: "string", automaton: matching(pattern) };
  } catch (error) {
    const reason = error instanceof Overspent ? "its automaton is past the limit of size" : (error as Error).message;
    return { kind: "unknown", on: "string", what: `the pattern ${quote(pattern)} (${quote(reason)})` };
  }
}

function formatFormula(name: string): Formula {
  if (!Object.hasOwn(FORMATS, name)) return TRUE;
  const { pattern, maxLength, check } = FORMATS[name];
  const checked: Formula = check ? { kind: "check", on: "string", name: check, holds: true } : TRUE;
  return all([patternFormula(`^(${pattern})$`), size("string", 0, maxLength), checked]);
}

function* boundsOf(
  limit: Keywords["minimum"],
  strictLimit: Keywords["exclusiveMinimum"],
  side: Side,
): Generator<Formula> {
  const bound = (value: number | bigint, exclusive: boolean): Formula => ({
    kind: "bound",
    on: "number",
    bound: { value: numberOf(value), exclusive },
    side,
  });
  if (limit !== undefined) yield bound(limit, strictLimit === true);
  if (strictLimit !== undefined && typeof strictLimit !== "boolean") yield bound(strictLimit, true);
}

const SIZES = [
  ["string", "Length"],
  ["array", "Items"],
  ["object", "Properties"],
] as const;

/** What the keywords that hold no schema assert. */
export function* assertionsOf(schema: Keywords): Generator<Formula> {
  const { type, nullable, multipleOf, pattern, format } = schema;
  if (type !== undefined) yield any([type, nullable ? (["null"] as const) : []].flat().map(typeFormula));
  if (schema.enum) yield among(schema.enum);
  if ("const" in schema) yield among([schema.const]);
  yield* boundsOf(schema.minimum, schema.exclusiveMinimum, 1);
  yield* boundsOf(schema.maximum, schema.exclusiveMaximum, -1);
  if (multipleOf !== undefined) yield { kind: "multiple", on: "number", step: numberOf(multipleOf), holds: true };
  if (pattern !== undefined) yield patternFormula(pattern);
  if (format !== undefined) yield formatFormula(format);
  if (schema.uniqueItems) yield { kind: "unique", on: "array" };
  if (schema.required) yield { kind: "required", on: "object", names: schema.required };
  if (schema.$recursiveRef !== undefined) yield { kind: "unknown", what: "$recursiveRef" };
  for (const [on, unit] of SIZES) {
    const [least, most] = [schema[`min${unit}`], schema[`max${unit}`]];
    if (least !== undefined || most !== undefined) yield size(on, Number(least ?? 0), Number(most ?? Infinity));
  }
}
