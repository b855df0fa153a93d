import type { ChatMessage, ChatOptions, Tool } from "@plumbline/llm";
import { z } from "zod";
import { invalid, listOf } from "../http/parameters.js";
import type { ServedModel } from "./guests.js";

/** What every dialect's request for answers comes down to. */
export interface AnswerRequest {
  readonly model: string | undefined;
  /** Texts or token ids to continue, or one chat to answer. */
  readonly prompts: readonly (string | readonly number[] | readonly ChatMessage[])[];
  /** How many answers each prompt gets; by default 1. */
  readonly n?: number;
  /** What the client asked for. An option that is `undefined` was not. */
  readonly options: Omit<ChatOptions, "seed">;
  readonly seed?: number | bigint;
  /** The dialect's own defaults, for what neither the client, the server's flags nor the model's files set. */
  readonly defaults?: ChatOptions;
  /** How many milliseconds a model that was loaded on demand stays after this request. */
  readonly keepAlive?: number;
}

/** For llama.cpp, vLLM and Ollama, -1 is "no limit", or for a seed, "any". */
export const UNSET = -1;
export const MAX_TOP_LOGPROBS = 20;
const SEED_BITS = 53;

export const ANY_OBJECT: Record<string, unknown> = { type: "object" };

const STOP = z.string().max(1024);

/** Fields that dialects share, with their ranges. */
export const FIELDS = {
  model: z.string().optional(),
  temperature: z.number().min(0).max(2).optional(),
  top_p: z.number().min(0).max(1).optional(),
  top_k: z
    .int()
    .min(UNSET)
    .transform((count) => Math.max(0, count))
    .optional(),
  min_p: z.number().min(0).max(1).optional(),
  penalty: z.number().min(-2).max(2).optional(),
  repeat_penalty: z.number().min(0.01).max(100).optional(),
  repeat_last_n: z
    .int()
    .min(UNSET)
    .transform((count) => (count === UNSET ? Number.MAX_SAFE_INTEGER : count))
    .optional(),
  seed: z
    .union([z.bigint(), z.number().refine(Number.isInteger, "expected an integer")], "expected an integer")
    .optional(),
  stop: z
    .union([STOP, listOf(STOP, { max: 64 })], "expected a text or a list of texts")
    .transform((stops) => [stops].flat().filter((stop) => stop !== ""))
    .optional(),
  top_logprobs: z.int().min(0).max(MAX_TOP_LOGPROBS).optional(),
  effort: z.enum(["none", "minimal", "low", "medium", "high", "xhigh", "max"]),
  verbosity: z.enum(["low", "medium", "high"]),
};

/** Each of a prompt's answers has a seed of its own, or all would be the same. */
export function seedOf({ seed = UNSET }: AnswerRequest, answer: number): number | undefined {
  return seed === UNSET ? undefined : Number(BigInt.asUintN(SEED_BITS, BigInt(seed) + BigInt(answer)));
}

/** An effort of `none` turns thinking off. Another turns it on, and is given to the template. */
export function effortOptions(effort: string | null | undefined, verbosity?: string | null): ChatOptions {
  return {
    thinking: effort ? effort !== "none" : undefined,
    templateVariables: {
      ...(effort && effort !== "none" && { reasoning_effort: effort }),
      ...(verbosity && { verbosity }),
    },
  };
}

/** A client that says nothing gets what `--overflow` says. */
export function overflowOf(mayDrop: boolean | undefined): ChatOptions["overflow"] {
  if (mayDrop === undefined) return undefined;
  return mayDrop ? "drop-oldest" : "error";
}

/** A choice among tools: a mode, one tool's name, or a mode for some of them. */
export type Choice =
  | "auto"
  | "none"
  | "required"
  | { readonly name: string }
  | { readonly mode: "auto" | "required"; readonly names: readonly string[] };

export function toolOptions(tools: readonly Tool[], choice: Choice = "auto", parallel?: boolean): ChatOptions {
  const options = { tools, parallelToolCalls: parallel };
  if (typeof choice === "string") {
    if (tools.length > 0) return { ...options, toolChoice: choice };
    if (choice === "required") throw invalid("tool_choice", "it requires a call, and there are no tools");
    return {};
  }
  const names = new Set("name" in choice ? [choice.name] : choice.names);
  const chosen = tools.filter((tool) => names.has(tool.name));
  if (chosen.length < names.size) throw invalid("tool_choice", "it names a function that is not in tools");
  return "name" in choice ? { ...options, toolChoice: choice } : { ...options, tools: chosen, toolChoice: choice.mode };
}

/** Unlike the library's, an API's tool is not strict unless it says so. */
export function toolOf(given: {
  readonly name: string;
  readonly description?: string | null;
  readonly parameters?: Record<string, unknown> | null;
  readonly strict?: boolean | null;
}): Tool {
  const { name, description, parameters, strict } = given;
  return { name, description: description ?? undefined, parameters: parameters ?? undefined, strict: strict ?? false };
}

export function isChat(prompt: AnswerRequest["prompts"][number]): boolean {
  return typeof prompt[0] === "object";
}

/** The client's options win over the server's flags, those over the model's own settings, and those over the dialect's. */
export function optionsFor(
  request: Omit<AnswerRequest, "model">,
  { model, chatDefaults, lora }: ServedModel,
): ChatOptions {
  const flags = isChat(request.prompts[0]) ? chatDefaults : {};
  const layers: ChatOptions[] = [
    { temperature: 1 },
    request.defaults ?? {},
    model.recommendedSampling,
    flags,
    request.options,
  ];
  const set = layers.flatMap((layer) => Object.entries(layer)).filter(([, value]) => value !== undefined);
  const variables = layers.flatMap((layer) => layer.templateVariables ?? []);
  return {
    ...Object.fromEntries(set),
    // A client chooses an adapter only by the model's name, so that none can name a path.
    lora,
    ...(variables.length > 0 && { templateVariables: Object.assign({}, ...variables) }),
  };
}
