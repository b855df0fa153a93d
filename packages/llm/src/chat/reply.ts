import type { Delta, Reply } from "../generation/reply.js";
import type { ToolCallDelta } from "../generation/result.js";
import type { Value } from "../grammar/terms.js";
import { Reader, type Reading, type Write } from "./reader.js";
import type { Reasoning } from "./reasoning.js";
import { callsComeFirst, type ReplyShape } from "./shape.js";
import { SYNTAXES } from "./tools/syntaxes.js";

export function chatReply({ reasoning, calling }: ReplyShape, answer: Value | undefined): Reply {
  const shape = { reasoning, calling, schema: answer?.schema };
  return { shape: answer || calling ? shape : undefined, reader: new ReplyParser(shape) };
}

function newCallId(): string {
  const bytes = crypto.getRandomValues(new Uint8Array(12));
  return `call_${Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("")}`;
}

/** Splits what a model writes, as it comes, into reasoning, text and tool calls. */
export class ReplyParser {
  readonly #input = new Reader();
  readonly #reading: Reading;
  #text = "";
  #reasoning = "";
  #toolCalls: ToolCallDelta[] = [];
  #callCount = 0;
  #isReasoning = false;

  constructor(shape: ReplyShape) {
    this.#reading = this.#read(shape);
    this.#reading.next();
  }

  get isReasoning(): boolean {
    return this.#isReasoning;
  }

  /** Whether the end of the answer may have anything to add. */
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

  *#read(shape: ReplyShape): Reading {
    const { reasoning, calling } = shape;
    const input = this.#input;
    const write = (text: string): void => {
      this.#text += text;
    };
    if (reasoning) yield* this.#readReasoning(reasoning);
    if (!calling) return yield* input.copyUntil([], write);

    const syntax = SYNTAXES[calling.syntax];
    const openings = syntax.openings(calling.tools);
    if (!callsComeFirst(shape)) yield* input.copyUntil(openings, write, { trim: true });
    else if (!(yield* input.startsWith(openings, { trim: true }))) return yield* input.copyUntil([], write);
    for (;;) yield* syntax.read(input, (name) => this.#startCall(name), calling.tools);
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

  *#readReasoning({ open, close, opened }: Reasoning): Reading {
    const input = this.#input;
    const write = (text: string): void => {
      this.#reasoning += text;
    };
    if (!opened) {
      if (!(yield* input.startsWith([open], { trim: true }))) return;
      yield* input.through(open);
    }
    this.#isReasoning = true;
    yield* input.skipSpace();
    yield* input.copyUntil([close], write, { trim: true });
    yield* input.through(close);
    this.#isReasoning = false;
    yield* input.skipSpace();
  }
}
