import { firstMarker, partialMarker } from "../text/markers.js";

/** A parse in progress. It yields when it needs more text, so a parser reads as if it had all of it. */
export type Reading<Result = void> = Generator<void, Result, void>;

export type Write = (text: string) => void;

/** Text that arrives in pieces. If it ends before what a method waits for, that method never returns. */
export class Reader {
  #unread = "";
  #ended = false;

  get holding(): boolean {
    return this.#unread !== "";
  }

  get unread(): string {
    return this.#unread;
  }

  get ended(): boolean {
    return this.#ended;
  }

  append(text: string): void {
    this.#unread += text;
  }

  end(): void {
    this.#ended = true;
  }

  /** Whether one of the markers comes next; with `trim`, after any white space. It consumes nothing. */
  *startsWith(markers: readonly string[], { trim = false } = {}): Reading<boolean> {
    for (;;) {
      const text = trim ? this.#unread.trimStart() : this.#unread;
      if (markers.some((marker) => text.startsWith(marker))) return true;
      if (this.#ended || !markers.some((marker) => marker.startsWith(text))) return false;
      yield;
    }
  }

  /** Consumes one of the markers and the white space before it, if that comes next. */
  *skips(markers: readonly string[]): Reading<boolean> {
    if (!(yield* this.startsWith(markers, { trim: true }))) return false;
    const text = this.#unread.trimStart();
    this.#unread = text.slice(markers.find((marker) => text.startsWith(marker))?.length);
    return true;
  }

  *skipSpace(): Reading {
    for (this.#unread = this.#unread.trimStart(); this.#unread === ""; this.#unread = this.#unread.trimStart()) yield;
  }

  /** Passes text on as it comes, and stops in front of a marker. `trim` drops the white space before that. */
  *copyUntil(markers: readonly string[], write: Write, { trim = false } = {}): Reading {
    for (;;) {
      const found = firstMarker(this.#unread, markers);
      const safe = this.#unread.slice(0, found ?? partialMarker(this.#unread, markers));
      const isLast = this.#ended && found === undefined;
      write(this.take(isLast ? this.#unread.length : (trim ? safe.trimEnd() : safe).length));
      if (found !== undefined) return;
      yield;
    }
  }

  /** Waits until the text starts with one of the patterns, and consumes that. It gives the match of each. */
  *match(patterns: readonly RegExp[]): Reading<(RegExpExecArray | null)[]> {
    for (;;) {
      const matches = patterns.map((pattern) => pattern.exec(this.#unread));
      const found = matches.find((match) => match !== null);
      if (found) {
        this.take(found[0].length);
        return matches;
      }
      yield;
    }
  }

  take(length = this.#unread.length): string {
    const taken = this.#unread.slice(0, length);
    this.#unread = this.#unread.slice(length);
    return taken;
  }
}
