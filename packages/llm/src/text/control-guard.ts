import { LlmError } from "../base/errors.js";
import type { Work } from "../base/slices.js";
import { longestOf, partsOf } from "./patterns.js";

// Noncharacters: Unicode keeps them for a program's own use, and no normal form touches them.
const OPEN = "\uFDD0";
const CLOSE = "\uFDD1";
const HIDDEN = new RegExp(`${OPEN}(\\d{1,5})${CLOSE}`, "g");
const OPENING = new RegExp(OPEN, "g");
const MARK = new RegExp(`${OPEN}#(\\d+)${CLOSE}`);
const MAX_HIDDEN = 100_000;

function hidden(character: string): string {
  return `${OPEN}${character.charCodeAt(0)}${CLOSE}`;
}

/**
 * Lets text pass through a chat template and the search for control tokens without being taken for one. The first
 * character of each is hidden, and `reveal` puts it back once that search is over. So the prompt is still tokenized
 * in one piece, and its ids are those of the plain text.
 */
export class ControlGuard {
  /** Matches the first character of a control token. */
  readonly #opening: RegExp;
  readonly #prefixes = new Set<string>();
  readonly #longest: number;

  readonly #wider = new Map<string, ControlGuard>();

  constructor(private readonly controls: readonly string[]) {
    this.#opening = new RegExp(`(?=${longestOf([OPEN, ...controls.filter(Boolean)])})[^]`, "g");
    this.#longest = controls.reduce((most, { length }) => Math.max(most, length), 0);
    for (const control of controls) {
      for (let length = 1; length <= control.length; length++) this.#prefixes.add(control.slice(0, length));
    }
  }

  /** A guard that hides one more token, which its tokenizer may not have flagged. */
  and(token: string): ControlGuard {
    if (this.controls.includes(token)) return this;
    if (!this.#wider.has(token)) this.#wider.set(token, new ControlGuard([...this.controls, token]));
    return this.#wider.get(token) as ControlGuard;
  }

  hide(text: string): string {
    let count = 0;
    const kept = text.trimEnd();
    const guarded = kept.replace(this.#opening, (character) => {
      if (++count <= MAX_HIDDEN) return hidden(character);
      const problem = `A text spells out more than the limit of ${MAX_HIDDEN} control tokens.`;
      throw new LlmError("bad-prompt", problem, "take them out of it.");
    });
    // A control token cut short by the end counts: a template may trim this text and join it to the next.
    const start = Math.max(0, guarded.length - this.#longest);
    let tail = "";
    for (let at = start; at < guarded.length; at++) {
      tail += this.#prefixes.has(guarded.slice(at)) ? hidden(guarded[at]) : guarded[at];
    }
    return guarded.slice(0, start) + tail + text.slice(kept.length);
  }
}

/** For text whose control tokens are meant: it only keeps `reveal` from changing the text. */
export const NO_GUARD = new ControlGuard([]);

/** Stands for a numbered thing that is not text. No text that has been through a guard can spell it. */
export function mark(number: number): string {
  return `${OPEN}#${number}${CLOSE}`;
}

/** The texts, some of them empty, and between each two the number of a mark. */
export function splitAtMarks(text: string): (string | number)[] {
  return text.split(MARK).map((piece, index) => (index % 2 === 1 ? Number(piece) : piece));
}

export function* reveal(text: string): Work<string> {
  let revealed = "";
  for (const part of partsOf(text, OPENING)) {
    revealed += part.replace(HIDDEN, (_hidden, code) => String.fromCharCode(Number(code)));
    yield;
  }
  return revealed;
}
