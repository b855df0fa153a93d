import type { Rule } from "../base/checks.js";
import { LlmError, quote } from "../base/errors.js";
import { exactNumber, parseJson, stringifyJson } from "../base/json.js";
import { isRecord, type Keywords } from "./json-schema.js";

type Validation<Output> =
  | { readonly value: Output; readonly issues?: undefined }
  | { readonly issues: readonly { readonly message: string }[] };

/** What is used of a Standard Schema (standardschema.dev), such as Zod's. It must be able to give its JSON Schema. */
export interface StandardSchema<Output = unknown> {
  readonly "~standard": {
    readonly vendor: string;
    readonly types?: { readonly output: Output } | undefined;
    readonly validate: (value: unknown) => Validation<Output> | Promise<Validation<Output>>;
    readonly jsonSchema?: { readonly input: (options: { readonly target: "draft-2020-12" }) => object };
  };
}

/** A Standard Schema, which gives the result its type, or a JSON Schema. */
export type Schema<Output = unknown> = StandardSchema<Output> | (object & { readonly "~standard"?: undefined });

export const SCHEMA: Rule = {
  expected: "a JSON Schema or a Standard Schema",
  // Some libraries' schemas are functions.
  accepts: (value) => isRecord(value) || (typeof value === "function" && "~standard" in value),
};

const MAX_SCHEMA_LENGTH = 500_000;

function standardOf(schema: Schema): StandardSchema["~standard"] | undefined {
  // Zod leaves a hidden `~standard` on the JSON Schemas that it makes, and those may have been changed since.
  return "$schema" in schema ? undefined : schema["~standard"];
}

/** A plain copy, which the caller can no longer change under a running request. */
export function jsonSchemaOf(schema: Schema): Keywords {
  const standard = standardOf(schema);
  if (standard && !standard.jsonSchema) {
    const problem = `This ${quote(standard.vendor)} schema cannot give its JSON Schema.`;
    throw new LlmError("bad-schema", problem, "use a library that can, such as Zod 4.2, or pass a JSON Schema.");
  }
  try {
    const text = stringifyJson(standard?.jsonSchema?.input({ target: "draft-2020-12" }) ?? schema);
    if (text.length > MAX_SCHEMA_LENGTH) throw new Error(`it is longer than the limit of ${MAX_SCHEMA_LENGTH}`);
    return parseJson(text) as Keywords;
  } catch (cause) {
    const problem = `The schema cannot be written as JSON Schema: ${quote((cause as Error).message)}.`;
    throw new LlmError("bad-schema", problem, "keep it small, to JSON's types, and use $ref for cycles.", { cause });
  }
}

/** A Standard Schema's number is no `bigint`, so it gets one only where a double would be another integer. */
function numberIfExact(literal: string): number | bigint {
  const exact = exactNumber(literal);
  const rounded = Number(exact);
  return typeof exact === "bigint" && Number.isFinite(rounded) && BigInt(rounded) === exact ? rounded : exact;
}

function valueIn(text: string, readNumber: (literal: string) => unknown): unknown {
  try {
    return parseJson(text, readNumber);
  } catch (cause) {
    const problem = `The answer ${quote(text)} is too large to be made a value: ${quote((cause as Error).message)}.`;
    throw new LlmError("invalid-output", problem, "bound its numbers and its depth in the schema.", { cause });
  }
}

/** The value of a finished answer. A Standard Schema may transform it, or hold it to code that no grammar has seen. */
export async function parseOutput(schema: Schema, text: string): Promise<unknown> {
  const standard = standardOf(schema);
  const value = valueIn(text, standard ? numberIfExact : exactNumber);
  const validation = (await standard?.validate(value)) ?? { value };
  if (!validation.issues) return validation.value;
  const problem = `The answer ${quote(text)} fails a check that its JSON Schema does not state: ${quote(validation.issues[0]?.message)}.`;
  throw new LlmError("invalid-output", problem, "state the check as a bound, a pattern or an enum, or ask again.");
}
