import type { ChatMessage, GenerationResult } from "@plumbline/llm";
import { prepareAnswers } from "../../core/answers.js";
import { isWhole, type Part } from "../../core/events.js";
import type { Exchange, Reply } from "../../core/exchange.js";
import { logprobEntry, scoresOf } from "../../core/logprobs.js";
import type { AnswerRequest } from "../../core/request.js";
import { eventStream, JSON_LINES, type Send } from "../../http/event-stream.js";
import { lazyList, verbatim } from "../../http/json-text.js";
import { contextOf } from "./context.js";
import { CHAT, chatRequestOf, GENERATE, generateRequestOf } from "./request.js";

/** Some of an answer, or all of it. */
interface Written {
  readonly text?: string;
  readonly reasoning?: string;
  readonly calls?: readonly object[];
}

/** How `chat` and `generate` differ. */
interface Wording {
  fields(written: Written): object;
  last?(result: GenerationResult): object;
}

export function nanoseconds(milliseconds: number): number {
  return Math.round(milliseconds * 1e6);
}

function headOf(model: string): object {
  return { model, created_at: new Date().toISOString() };
}

/** A request with no prompt loads its model, or with a `keep_alive` of 0 unloads it. */
async function moveModel({ models, visit }: Exchange, request: AnswerRequest, { fields }: Wording): Promise<Reply> {
  const name = await models.find(request.model, "generate");
  visit.enqueue(name, 1);
  const isLeaving = request.keepAlive === 0;
  await (isLeaving ? models.unload(name) : models.use(name, "tokenize", visit.signal, request.keepAlive));
  return { ...headOf(name), ...fields({}), done: true, done_reason: isLeaving ? "unload" : "load" };
}

async function reply(exchange: Exchange, request: AnswerRequest, stream: boolean, wording: Wording): Promise<Reply> {
  const started = performance.now();
  const { name, options, run } = await prepareAnswers(exchange, request);
  const loadMs = performance.now() - started;
  const calls: object[] = [];

  function endOf(result: GenerationResult, written: Written): object {
    const { finishReason, usage, timings } = result;
    return {
      ...headOf(name),
      ...wording.fields(written),
      done: true,
      done_reason: finishReason === "length" ? "length" : "stop",
      ...wording.last?.(result),
      total_duration: nanoseconds(performance.now() - started),
      load_duration: nanoseconds(loadMs),
      prompt_eval_count: usage.promptTokens,
      prompt_eval_duration: nanoseconds(timings.promptMs),
      eval_count: usage.completionTokens,
      eval_duration: nanoseconds(timings.decodeMs),
    };
  }

  /** A call goes out whole, with its arguments as an object, so one that was cut short is left out. */
  function callsIn(part: Part): object[] {
    if (part.kind !== "call" || !isWhole(part)) return [];
    calls.push({ id: part.id, function: { index: calls.length, name: part.name, arguments: verbatim(part.text) } });
    return calls.slice(-1);
  }

  if (!stream) {
    const [result] = await run((event) => event.type === "close" && callsIn(event.part));
    const logprobs = result.logprobs && lazyList(result.logprobs, logprobEntry);
    return { ...endOf(result, { ...result, calls }), logprobs };
  }

  const produce = (send: Send): Promise<unknown> =>
    run((event) => {
      const say = (written: Written, logprobs?: object): void =>
        send({ ...headOf(name), ...wording.fields(written), done: false, logprobs });
      if (event.type === "token") {
        const { chunk } = event;
        if (options.logprobs !== undefined) say(chunk, [logprobEntry(scoresOf(chunk))]);
        else if (chunk.text || chunk.reasoning) say(chunk);
      } else if (event.type === "close") {
        const made = callsIn(event.part);
        if (made.length > 0) say({ calls: made });
      } else if (event.type === "end") send(endOf(event.result, {}));
    });
  return eventStream(exchange.c, JSON_LINES, produce, (error) => ({ error: exchange.report(error).message }));
}

export async function chat(exchange: Exchange): Promise<Reply> {
  const body = await exchange.read(CHAT);
  const request = chatRequestOf(body);
  const fields = ({ text = "", reasoning, calls = [] }: Written): object => ({
    message: {
      role: "assistant",
      content: text,
      thinking: reasoning || undefined,
      ...(calls.length > 0 && { tool_calls: calls }),
    },
  });
  if (body.messages.length === 0) return moveModel(exchange, request, { fields });
  return reply(exchange, request, body.stream, { fields });
}

export async function generate(exchange: Exchange): Promise<Reply> {
  const body = await exchange.read(GENERATE);
  const request = generateRequestOf(body);
  const fields = ({ text = "", reasoning }: Written): object => ({ response: text, thinking: reasoning || undefined });
  function last({ text }: GenerationResult): object {
    if (body.raw) return {};
    const turns = [...(request.prompts[0] as ChatMessage[]), { role: "assistant", content: text }];
    return { context: verbatim(`[${contextOf(turns).join()}]`) };
  }
  if (body.prompt === "" && body.images.length === 0) return moveModel(exchange, request, { fields });
  return reply(exchange, request, body.stream, { fields, last });
}
