const text = { type: "string", maxLength: 6 };

/** Each ends by itself, even when the model that fills it writes at random. */
export const SCHEMAS: Readonly<Record<string, object>> = {
  flags: { type: "object", properties: { a: { type: "boolean" }, b: { type: "null" } }, required: ["a", "b"] },
  optional: { type: "object", properties: { a: text, b: { type: "integer" }, 'é"\n': text }, required: ["b"] },
  length: { type: "string", minLength: 3, maxLength: 9 },
  pattern: { type: "string", pattern: '^(?!x)[^a-m]-["\\\\\\n].$' },
  patternAndLength: { type: "string", pattern: "ab|^c", minLength: 4, maxLength: 5 },
  formats: {
    type: "array",
    prefixItems: ["date", "time", "ipv4"].map((format) => ({ type: "string", format })),
    minItems: 3,
    items: false,
  },
  uuid: { type: "string", format: "uuid" },
  integer: { type: "integer", minimum: -17, exclusiveMaximum: 230, multipleOf: 7 },
  fraction: { type: "number", exclusiveMinimum: 0.25, maximum: 0.3 },
  number: { type: "number" },
  enum: { enum: ["a\\b", 'q"', "日本", 1.5, null, { x: [1] }] },
  narrowedEnum: { type: "string", enum: ["a", "bb", "ccc", 4], minLength: 2, pattern: "^[ab]" },
  list: { type: "array", items: { type: "integer", minimum: 0, maximum: 9 }, minItems: 2, maxItems: 5 },
  nullable: { type: "array", items: { type: ["string", "null"], maxLength: 2 }, maxItems: 3 },
  anyOf: { anyOf: [text, { type: "array", items: { const: true }, maxItems: 2 }] },
  allOf: {
    allOf: [
      { type: "object", properties: { n: { type: "integer", minimum: 3 } }, required: ["n"] },
      { properties: { n: { maximum: 5 }, s: text }, required: ["s"] },
    ],
  },
  oneOf: {
    oneOf: ["cat", "dog"].map((kind) => ({
      type: "object",
      properties: { kind: { const: kind }, [kind]: text },
      required: ["kind", kind],
      additionalProperties: false,
    })),
  },
  references: {
    $defs: { "a/b": { type: "integer", minimum: 10 } },
    type: "object",
    properties: { n: { $ref: "#/$defs/a~1b", maximum: 12 } },
    required: ["n"],
  },
  recursive: { type: "object", properties: { next: { anyOf: [{ $ref: "#" }, { type: "null" }] } }, required: ["next"] },
  record: {
    type: "object",
    properties: { a: { type: "null" } },
    propertyNames: { enum: ["a", "b", "c"] },
    additionalProperties: { type: "boolean" },
  },
};
