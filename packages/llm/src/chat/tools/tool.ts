import { BOOLEAN, checkOptions, ofType, oneOf, type Rule } from "../../base/checks.js";
import { LlmError, quote } from "../../base/errors.js";
import { isRecord, type Keywords } from "../../grammar/json-schema.js";
import { jsonSchemaOf, SCHEMA, type Schema } from "../../grammar/schema.js";
import type { CallSyntax } from "./syntax.js";

/** A function that the model may call. */
export interface Tool {
  /** Up to 128 letters, digits, `_`, `-` and `.`. */
  readonly name: string;
  readonly description?: string;
  /** The schema of its arguments, an object. By default it takes none. */
  readonly parameters?: Schema;
  /** `false` passes over the keywords of `parameters` that cannot be enforced. By default they are refused. */
  readonly strict?: boolean;
}

export interface ToolOptions {
  readonly tools?: readonly Tool[];
  /** Whether the model may call tools (`auto`, the default), may not, must, or must call this one. */
  readonly toolChoice?: "auto" | "none" | "required" | { readonly name: string };
  /** `false` allows one call in an answer. By default there may be several, if the model's syntax has room. */
  readonly parallelToolCalls?: boolean;
}

export interface OfferedTool {
  readonly name: string;
  readonly description?: string;
  readonly parameters: Keywords;
  readonly strict: boolean;
}

/** The calls that an answer may make. */
export interface Calling {
  /** Absent if the template has a syntax that is not known here. */
  readonly syntax: CallSyntax | undefined;
  readonly tools: readonly OfferedTool[];
  readonly required: boolean;
  readonly parallel: boolean;
}

const MAX_TOOLS = 128;
const NO_PARAMETERS: Keywords = { type: "object", properties: {} };

const NAME: Rule = {
  expected: "1 to 128 letters, digits, _, - and .",
  accepts: (value) => typeof value === "string" && /^[\w.-]{1,128}$/.test(value),
};
const TOOL_FIELDS: Record<keyof Tool, Rule> = {
  name: NAME,
  description: ofType("string"),
  parameters: SCHEMA,
  strict: BOOLEAN,
};

export const TOOL_RULES: Record<keyof ToolOptions, Rule> = {
  tools: {
    expected: `up to ${MAX_TOOLS} tools, each with a name of its own: ${NAME.expected}`,
    accepts(value) {
      if (!Array.isArray(value) || value.length > MAX_TOOLS) return false;
      return new Set(value.map((tool) => tool?.name).filter(NAME.accepts)).size === value.length;
    },
  },
  toolChoice: {
    expected: "auto, none, required, or { name }",
    accepts: (value) =>
      oneOf("auto", "none", "required").accepts(value) || (isRecord(value) && NAME.accepts(value.name)),
  },
  parallelToolCalls: BOOLEAN,
};

/** The tools that the model is told of. */
export function offeredTools({ tools = [], toolChoice = "auto" }: ToolOptions): OfferedTool[] {
  const names = tools.map(({ name }) => name);
  const isMet =
    typeof toolChoice === "object" ? names.includes(toolChoice.name) : toolChoice !== "required" || names.length > 0;
  if (!isMet) {
    const problem = `toolChoice is ${quote(toolChoice)}, but the tools are ${quote(names)}.`;
    throw new LlmError("bad-option", problem, "pass the tool that it asks for in `tools`.");
  }
  if (toolChoice === "none") return [];
  return tools.map((tool) => {
    checkOptions(tool, TOOL_FIELDS);
    const { name, description, parameters = NO_PARAMETERS, strict = true } = tool;
    const schema: Keywords & { $schema?: string } = jsonSchemaOf(parameters);
    // A schema library adds its dialect's URL, which tells the model nothing.
    const { $schema: _dialect, ...keywords } = schema;
    return { name, description, parameters: "$schema" in parameters ? schema : keywords, strict };
  });
}

export function callingOf(
  syntax: CallSyntax | undefined,
  offered: readonly OfferedTool[],
  options: ToolOptions,
): Calling {
  const { toolChoice = "auto", parallelToolCalls = true } = options;
  const named = typeof toolChoice === "object" ? offered.filter(({ name }) => name === toolChoice.name) : undefined;
  return { syntax, tools: named ?? offered, required: toolChoice !== "auto", parallel: parallelToolCalls && !named };
}

export function noToolSupport(problem: string): LlmError {
  const fix = "use a model of a family that the guide to tool calls lists, or pass its `chatTemplate`.";
  return new LlmError("no-tool-support", `The chat template ${problem}.`, fix);
}
