import { LlmError, quote } from "../base/errors.js";
import { shapesOf } from "./compiled.js";
import { begin } from "./syntax/terms.js";
import { END, type Next, output, type Thread, walk } from "./syntax/threads.js";
import type { Value } from "./terms.js";

/** Each thread, with the part of its output that not all the others share yet. */
type Readings = Map<Thread, string>;

function readingsOf(next: Next): Readings {
  const readings: Readings = new Map();
  walk(next, (thread, json) => readings.has(thread) || readings.set(thread, json));
  return readings;
}

function sharedStart(texts: readonly string[]): string {
  let length = 0;
  while (length < texts[0].length && texts.every((text) => text[length] === texts[0][length])) length++;
  return texts[0].slice(0, length);
}

/** Turns a value in any notation into JSON text as it comes. It runs the validator's threads, so the two agree. */
export class ValueReader {
  readonly #value: Value;
  #readings: Readings | undefined;

  /** Unless its schema is `true`, the value must be part of a compiled grammar by the first `push`. */
  constructor(value: Value) {
    this.#value = value;
  }

  /** `rest` is set once the value has ended, to the text after it. White space before the value is skipped. */
  push(more: string): { readonly json: string; readonly rest?: string } {
    const text = this.#readings ? more : more.trimStart();
    if (text === "") return { json: "" };
    let readings = this.#readings ?? readingsOf(begin(this.#value, END, shapesOf));
    let [json, read] = ["", 0];
    for (const character of text) {
      const code = character.codePointAt(0) as number;
      const ending = readings.get(END);
      readings = readingsOf([...readings].map(([thread, held]) => output(held, thread.step(code))));
      // Only the next character shows that a number has ended.
      if (readings.size === 0 && ending !== undefined) return { json: json + ending, rest: text.slice(read) };
      read += character.length;
      if (readings.size === 0) {
        const problem = `The answer has ${quote(text)} where its grammar has no place for that.`;
        throw new LlmError("invalid-output", problem, "ask again.");
      }
      const shared = sharedStart([...readings.values()]);
      json += shared;
      for (const [thread, held] of readings) readings.set(thread, held.slice(shared.length));
      if (readings.size === 1 && readings.has(END)) return { json, rest: text.slice(read) };
    }
    this.#readings = readings;
    return { json };
  }
}
