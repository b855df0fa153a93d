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
  defer_loading: z.boolean().nullish(),
  execution: z.string().nullish(),
  format: z.object({ type: z.string(), syntax: z.string().optional(), definition: z.string().optional() }).nullish(),
});

export const TOOL = PLAIN_TOOL.extend({ tools: listOf(PLAIN_TOOL).optional() });

export type GivenTool = z.output<typeof TOOL>;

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
  /** A `custom` tool takes free text, which the model writes as the argument `input`. A `tool_search` finds tools. */
  readonly type: "function" | "custom" | "tool_search";
}

/** Tools that OpenAI runs itself. Codex lists them beside its own, whatever the server. */
const HOSTED = ["web_search", "image_generation"];

const FREE_TEXT = { type: "object", properties: { input: { type: "string" } }, required: ["input"] };

/** Templates know no namespaces. */
export function flatName({ name, namespace }: { readonly name: string; readonly namespace?: string | null }): string {
  return namespace ? `${namespace}__${name}` : name;
}

function offerOf(given: z.output<typeof PLAIN_TOOL>, at: string, namespace?: string): Offer {
  const { type, name, format } = given;
  if (type === "tool_search" && given.execution === "client")
    return { tool: toolOf({ ...given, name: type }), name: type, type };
  if (type !== "function" && type !== "custom") throw unsupported(at, type);
  if (name === undefined) throw invalid(at, "it has no name");
  const grammar = format?.definition && `Its input must follow this ${format.syntax} grammar:\n${format.definition}`;
  const asFunction = type === "custom" && {
    description: [given.description, grammar].filter(Boolean).join("\n"),
    parameters: FREE_TEXT,
  };
  return { tool: toolOf({ ...given, ...asFunction, name: flatName({ name, namespace }) }), name, namespace, type };
}

/** The model is not told of hosted tools. A request that has no others plainly needs them, so it keeps them to be refused. */
export function withoutHosted(tools: readonly GivenTool[]): GivenTool[] {
  const others = tools.filter(({ type }) => !HOSTED.includes(type));
  return others.length > 0 ? others : [...tools];
}

function offersIn(tools: readonly GivenTool[], list: string, isWanted: (tool: GivenTool) => boolean): Offer[] {
  return tools.flatMap((tool, index) => {
    if (!isWanted(tool)) return [];
    const at = `${list}[${index}]`;
    if (tool.type !== "namespace") return offerOf(tool, at);
    return (tool.tools ?? []).flatMap((inner, place) =>
      isWanted(inner) ? offerOf(inner, `${at}.tools[${place}]`, tool.name) : [],
    );
  });
}

/** A deferred tool is offered once the conversation has `loaded` it. A tool's latest definition counts. */
export function offersOf(tools: readonly GivenTool[], loaded: readonly GivenTool[]): Offer[] {
  const kept = new Set(withoutHosted(tools));
  const isLeftOut = (tool: GivenTool): boolean => HOSTED.includes(tool.type) && !kept.has(tool);
  const later = offersIn(loaded, "input.tools", (tool) => !isLeftOut(tool));
  const latest = new Map(later.map((offer) => [offer.tool.name, offer]));
  const first = offersIn(tools, "tools", (tool) => !isLeftOut(tool) && !tool.defer_loading);
  return [...first.filter(({ tool }) => !latest.has(tool.name)), ...latest.values()];
}

export function choiceOf(choice: z.output<typeof TOOL_CHOICE>): Choice {
  if (typeof choice === "string") return choice;
  return choice.type === "allowed_tools"
    ? { mode: choice.mode, names: choice.tools.map(flatName) }
    : { name: flatName(choice) };
}
