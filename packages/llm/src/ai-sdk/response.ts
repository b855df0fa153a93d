import type {
  LanguageModelV3Content,
  LanguageModelV3GenerateResult,
  LanguageModelV3StreamPart,
  LanguageModelV3ToolCall,
} from "@ai-sdk/provider";
import type { Chunk, GenerationResult, ToolCall } from "../generation/result.js";
import { PROVIDER } from "./request.js";

type Ending = Pick<LanguageModelV3GenerateResult, "finishReason" | "usage" | "providerMetadata">;

export function endingOf({ finishReason, usage, timings, logprobs }: GenerationResult): Ending {
  const { promptTokens, cachedTokens, completionTokens, reasoningTokens } = usage;
  return {
    finishReason: { unified: finishReason === "abort" ? "other" : finishReason, raw: finishReason },
    usage: {
      inputTokens: {
        total: promptTokens,
        noCache: promptTokens - cachedTokens,
        cacheRead: cachedTokens,
        cacheWrite: undefined,
      },
      outputTokens: { total: completionTokens, text: completionTokens - reasoningTokens, reasoning: reasoningTokens },
    },
    // Through JSON, since that is what the SDK wants its metadata to be.
    providerMetadata: { [PROVIDER]: JSON.parse(JSON.stringify({ timings, logprobs })) },
  };
}

function callOf({ id, name, arguments: input }: ToolCall): LanguageModelV3ToolCall {
  return { type: "tool-call", toolCallId: id, toolName: name, input };
}

export function contentOf({ reasoning, text, toolCalls }: GenerationResult): LanguageModelV3Content[] {
  const prose = [{ type: "reasoning", text: reasoning } as const, { type: "text", text } as const];
  return [...prose.filter((part) => part.text !== ""), ...toolCalls.map(callOf)];
}

interface Block {
  readonly kind: "reasoning" | "text" | "tool-input";
  readonly id: string;
}

/** Turns chunks into the SDK's parts, where each run of reasoning, text or one call's input has a start and an end. */
export class StreamParts {
  readonly #callIds: string[] = [];
  #open: Block | undefined;
  #blocks = 0;

  *of({ reasoning, text, toolCalls = [] }: Chunk): Generator<LanguageModelV3StreamPart> {
    if (reasoning) yield* this.#prose("reasoning", reasoning);
    if (text) yield* this.#prose("text", text);
    for (const { index, id, name, arguments: delta } of toolCalls) {
      if (id !== undefined && name !== undefined) {
        yield* this.#close();
        this.#callIds[index] = id;
        this.#open = { kind: "tool-input", id };
        yield { type: "tool-input-start", id, toolName: name };
      }
      if (delta) yield { type: "tool-input-delta", id: this.#callIds[index], delta };
    }
  }

  *end(result: GenerationResult): Generator<LanguageModelV3StreamPart> {
    yield* this.#close();
    yield* result.toolCalls.map(callOf);
    yield { type: "finish", ...endingOf(result) };
  }

  *#prose(kind: "reasoning" | "text", delta: string): Generator<LanguageModelV3StreamPart> {
    if (this.#open?.kind !== kind) {
      yield* this.#close();
      this.#open = { kind, id: String(this.#blocks++) };
      yield { type: `${kind}-start`, id: this.#open.id };
    }
    yield { type: `${kind}-delta`, id: this.#open.id, delta };
  }

  *#close(): Generator<LanguageModelV3StreamPart> {
    if (this.#open) yield { type: `${this.#open.kind}-end`, id: this.#open.id };
    this.#open = undefined;
  }
}
