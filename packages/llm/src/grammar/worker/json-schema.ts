import { LlmError, quote } from "../../base/errors.js";

export const JSON_TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"] as const;
export type JsonType = (typeof JSON_TYPES)[number];

export type JsonSchema = boolean | Keywords;

/** The keywords that are enforced. */
export interface Keywords {
  readonly $ref?: string;
  readonly allOf?: readonly JsonSchema[];
  readonly anyOf?: readonly JsonSchema[];
  readonly oneOf?: readonly JsonSchema[];
  readonly type?: JsonType | readonly JsonType[];
  /** OpenAPI's way of adding `null` to `type`. */
  readonly nullable?: boolean;
  readonly enum?: readonly unknown[];
  readonly const?: unknown;
  readonly minimum?: number;
  readonly maximum?: number;
  readonly exclusiveMinimum?: number;
  readonly exclusiveMaximum?: number;
  readonly multipleOf?: number;
  readonly minLength?: number;
  readonly maxLength?: number;
  readonly pattern?: string;
  readonly format?: string;
  readonly prefixItems?: readonly JsonSchema[];
  /** Before 2020, a list here was `prefixItems`, and `additionalItems` was `items`. */
  readonly items?: JsonSchema | readonly JsonSchema[];
  readonly additionalItems?: JsonSchema;
  readonly minItems?: number;
  readonly maxItems?: number;
  readonly properties?: Readonly<Record<string, JsonSchema>>;
  readonly required?: readonly string[];
  readonly additionalProperties?: JsonSchema;
  readonly propertyNames?: JsonSchema;
}

export function isRecord(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

export function typeOf(value: unknown): JsonType {
  if (value === null) return "null";
  if (Array.isArray(value)) return "array";
  return Number.isInteger(value) ? "integer" : (typeof value as JsonType);
}

/** The types that one schema's own keywords name, if they name any. */
export function namedTypes({ type, nullable }: Keywords): JsonType[] | undefined {
  return type === undefined ? undefined : [type, nullable ? (["null"] as const) : []].flat();
}

/** The values that one schema's own keywords list, if they list any. */
export function listedValues(schema: Keywords): readonly unknown[] | undefined {
  return "const" in schema ? [schema.const] : schema.enum;
}

/** Follows a `$ref` within its document. Nothing is ever fetched. */
export function resolve(reference: string, document: JsonSchema): JsonSchema {
  const [origin, ...path] = reference.split("/");
  let target: unknown = origin === "#" ? document : undefined;
  for (const step of path) {
    const key = decodeURIComponent(step).replaceAll("~1", "/").replaceAll("~0", "~");
    target = Object.hasOwn(Object(target), key) ? (target as Record<string, unknown>)[key] : undefined;
  }
  if (typeof target === "boolean" || isRecord(target)) return target;
  const problem = `The schema's $ref ${quote(reference)} leads to no schema; expected a pointer such as "#/$defs/name".`;
  throw new LlmError("bad-schema", problem, "put what it refers to under $defs.");
}
