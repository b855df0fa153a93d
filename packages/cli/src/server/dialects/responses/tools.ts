import type { Tool } from "@plumbline/llm";
import { z } from "zod";
import { type Choice, toolOf } from "../../core/request.js";
import { invalid, JSON_OBJECT, listOf, unsupported } from "../../http/parameters.js";

const PLAIN_TOOL = z.object({
  type: z.string(),
  name: z.string().optional(),
  description: z.string().nullish(),
  parameters: JSON_OBJECT.nullish(),
  strict: z.boolean().nullish(),
  format: z.object({ type: z.string(), syntax: z.string().optional(), definition: z.string().optional() }).nullish(),
});

export const TOOL = PLAIN_TOOL.extend({ tools: listOf(PLAIN_TOOL).optional() });

const NAMED = z.object({ type: z.enum(["function", "custom"]), name: z.string(), namespace: z.string().nullish() });

export const TOOL_CHOICE = z.union([
  z.enum(["auto", "none", "required"]),
  z.discriminatedUnion("type", [
    NAMED,
    z.object({ type: z.literal("allowed_tools"), mode: z.enum(["auto", "required"]), tools: listOf(NAMED) }),
  ]),
]);

/** A tool as the model is told of it, and what the client calls it. */
export interface Offer {
  readonly tool: Tool;
  readonly name: string;
  readonly namespace?: string;
  /** A custom tool takes free text. The model writes that as the argument `input`. */
  readonly isCustom: boolean;
}

const FREE_TEXT = { type: "object", properties: { input: { type: "string" } }, required: ["input"] };

/** Templates know no namespaces. */
export function flatName({ name, namespace }: { readonly name: string; readonly namespace?: string | null }): string {
  return namespace ? `${namespace}__${name}` : name;
}

function offerOf(given: z.output<typeof PLAIN_TOOL>, at: string, namespace?: string): Offer {
  const { type, name, format } = given;
  if (type !== "function" && type !== "custom") throw unsupported(at, type);
  if (name === undefined) throw invalid(at, "it has no name");
  const isCustom = type === "custom";
  const grammar = format?.definition && `Its input must follow this ${format.syntax} grammar:\n${format.definition}`;
  const asFunction = isCustom && {
    description: [given.description, grammar].filter(Boolean).join("\n"),
    parameters: FREE_TEXT,
  };
  return { tool: toolOf({ ...given, ...asFunction, name: flatName({ name, namespace }) }), name, namespace, isCustom };
}

/** Codex always lists a web search beside its own tools. Nothing here can search, so the model is not told of it. */
export function withoutSearch(tools: readonly z.output<typeof TOOL>[]): z.output<typeof TOOL>[] {
  const others = tools.filter(({ type }) => type !== "web_search");
  return others.length > 0 ? others : [...tools];
}

export function offersOf(tools: readonly z.output<typeof TOOL>[]): Offer[] {
  const offered = new Set(withoutSearch(tools));
  return tools.flatMap((tool, index) => {
    if (!offered.has(tool)) return [];
    if (tool.type !== "namespace") return offerOf(tool, `tools[${index}]`);
    return (tool.tools ?? []).map((inner, place) => offerOf(inner, `tools[${index}].tools[${place}]`, tool.name));
  });
}

export function choiceOf(choice: z.output<typeof TOOL_CHOICE>): Choice {
  if (typeof choice === "string") return choice;
  return choice.type === "allowed_tools"
    ? { mode: choice.mode, names: choice.tools.map(flatName) }
    : { name: flatName(choice) };
}
