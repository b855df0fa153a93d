import type { GenerationResult } from "@plumbline/llm";
import { type Answers, prepareAnswers } from "../../core/answers.js";
import { isWhole, type Part } from "../../core/events.js";
import { type Dialect, type Exchange, newId, type Reply } from "../../core/exchange.js";
import { modelForTokens, tokensOf } from "../../core/tokens.js";
import type { Failure } from "../../http/api-error.js";
import { eventStream, NAMED_EVENTS, type Send } from "../../http/event-stream.js";
import { verbatim } from "../../http/json-text.js";
import { COUNT, MESSAGES, refusePrefill, requestOf, SEALED } from "./request.js";

const ERROR_TYPES: Readonly<Record<number, string>> = {
  401: "authentication_error",
  403: "permission_error",
  404: "not_found_error",
  413: "request_too_large",
  429: "rate_limit_error",
  500: "api_error",
  503: "overloaded_error",
};

/** By Anthropic's own words, Claude Code knows to compact a chat, or to try again without a field. */
function wordingOf({ message, code, param }: Failure): string {
  if (code === "context_length_exceeded") return `prompt is too long: ${message}`;
  const isField = code === "unsupported_parameter" && /^[\w.]{1,100}$/.test(param ?? "");
  return isField ? `${param}: Extra inputs are not permitted. ${message}` : message;
}

/** The SDK's tool runner asks for a thread, and on this answer sends whole conversations instead. */
const NO_THREADS = { details: { error_code: "thread_unsupported_request" } };

function errorBody(failure: Failure): object {
  const type = ERROR_TYPES[failure.status] ?? "invalid_request_error";
  return {
    type: "error",
    error: { type, message: wordingOf(failure), ...(failure.param === "thread" && NO_THREADS) },
    request_id: null,
  };
}

function endingOf({ finishReason, stopString, usage }: GenerationResult, { maxTokens }: Answers["options"]): object {
  const atLength = usage.completionTokens === maxTokens ? "max_tokens" : "model_context_window_exceeded";
  const atStop = stopString ? "stop_sequence" : "end_turn";
  const reason = finishReason === "tool-calls" ? "tool_use" : finishReason === "length" ? atLength : atStop;
  return { stop_reason: reason, stop_sequence: stopString ?? null };
}

/** `input_tokens` leaves out those that were cached. */
function usageOf({
  promptTokens = 0,
  cachedTokens = 0,
  completionTokens = 0,
}: Partial<GenerationResult["usage"]>): object {
  return {
    input_tokens: promptTokens - cachedTokens,
    cache_creation_input_tokens: 0,
    cache_read_input_tokens: cachedTokens,
    output_tokens: completionTokens,
  };
}

/** Sends the stream's events, and gives the message that they add up to. */
async function narrate({ name, prompts, options, run }: Answers, isSealed: boolean, send: Send): Promise<object> {
  const head = { id: newId("msg_"), type: "message", role: "assistant", model: name };
  const content: object[] = [];
  const signatureOf = ({ text }: Part): string =>
    isSealed ? SEALED + Buffer.from(text).toString("base64") : "unsigned";

  function blockOf(part: Part): object {
    const { kind, id, text } = part;
    if (kind === "text") return { type: "text", text };
    if (kind === "call") return { type: "tool_use", id, name: part.name, input: isWhole(part) ? verbatim(text) : {} };
    return { type: "thinking", thinking: isSealed ? "" : text, signature: text && signatureOf(part) };
  }

  const [result] = await run((event) => {
    // A client that did not ask for thinking reads the first block as the answer.
    if ("part" in event && event.part.kind === "reasoning" && !options.thinking) return;
    const index = content.length;
    const say = (delta: object): void => send({ type: "content_block_delta", index, delta });
    if (event.type === "start") {
      const usage = usageOf({ promptTokens: prompts[0].tokens.length });
      send({ type: "message_start", message: { ...head, content: [], stop_reason: null, stop_sequence: null, usage } });
    } else if (event.type === "open") {
      send({ type: "content_block_start", index, content_block: blockOf(event.part) });
    } else if (event.type === "delta") {
      const { part, text } = event;
      if (part.kind === "text") say({ type: "text_delta", text });
      else if (part.kind === "call") say({ type: "input_json_delta", partial_json: text });
      else if (!isSealed) say({ type: "thinking_delta", thinking: text });
    } else if (event.type === "close") {
      if (event.part.kind === "reasoning") say({ type: "signature_delta", signature: signatureOf(event.part) });
      send({ type: "content_block_stop", index });
      content.push(blockOf(event.part));
    }
  });
  const [ending, usage] = [endingOf(result, options), usageOf(result.usage)];
  send({ type: "message_delta", delta: ending, usage });
  send({ type: "message_stop" });
  return { ...head, content, ...ending, usage };
}

async function messages(exchange: Exchange): Promise<Reply> {
  const body = await exchange.read(MESSAGES);
  refusePrefill(body);
  const answers = await prepareAnswers(exchange, requestOf(body));
  const isSealed = body.thinking?.display === "omitted";
  const produce = (send: Send): Promise<object> => narrate(answers, isSealed, send);
  if (!body.stream) return produce(() => {});
  const framing = { ...NAMED_EVENTS, heartbeat: NAMED_EVENTS.frame({ type: "ping" }) };
  return eventStream(exchange.c, framing, produce, (error) => errorBody(exchange.report(error)));
}

async function countTokens(exchange: Exchange): Promise<Reply> {
  const request = requestOf(await exchange.read(COUNT));
  const served = await modelForTokens(exchange, request.model);
  return { input_tokens: (await tokensOf(exchange, served, request)).length };
}

export const ANTHROPIC: Dialect = {
  endpoints: { "/v1/messages": { POST: messages }, "/v1/messages/count_tokens": { POST: countTokens } },
  claims: ({ req }) => req.path.startsWith("/v1/messages") || req.header("anthropic-version") !== undefined,
  errorBody,
};
