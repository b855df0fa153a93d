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

  /** Whether a text starts with all that comes before a call's arguments. */
  startsCall(text: string): boolean {
    return this.#firstHeads.some((head) => head.test(text));
  }

  *read(input: Reader, start: StartCall, onWhole = (): void => {}): Reading {
    for (let heads = this.#firstHeads; ; heads = this.#laterHeads) {
      const matches = yield* input.match(heads);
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
      onWhole();
    }
  }

  /** The whole calls that start a text which no grammar has checked, and whether nothing but their close follows. */
  readAll(text: string): { calls: WholeCall[]; endsText: boolean } {
    const [input, calls] = [new Reader(), [] as WholeCall[]];
    let [whole, rest] = [0, text];
    input.append(text);
    const start: StartCall = (name) => {
      const call = { name, arguments: "" };
      calls.push(call);
      return (json) => {
        call.arguments += json;
      };
    };
    try {
      this.read(input, start, () => {
        [whole, rest] = [calls.length, input.unread];
      }).next();
    } catch (error) {
      if ((error as { code?: string }).code !== "invalid-output") throw error;
    }
    const closes = (this.#syntax.close ?? [""]).map(expressionOf);
    const endsText = whole > 0 && closes.some((close) => close.test(rest) && rest.replace(close, "").trim() === "");
    return { calls: calls.slice(0, whole), endsText };
  }
}
