import { BOOLEAN, integer, ofType, oneOf, type Rule } from "../../base/checks.js";
import { LlmError, quote } from "../../base/errors.js";
import { isRecord, JSON_TYPES, type Keywords } from "./json-schema.js";

const SCHEMA: Rule = { expected: "a schema", accepts: (value) => typeof value === "boolean" || isRecord(value) };
const NUMBER: Rule = { expected: "a number", accepts: Number.isFinite };

function listOf(each: Rule): Rule {
  return {
    expected: `a list, each item ${each.expected}`,
    accepts: (value) => Array.isArray(value) && value.every((item) => each.accepts(item)),
  };
}

function oneOrListOf(each: Rule): Rule {
  return { expected: `${each.expected}, or a list of such`, accepts: (value) => listOf(each).accepts([value].flat()) };
}

const FORMS: Record<Exclude<keyof Keywords, "const">, Rule> = {
  $ref: ofType("string"),
  allOf: listOf(SCHEMA),
  anyOf: listOf(SCHEMA),
  oneOf: listOf(SCHEMA),
  type: oneOrListOf(oneOf(...JSON_TYPES)),
  nullable: BOOLEAN,
  enum: { expected: "a list", accepts: Array.isArray },
  minimum: NUMBER,
  maximum: NUMBER,
  exclusiveMinimum: NUMBER,
  exclusiveMaximum: NUMBER,
  multipleOf: NUMBER,
  minLength: integer(0),
  maxLength: integer(0),
  pattern: ofType("string"),
  format: ofType("string"),
  prefixItems: listOf(SCHEMA),
  items: oneOrListOf(SCHEMA),
  additionalItems: SCHEMA,
  minItems: integer(0),
  maxItems: integer(0),
  properties: {
    expected: "an object of schemas",
    accepts: (value) => isRecord(value) && listOf(SCHEMA).accepts(Object.values(value)),
  },
  required: listOf(ofType("string")),
  additionalProperties: SCHEMA,
  propertyNames: SCHEMA,
};

/** The rest of the standard's assertions. Any other key, such as `description`, asserts nothing. */
const UNENFORCED = [
  ...["not", "if", "$dynamicRef", "$recursiveRef", "uniqueItems", "contains", "unevaluatedItems"],
  ...["patternProperties", "minProperties", "maxProperties", "unevaluatedProperties"],
  ...["dependencies", "dependentRequired", "dependentSchemas"],
];

/** Checks the form of a schema's own keywords, and gives the names of those that cannot be enforced. */
export function checkKeywords(schema: Keywords): string[] {
  const entries = Object.entries(schema);
  for (const [name, value] of entries) {
    const form = Object.hasOwn(FORMS, name) ? FORMS[name as keyof typeof FORMS] : undefined;
    if (!form || form.accepts(value)) continue;
    const problem = `The schema's ${name} is ${quote(value)}; expected ${form.expected}.`;
    throw new LlmError("bad-schema", problem, "write it as JSON Schema 2020-12 does.");
  }
  const asserting = entries.filter(([name, value]) => name !== "uniqueItems" || value !== false);
  return asserting.map(([name]) => name).filter((name) => UNENFORCED.includes(name));
}
