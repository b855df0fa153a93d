import type { Delta, Reply, ReplyReader } from "../generation/reply.js";
import type { ToolCallDelta } from "../generation/result.js";
import type { Value } from "../grammar/terms.js";
import type { ChatPrompt } from "./prompt.js";
import { Reader, type Reading, type Write } from "./reader.js";
import type { Reasoning } from "./reasoning.js";
import { type Calls, callsOf, grammarOf, markedOpenings, type ReplyShape } from "./shape.js";
import type { CallReader, WholeCall } from "./tools/read.js";

/** No call is longer than this before its arguments. */
const MAX_HEAD_LENGTH = 400;

export async function chatReply(
  { reasoning, calling, controls }: ChatPrompt,
  answer: Value | undefined,
): Promise<Reply> {
  const calls = calling && callsOf(calling);
  const shape = { reasoning, answer, calls };
  const reading = calls && (await import("./tools/on-use.js"));
  return {
    grammar: answer || calls ? grammarOf(shape, controls.values()) : undefined,
    reader: new ReplyParser(shape, calls && (await reading?.CallReader.load(calls.syntax, calls.tools))),
  };
}

function newCallId(): string {
  const bytes = crypto.getRandomValues(new Uint8Array(12));
  return `call_${Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("")}`;
}

/** Splits what a model writes, as it comes, into reasoning, text and tool calls. */
class ReplyParser implements ReplyReader {
  readonly #input = new Reader();
  readonly #shape: ReplyShape;
  readonly #callReader: CallReader | undefined;
  readonly #reading: Reading;
  #text = "";
  #reasoning = "";
  #toolCalls: ToolCallDelta[] = [];
  #callCount = 0;
  #isReasoning = false;

  constructor(shape: ReplyShape, callReader: CallReader | undefined) {
    this.#shape = shape;
    this.#callReader = callReader;
    this.#reading = this.#read();
    this.#reading.next();
  }

  get isReasoning(): boolean {
    return this.#isReasoning;
  }

  get holding(): boolean {
    return this.#input.holding;
  }

  push(text: string, { last = false } = {}): Delta {
    this.#input.append(text);
    if (last) this.#input.end();
    this.#reading.next();
    const delta = { text: this.#text, reasoning: this.#reasoning, toolCalls: this.#toolCalls };
    this.#toolCalls = [];
    this.#text = "";
    this.#reasoning = "";
    return delta;
  }

  *#read(): Reading {
    const { reasoning, calls } = this.#shape;
    const { opens = [], closes = [] } = reasoning?.text ?? {};
    const ends = [...markedOpenings(this.#shape), ...closes];
    const input = this.#input;
    const write = (text: string): void => {
      this.#text += text;
    };
    for (let isFirst = true; ; isFirst = false) {
      if (reasoning && ((isFirst && reasoning.opened) || (yield* input.skips([reasoning.open])))) {
        yield* this.#readReasoning(reasoning);
        if (reasoning.text) continue;
      } else if (reasoning && isFirst && (yield* input.skips([reasoning.close]))) yield* input.skipSpace();

      if (calls && (yield* input.startsWith(calls.openings, { trim: true }))) break;
      yield* input.skips(opens);
      yield* input.copyUntil(ends, write, { trim: ends.length > 0 });
      if (!(yield* input.skips(closes))) break;
    }
    yield* (this.#callReader as CallReader).read(input, (name) => this.#startCall(name));
  }

  #startCall(name: string): Write {
    const index = this.#callCount++;
    this.#toolCalls.push({ index, id: newCallId(), name, arguments: "" });
    return (more) => {
      if (more === "") return;
      const latest = this.#toolCalls.pop() ?? { index, arguments: "" };
      this.#toolCalls.push({ ...latest, arguments: latest.arguments + more });
    };
  }

  *#readReasoning({ close }: Reasoning): Reading {
    const input = this.#input;
    const { calls } = this.#shape;
    const ends = [close, ...(calls && !calls.syntax.unmarked ? calls.openings : [])];
    const write = (text: string): void => {
      this.#reasoning += text;
    };
    this.#isReasoning = true;
    yield* input.skipSpace();
    for (;;) {
      yield* input.copyUntil(ends, write, { trim: true });
      if (yield* input.skips([close])) break;
      const final = yield* this.#finalCalls(close);
      for (const call of final) this.#startCall(call.name)(call.arguments);
      if (final.length > 0) input.take();
      else write(input.take(input.unread.search(/\S/) + 1));
    }
    this.#isReasoning = false;
    yield* input.skipSpace();
  }

  /** What looks like calls within reasoning is only that if it ends the answer, so it is held back until that is known. */
  *#finalCalls(close: string): Reading<readonly WholeCall[]> {
    const [input, reader] = [this.#input, this.#callReader as CallReader];
    const attempt = reader.attempt();
    for (let given = 0; ; yield) {
      const { failed, unread } = attempt.push(input.unread.slice(given));
      given = input.unread.length;
      if (failed || unread.includes(close) || unread.length > MAX_HEAD_LENGTH) return [];
      if (input.ended) break;
    }
    const [{ calls, isWithinCall, unread }, { tools, parallel }] = [attempt, this.#shape.calls as Calls];
    const areAllowed = (parallel || calls.length === 1) && calls.every(({ name }) => tools.has(name));
    return areAllowed && !isWithinCall && reader.closes(unread) ? calls : [];
  }
}
