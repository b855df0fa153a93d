import type { GenerationResult } from "@plumbline/llm";
import { type Answers, prepareAnswers } from "../../core/answers.js";
import { type Endpoint, type Exchange, newId, type Reply, unixTime } from "../../core/exchange.js";
import { eventStream, NAMED_EVENTS, type Send } from "../../http/event-stream.js";
import { jsonText, verbatim } from "../../http/json-text.js";
import { invalid } from "../../http/parameters.js";
import { Items } from "./items.js";
import { type Body, conversationOf, RESPONSES, requestOf } from "./request.js";
import { ResponseStore } from "./store.js";
import { offersOf, withoutHosted } from "./tools.js";

/** Of a request's tools, and of its metadata, as JSON. A stream repeats them three times. */
const MAX_REPEATED_CHARACTERS = 2_000_000;

function repeated(param: string, value: object): object {
  const json = jsonText(value);
  if (json.length <= MAX_REPEATED_CHARACTERS) return verbatim(json);
  throw invalid(param, `it has ${json.length} characters; the limit is ${MAX_REPEATED_CHARACTERS}`);
}

/** A response repeats its request's settings. */
function settingsOf(body: Body, { name, options }: Answers): object {
  const { store, tool_choice, parallel_tool_calls, reasoning, text, truncation = "disabled" } = body;
  return {
    object: "response",
    created_at: unixTime(),
    model: name,
    instructions: body.instructions ?? null,
    previous_response_id: body.previous_response_id ?? null,
    max_output_tokens: body.max_output_tokens ?? null,
    temperature: options.temperature,
    top_p: options.topP ?? 1,
    tools: repeated("tools", withoutHosted(body.tools)),
    metadata: repeated("metadata", body.metadata),
    reasoning: { effort: null, summary: null, ...reasoning },
    text: { ...text, format: text.format ?? { type: "text" } },
    ...{ store, tool_choice, parallel_tool_calls, truncation },
    ...{ status: "in_progress", error: null, incomplete_details: null, usage: null },
  };
}

function endingOf({ finishReason, usage }: GenerationResult): { readonly status: string } & Record<string, unknown> {
  const isCut = finishReason === "length";
  return {
    status: isCut ? "incomplete" : "completed",
    ...(isCut ? { incomplete_details: { reason: "max_output_tokens" } } : { completed_at: unixTime() }),
    usage: {
      input_tokens: usage.promptTokens,
      input_tokens_details: { cached_tokens: usage.cachedTokens },
      output_tokens: usage.completionTokens,
      output_tokens_details: { reasoning_tokens: usage.reasoningTokens },
      total_tokens: usage.promptTokens + usage.completionTokens,
    },
  };
}

async function create(exchange: Exchange, store: ResponseStore): Promise<Reply> {
  const body = await exchange.read(RESPONSES);
  const { turns, tools } = conversationOf(body, store);
  const offers = offersOf(body.tools, tools);
  const answers = await prepareAnswers(exchange, requestOf(body, turns, offers));
  const head = { id: newId("resp_"), ...settingsOf(body, answers) };
  let count = 0;
  const eventOf = (type: string, fields: object): object => ({
    type: `response.${type}`,
    sequence_number: count++,
    ...fields,
  });

  async function produce(send: Send): Promise<object> {
    const say = (type: string, fields: object): void => send(eventOf(type, fields));
    const items = new Items(offers, say);
    const [result] = await answers.run((event) => {
      if ("part" in event) items.hear(event);
      if (event.type !== "start") return;
      for (const type of ["created", "in_progress"]) say(type, { response: { ...head, output: [] } });
    });
    const response = { ...head, ...endingOf(result), output: items.output };
    const { text: content, reasoning, toolCalls } = result;
    if (body.store)
      store.keep(response, { turns: [...turns, { role: "assistant", content, reasoning, toolCalls }], tools });
    say(response.status, { response });
    return response;
  }

  if (!body.stream) return produce(() => {});
  return eventStream(exchange.c, NAMED_EVENTS, produce, (thrown) => {
    const { code, message } = exchange.report(thrown);
    const error = { code: code ?? "server_error", message };
    return eventOf("failed", { response: { ...head, status: "failed", output: [], error } });
  });
}

/** OpenAI's Responses API. Each server has a store of its own. */
export function responseEndpoints(): Record<string, Endpoint> {
  const store = new ResponseStore();
  return {
    "/v1/responses": { POST: (exchange) => create(exchange, store), promptParam: "input" },
    "/v1/responses/:id": {
      GET: ({ c }) => verbatim(store.response(c.req.param("id") as string, "response_id").response),
      DELETE({ c }) {
        const id = c.req.param("id") as string;
        store.delete(id);
        return { id, object: "response", deleted: true };
      },
    },
  };
}
