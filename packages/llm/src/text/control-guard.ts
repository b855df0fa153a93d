// Noncharacters: Unicode keeps them for a program's own use, and no normal form touches them.
const OPEN = "\uFDD0";
const CLOSE = "\uFDD1";
const HIDDEN = new RegExp(`${OPEN}(\\d{1,5})${CLOSE}`, "g");

/**
 * Lets text pass through a chat template and the search for control tokens without being taken for one. The first
 * character of each is hidden, and `reveal` puts it back once that search is over. So the prompt is still tokenized
 * in one piece, and its ids are those of the plain text.
 */
export class ControlGuard {
  readonly #controls: ReadonlySet<string>;
  readonly #prefixes = new Set<string>();

  constructor(controls: readonly string[]) {
    this.#controls = new Set(controls);
    for (const control of controls) {
      for (let length = 1; length <= control.length; length++) this.#prefixes.add(control.slice(0, length));
    }
  }

  hide(text: string): string {
    const end = text.trimEnd().length;
    let hidden = "";
    let copied = 0;
    for (let at = 0; at < end; at++) {
      if (text[at] !== OPEN && !this.#opensControl(text, at, end)) continue;
      hidden += `${text.slice(copied, at)}${OPEN}${text.charCodeAt(at)}${CLOSE}`;
      copied = at + 1;
    }
    return hidden + text.slice(copied);
  }

  /** A control token cut short by the end counts: a template may trim this text and join it to the next. */
  #opensControl(text: string, start: number, end: number): boolean {
    for (let stop = start + 1; stop <= end; stop++) {
      const prefix = text.slice(start, stop);
      if (!this.#prefixes.has(prefix)) return false;
      if (this.#controls.has(prefix)) return true;
    }
    return true;
  }
}

/** For text whose control tokens are meant: it only keeps `reveal` from changing the text. */
export const NO_GUARD = new ControlGuard([]);

export function reveal(text: string): string {
  return text.replace(HIDDEN, (_hidden, code) => String.fromCharCode(Number(code)));
}
