import { BOOLEAN, ofType, oneOf, type Rule } from "../../base/checks.js";
import { quote } from "../../base/errors.js";
import { isRecord, JSON_TYPES, type JsonSchema, type Keywords } from "../json-schema.js";

const isNumber = (value: unknown): value is number | bigint => typeof value === "number" || typeof value === "bigint";

const SCHEMA: Rule = { expected: "a schema", accepts: (value) => typeof value === "boolean" || isRecord(value) };
const STRING = ofType("string");
const NUMBER: Rule = { expected: "a number", accepts: isNumber };
const COUNT: Rule = {
  expected: "an integer of 0 or more",
  accepts: (value) => isNumber(value) && Number.isInteger(Number(value)) && value >= 0,
};

function listOf(each: Rule): Rule {
  return {
    expected: `a list, each item ${each.expected}`,
    accepts: (value) => Array.isArray(value) && value.every((item) => each.accepts(item)),
  };
}

function objectOf(each: Rule): Rule {
  return {
    expected: `an object, each value ${each.expected}`,
    accepts: (value) => isRecord(value) && listOf(each).accepts(Object.values(value)),
  };
}

function either(a: Rule, b: Rule): Rule {
  return { expected: `${a.expected}, or ${b.expected}`, accepts: (value) => a.accepts(value) || b.accepts(value) };
}

const TYPE = oneOf(...JSON_TYPES);
const SCHEMAS = listOf(SCHEMA);

const FORMS: Record<Exclude<keyof Keywords, "const">, Rule> = {
  $id: STRING,
  $anchor: STRING,
  $dynamicAnchor: STRING,
  $ref: STRING,
  $dynamicRef: STRING,
  $recursiveRef: STRING,
  allOf: SCHEMAS,
  anyOf: SCHEMAS,
  oneOf: SCHEMAS,
  not: SCHEMA,
  if: SCHEMA,
  // biome-ignore lint/suspicious/noThenProperty: the keyword's name.
  then: SCHEMA,
  else: SCHEMA,
  type: either(TYPE, listOf(TYPE)),
  nullable: BOOLEAN,
  enum: { expected: "a list", accepts: Array.isArray },
  minimum: NUMBER,
  maximum: NUMBER,
  exclusiveMinimum: either(NUMBER, BOOLEAN),
  exclusiveMaximum: either(NUMBER, BOOLEAN),
  multipleOf: { expected: "a number above 0", accepts: (value) => isNumber(value) && value > 0 },
  minLength: COUNT,
  maxLength: COUNT,
  pattern: STRING,
  format: STRING,
  prefixItems: SCHEMAS,
  items: either(SCHEMA, SCHEMAS),
  additionalItems: SCHEMA,
  unevaluatedItems: SCHEMA,
  minItems: COUNT,
  maxItems: COUNT,
  uniqueItems: BOOLEAN,
  contains: SCHEMA,
  minContains: COUNT,
  maxContains: COUNT,
  properties: objectOf(SCHEMA),
  patternProperties: objectOf(SCHEMA),
  additionalProperties: SCHEMA,
  unevaluatedProperties: SCHEMA,
  propertyNames: SCHEMA,
  required: listOf(STRING),
  minProperties: COUNT,
  maxProperties: COUNT,
  dependentRequired: objectOf(listOf(STRING)),
  dependentSchemas: objectOf(SCHEMA),
  dependencies: objectOf(either(SCHEMA, listOf(STRING))),
};

/** Those whose absence narrows no other keyword, as that of `properties` narrows `additionalProperties`. */
const SELF_CONTAINED = /^(type|enum|required|pattern|format|multipleOf|uniqueItems|(min|max)(?!Contains)|exclusiveM)/;

export interface Misfit {
  readonly name: string;
  readonly what: string;
  readonly isSelfContained: boolean;
}

/** A schema's own keywords that have the wrong form. Any other key, such as `description`, asserts nothing. */
export function misfitsOf(schema: Keywords): Misfit[] {
  return Object.entries(schema).flatMap(([name, value]) => {
    const form = Object.hasOwn(FORMS, name) ? FORMS[name as keyof typeof FORMS] : undefined;
    if (!form || form.accepts(value)) return [];
    const what = `a keyword of the wrong form (${name} is ${quote(value)}; expected ${form.expected})`;
    return { name, what, isSelfContained: SELF_CONTAINED.test(name) };
  });
}

/** The schemas of an array's first items, and of the rest. */
export function tupleOf({ prefixItems = [], items, additionalItems }: Keywords): [readonly JsonSchema[], JsonSchema?] {
  return Array.isArray(items) ? [items, additionalItems] : [prefixItems, items as JsonSchema | undefined];
}

/** What must hold where each property is present. */
export function dependenciesOf({
  dependentRequired = {},
  dependentSchemas = {},
  dependencies = {},
}: Keywords): [string, JsonSchema][] {
  return [dependentRequired, dependentSchemas, dependencies]
    .flatMap((each) => Object.entries(each))
    .map(([name, demand]) => [name, Array.isArray(demand) ? { required: demand } : (demand as JsonSchema)]);
}
