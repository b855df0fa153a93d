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

  /** Which of the markers comes next, after any white space. It consumes nothing. */
  *upcoming(markers: readonly string[]): Reading<string | undefined> {
    for (;;) {
      const text = this.#unread.trimStart();
      const found = markers.find((marker) => text.startsWith(marker));
      if (found !== undefined || this.#ended || !markers.some((marker) => marker.startsWith(text))) return found;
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
