import type { Chunk } from "../generation/result.js";
import { Reader, type Reading } from "./reader.js";
import type { Reasoning } from "./reasoning.js";

/** What an answer may hold beside its text. */
export interface ReplyShape {
  readonly reasoning?: Reasoning;
}

export type Delta = Required<Pick<Chunk, "text" | "reasoning" | "toolCalls">>;

/** Splits what a model writes, as it comes, into reasoning, text and tool calls. */
export class ReplyParser {
  readonly #input = new Reader();
  readonly #reading: Reading;
  #text = "";
  #reasoning = "";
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
    const delta = { text: this.#text, reasoning: this.#reasoning, toolCalls: [] };
    this.#text = "";
    this.#reasoning = "";
    return delta;
  }

  *#read({ reasoning }: ReplyShape): Reading {
    const write = (text: string): void => {
      this.#text += text;
    };
    if (reasoning) yield* this.#readReasoning(reasoning);
    yield* this.#input.copyUntil([], write);
  }

  *#readReasoning({ open, close, opened }: Reasoning): Reading {
    const input = this.#input;
    const write = (text: string): void => {
      this.#reasoning += text;
    };
    if (!opened) {
      if (!(yield* input.upcoming([open]))) return;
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
