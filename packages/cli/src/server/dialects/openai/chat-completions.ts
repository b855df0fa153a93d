import type { Chunk, GenerationResult, ToolCallDelta } from "@plumbline/llm";
import { prepareAnswers } from "../../core/answers.js";
import type { Exchange, Reply } from "../../core/exchange.js";
import { logprobEntry, scoresOf } from "../../core/logprobs.js";
import { lazyList } from "../../http/json-text.js";
import { CHAT, chatRequestOf } from "./chat-request.js";
import { replyWithChoices } from "./choices.js";

type Call = Omit<ToolCallDelta, "index"> & { readonly index?: number };

/** OpenAI has no field for it. llama.cpp's clients read the first of these, and Ollama's the second. */
function reasoningFields(reasoning: string | undefined): object {
  return reasoning ? { reasoning_content: reasoning, reasoning } : {};
}

function toolCallFields(calls: readonly Call[]): object {
  const fieldsOf = ({ index, id, name, arguments: text }: Call): object => ({
    index,
    id,
    type: id === undefined ? undefined : "function",
    function: { name, arguments: text },
  });
  return { tool_calls: calls.map(fieldsOf) };
}

/** The older form, which has room for one call. */
function functionCallFields([{ name, arguments: text }]: readonly Call[]): object {
  return { function_call: { name, arguments: text } };
}

export async function chatCompletions(exchange: Exchange): Promise<Reply> {
  const body = await exchange.read(CHAT);
  const answers = await prepareAnswers(exchange, chatRequestOf(body));
  const { logprobs: wantsLogprobs, stream } = body;
  const isLegacy = body.functions.length > 0;
  const callFields = (calls: readonly Call[] = []): object | false =>
    calls.length > 0 && (isLegacy ? functionCallFields : toolCallFields)(calls);

  function piece(chunk: Chunk): object | undefined {
    if (!stream) return undefined;
    const { text, reasoning, toolCalls } = chunk;
    const delta = { ...(text !== "" && { content: text }), ...reasoningFields(reasoning), ...callFields(toolCalls) };
    if (wantsLogprobs) return { delta, logprobs: { content: [logprobEntry(scoresOf(chunk))], refusal: null } };
    return Object.keys(delta).length > 0 ? { delta } : undefined;
  }

  function whole({ text, reasoning, toolCalls, logprobs }: GenerationResult): object {
    const content = toolCalls.length > 0 && text === "" ? null : text;
    return {
      message: { role: "assistant", content, refusal: null, ...reasoningFields(reasoning), ...callFields(toolCalls) },
      logprobs: logprobs ? { content: lazyList(logprobs, logprobEntry), refusal: null } : null,
    };
  }

  return replyWithChoices(exchange, body, answers, {
    idPrefix: "chatcmpl-",
    objects: ["chat.completion", "chat.completion.chunk"],
    called: isLegacy ? "function_call" : "tool_calls",
    opening: () => [{ delta: { role: "assistant", content: "", refusal: null } }],
    piece,
    closing: { delta: {} },
    whole,
  });
}
