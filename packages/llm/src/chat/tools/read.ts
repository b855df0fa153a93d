import { LlmError } from "../../base/errors.js";
import type { Value } from "../../grammar/terms.js";
import type { ValueReader } from "../../grammar/value-reader.js";
import { Reader, type Reading, type Write } from "../reader.js";
import { anyArguments, type CallSyntax, expressionOf, halvesOf } from "./syntax.js";

/** Announces a call, and gives the place to write its arguments, as JSON. */
export type StartCall = (name: string) => Write;

export interface WholeCall {
  readonly name: string;
  arguments: string;
}

/** Reads calls in one syntax. A grammar holds the model to it, so `read` meets nothing malformed. */
export class CallReader {
  readonly #syntax: CallSyntax;
  readonly #tools: ReadonlyMap<string, Value>;
  readonly #ValueReader: typeof ValueReader;
  /** The head of each form of call, after each opening; and then after the separator. */
  readonly #firstHeads: RegExp[];
  readonly #laterHeads: RegExp[];
  readonly #tails: RegExp[];

  private constructor(syntax: CallSyntax, tools: ReadonlyMap<string, Value>, reader: typeof ValueReader) {
    const { open = [""], call, separator } = syntax;
    const headsAfter = (before: string): RegExp[] => call.map((each) => expressionOf(`~${before}${halvesOf(each)[0]}`));
    this.#syntax = syntax;
    this.#tools = tools;
    this.#ValueReader = reader;
    this.#firstHeads = open.flatMap(headsAfter);
    this.#laterHeads = separator === undefined ? [] : headsAfter(separator);
    this.#tails = call.map((each) => expressionOf(halvesOf(each)[1]));
  }

  /** The validator, which turns each notation into JSON, is loaded only here. */
  static async load(syntax: CallSyntax, tools: ReadonlyMap<string, Value> = new Map()): Promise<CallReader> {
    return new CallReader(syntax, tools, (await import("../../grammar/value-reader.js")).ValueReader);
  }

  attempt(): CallAttempt {
    return new CallAttempt(this);
  }

  /** `onEdge` hears when a call starts, and when it is whole. */
  *read(input: Reader, start: StartCall, onEdge = (_isWhole: boolean): void => {}): Reading {
    for (let heads = this.#firstHeads; ; heads = this.#laterHeads) {
      const matches = yield* input.match(heads);
      onEdge(false);
      const name = matches.find((match) => match)?.[1];
      const held: string[] = [];
      const write = name === undefined ? (json: string) => held.push(json) : start(name);
      const reader = new this.#ValueReader(this.#tools.get(name ?? "") ?? anyArguments(this.#syntax));
      for (;;) {
        const { json, rest } = reader.push(input.take());
        write(json);
        input.append(rest ?? "");
        if (rest !== undefined) break;
        yield;
      }
      const tails = matches.flatMap((match, index) => (match ? this.#tails[index % this.#tails.length] : []));
      const tail = (yield* input.match(tails)).find((match) => match) as RegExpExecArray;
      if (name === undefined) start(tail[1])(held.join(""));
      onEdge(true);
    }
  }

  /** Whether a text is all that may follow the last call. */
  closes(text: string): boolean {
    const closes = (this.#syntax.close ?? [""]).map(expressionOf);
    return closes.some((close) => close.test(text) && text.replace(close, "").trim() === "");
  }
}

/** Reads a text that no grammar has checked, for as long as it looks like calls. */
class CallAttempt {
  readonly #input = new Reader();
  readonly #reading: Reading;
  readonly #started: WholeCall[] = [];
  /** The calls that have been read to their end. */
  calls: readonly WholeCall[] = [];
  isWithinCall = false;
  /** Whether some arguments were malformed, or invalid under their tool's schema. */
  failed = false;

  constructor(reader: CallReader) {
    const start: StartCall = (name) => {
      const call = { name, arguments: "" };
      this.#started.push(call);
      return (json) => {
        call.arguments += json;
      };
    };
    this.#reading = reader.read(this.#input, start, (isWhole) => {
      this.isWithinCall = !isWhole;
      if (isWhole) this.calls = [...this.#started];
    });
  }

  /** The text that fits no part of a call yet. */
  get unread(): string {
    return this.#input.unread;
  }

  push(text: string): this {
    this.#input.append(text);
    try {
      this.#reading.next();
    } catch (error) {
      if (!(error instanceof LlmError) || error.code !== "invalid-output") throw error;
      this.failed = true;
    }
    return this;
  }
}
