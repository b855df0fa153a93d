import { atOnce, type Work } from "../base/slices.js";
import type { Tokenizer } from "./tokenizer.js";

const BETWEEN_PAUSES = 256;

/** Tokens that continue a text keep their first space, which parts them from it. */
export type Position = "start" | "continue";

/** Turns tokens into text as they come, never in the middle of a character. It undoes what encoding put first. */
export class Detokenizer {
  readonly #tokenizer: Tokenizer;
  readonly #utf8 = new TextDecoder("utf-8", { ignoreBOM: true });
  #first = true;
  #dropsSpace: boolean;
  #lastByte = 0;

  constructor(tokenizer: Tokenizer, position: Position) {
    this.#tokenizer = tokenizer;
    this.#dropsSpace = position === "start" && tokenizer.addsSpace;
  }

  /** Whether `flush` may have anything to add. */
  get holding(): boolean {
    return this.#lastByte >= 0x80;
  }

  push(token: number): string {
    const isLeadingBos = this.#first && token === this.#tokenizer.bos;
    this.#first = false;
    if (isLeadingBos) return "";
    const bytes = this.#tokenizer.bytesOf(token);
    const skipped = this.#dropsSpace && bytes[0] === 0x20 ? 1 : 0;
    this.#dropsSpace = false;
    this.#lastByte = bytes.at(-1) ?? this.#lastByte;
    return this.#utf8.decode(bytes.subarray(skipped), { stream: true });
  }

  /** Ends the text; an unfinished character becomes U+FFFD. */
  flush(): string {
    return this.#utf8.decode();
  }
}

export function* decoding(tokenizer: Tokenizer, tokens: readonly number[]): Work<string> {
  const detokenizer = new Detokenizer(tokenizer, "start");
  let text = "";
  for (let start = 0; start < tokens.length; start += BETWEEN_PAUSES) {
    text += Array.from(tokens.slice(start, start + BETWEEN_PAUSES), (token) => detokenizer.push(token)).join("");
    yield;
  }
  return text + detokenizer.flush();
}

/** For a few tokens. */
export function detokenize(tokenizer: Tokenizer, tokens: readonly number[]): string {
  return atOnce(decoding(tokenizer, tokens));
}
