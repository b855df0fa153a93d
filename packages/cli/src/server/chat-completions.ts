import type { Chunk, Generation, GenerationResult, ToolCallDelta } from "@plumbline/llm";
import { CHAT, messagesOf, templateOptionsOf, toolOptionsOf } from "./chat-request.js";
import { answer, type Choice, type Kind } from "./choices.js";
import type { Exchange } from "./exchange.js";
import { chatLogprobs } from "./logprobs.js";
import { modelFor } from "./models.js";
import { invalid, readParameters } from "./parameters.js";
import { optionsOf } from "./sampling.js";

const KIND: Kind = { idPrefix: "chatcmpl", whole: "chat.completion", piece: "chat.completion.chunk" };

/** OpenAI has no field for it. llama.cpp's clients read the first of these, and Ollama's the second. */
function reasoningFields(reasoning: string | undefined): object {
  return reasoning ? { reasoning_content: reasoning, reasoning } : {};
}

function callFields({ id, name, arguments: text }: Omit<ToolCallDelta, "index">): object {
  return { id, type: id === undefined ? undefined : "function", function: { name, arguments: text } };
}

function deltaOf({ text, reasoning, toolCalls = [] }: Chunk): object {
  const calls = toolCalls.map((call) => ({ index: call.index, ...callFields(call) }));
  return {
    ...(text !== "" && { content: text }),
    ...reasoningFields(reasoning),
    ...(calls.length > 0 && { tool_calls: calls }),
  };
}

function messageOf({ text, reasoning, toolCalls }: GenerationResult): object {
  const hasCalls = toolCalls.length > 0;
  return {
    role: "assistant",
    content: hasCalls && text === "" ? null : text,
    refusal: null,
    ...reasoningFields(reasoning),
    ...(hasCalls && { tool_calls: toolCalls.map(callFields) }),
  };
}

function choiceOf(generation: Generation, wantsLogprobs: boolean): Choice {
  const logprobsOf = (chunks: readonly Chunk[]): object | null => (wantsLogprobs ? chatLogprobs(chunks) : null);
  return {
    generation,
    opening: { delta: { role: "assistant", content: "", refusal: null } },
    piece(chunk) {
      const delta = deltaOf(chunk);
      return wantsLogprobs || Object.keys(delta).length > 0 ? { delta, logprobs: logprobsOf([chunk]) } : undefined;
    },
    closing: { delta: {} },
    whole: (result, chunks) => ({ message: messageOf(result), logprobs: logprobsOf(chunks) }),
  };
}

export function chatCompletions(exchange: Exchange): Promise<Response> {
  const body = readParameters(exchange.bytes, CHAT);
  if (body.top_logprobs > 0 && !body.logprobs) throw invalid("top_logprobs", "it needs logprobs to be true");
  const { name, model, chatDefaults } = modelFor(exchange.models, body.model, "generate");
  const messages = messagesOf(body);
  const shared = {
    ...toolOptionsOf(body),
    ...templateOptionsOf(body, chatDefaults),
    ...(body.max_completion_tokens && { maxTokens: body.max_completion_tokens }),
    logprobs: body.logprobs ? body.top_logprobs : undefined,
    signal: exchange.visit.signal,
  };
  const choices = Array.from({ length: body.n }, (_, index) => {
    const options = { ...optionsOf(body, model.vocabularySize, index), ...shared };
    return choiceOf(model.chat(messages, options), body.logprobs);
  });
  return answer(exchange, KIND, name, body, choices);
}
