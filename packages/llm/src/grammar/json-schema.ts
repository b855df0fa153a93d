export const JSON_TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"] as const;
export type JsonType = (typeof JSON_TYPES)[number];

export type JsonSchema = boolean | Keywords;

type Schemas = Readonly<Record<string, JsonSchema>>;
/** An integer past 2⁵³ is a `bigint`. */
type Numeric = number | bigint;

/** The keywords that have an effect: those of JSON Schema 2020-12, and their earlier forms. */
export interface Keywords {
  readonly $id?: string;
  readonly $anchor?: string;
  readonly $dynamicAnchor?: string;
  readonly $ref?: string;
  readonly $dynamicRef?: string;
  readonly $recursiveRef?: string;
  readonly allOf?: readonly JsonSchema[];
  readonly anyOf?: readonly JsonSchema[];
  readonly oneOf?: readonly JsonSchema[];
  readonly not?: JsonSchema;
  readonly if?: JsonSchema;
  readonly then?: JsonSchema;
  readonly else?: JsonSchema;
  readonly type?: JsonType | readonly JsonType[];
  /** OpenAPI's way of adding `null` to `type`. */
  readonly nullable?: boolean;
  readonly enum?: readonly unknown[];
  readonly const?: unknown;
  readonly minimum?: Numeric;
  readonly maximum?: Numeric;
  /** In draft 4 and OpenAPI 3.0, `true` makes `minimum` exclusive. */
  readonly exclusiveMinimum?: Numeric | boolean;
  readonly exclusiveMaximum?: Numeric | boolean;
  readonly multipleOf?: Numeric;
  readonly minLength?: Numeric;
  readonly maxLength?: Numeric;
  readonly pattern?: string;
  readonly format?: string;
  readonly prefixItems?: readonly JsonSchema[];
  /** Before 2020, a list here was `prefixItems`, and `additionalItems` was `items`. */
  readonly items?: JsonSchema | readonly JsonSchema[];
  readonly additionalItems?: JsonSchema;
  readonly unevaluatedItems?: JsonSchema;
  readonly minItems?: Numeric;
  readonly maxItems?: Numeric;
  readonly uniqueItems?: boolean;
  readonly contains?: JsonSchema;
  readonly minContains?: Numeric;
  readonly maxContains?: Numeric;
  readonly properties?: Schemas;
  readonly patternProperties?: Schemas;
  readonly additionalProperties?: JsonSchema;
  readonly unevaluatedProperties?: JsonSchema;
  readonly propertyNames?: JsonSchema;
  readonly required?: readonly string[];
  readonly minProperties?: Numeric;
  readonly maxProperties?: Numeric;
  readonly dependentRequired?: Readonly<Record<string, readonly string[]>>;
  readonly dependentSchemas?: Schemas;
  /** Before 2019, both of the above. */
  readonly dependencies?: Readonly<Record<string, JsonSchema | readonly string[]>>;
}

export function isRecord(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}
