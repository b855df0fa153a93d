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

  *peek(): Reading<string> {
    while (this.#unread === "") yield;
    return this.#unread[0];
  }

  *next(): Reading<string> {
    yield* this.peek();
    return this.#take(1);
  }

  *skipSpace(): Reading {
    while ((yield* this.peek()).trim() === "") this.#take(1);
  }

  /** Passes text on as it comes, and stops in front of a marker. `trim` drops the white space before that. */
  *copyUntil(markers: readonly string[], write: Write, { trim = false } = {}): Reading {
    for (;;) {
      const found = firstMarker(this.#unread, markers);
      const safe = this.#unread.slice(0, found ?? partialMarker(this.#unread, markers));
      const isLast = this.#ended && found === undefined;
      write(this.#take(isLast ? this.#unread.length : (trim ? safe.trimEnd() : safe).length));
      if (found !== undefined) return;
      yield;
    }
  }

  /** Consumes the next marker, and gives the text before it. */
  *through(marker: string): Reading<string> {
    while (!this.#unread.includes(marker)) yield;
    return this.#take(this.#unread.indexOf(marker) + marker.length).slice(0, -marker.length);
  }

  #take(length: number): string {
    const taken = this.#unread.slice(0, length);
    this.#unread = this.#unread.slice(length);
    return taken;
  }
}
