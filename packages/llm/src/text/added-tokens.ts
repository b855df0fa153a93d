import { longestOf, splitAround } from "./patterns.js";
import type { AddedToken } from "./spec.js";

/** Finds the tokens that are matched whole, before the rest of a text is split. */
export class AddedTokens {
  readonly #tokens: ReadonlyMap<string, AddedToken>;
  readonly #pattern: RegExp;

  /** `tokens` are by the text to look for. */
  constructor(tokens: readonly (readonly [string, AddedToken])[]) {
    this.#tokens = new Map(tokens.filter(([text]) => text !== ""));
    this.#pattern = new RegExp(longestOf([...this.#tokens.keys()]), "g");
  }

  /** The tokens' ids and the texts between them, less the white space that a token strips. That can leave "". */
  *split(text: string): Generator<string | number> {
    let held: string | undefined;
    let stripsNext = false;
    for (const piece of this.#tokens.size > 0 ? splitAround(text, text.matchAll(this.#pattern)) : [text]) {
      const next: string = stripsNext ? piece.trimStart() : piece;
      const token = this.#tokens.get(next);
      if (held !== undefined) yield this.#idOrText(token?.lstrip ? held.trimEnd() : held);
      held = next;
      stripsNext = token?.rstrip === true || (stripsNext && next === "");
    }
    if (held !== undefined) yield this.#idOrText(held);
  }

  #idOrText(text: string): string | number {
    return this.#tokens.get(text)?.id ?? text;
  }
}
