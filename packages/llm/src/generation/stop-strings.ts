import { firstMarker, partialMarker } from "../text/markers.js";

/** The start of a text, in which stop strings do not count. Once it has ended, `push` gives what follows it. */
export interface Opening {
  push(text: string): { readonly rest?: string };
}

/** Passes text on up to the first stop string, and holds back whatever could still grow into one. */
export class StopStrings {
  readonly #stops: readonly string[];
  #opening: Opening | undefined;
  #held = "";
  #found: string | undefined;

  constructor(stops: readonly string[], opening?: Opening) {
    this.#stops = stops;
    this.#opening = opening;
  }

  get stopped(): boolean {
    return this.#found !== undefined;
  }

  /** The stop string that ended the text. */
  get found(): string | undefined {
    return this.#found;
  }

  /** Whether `flush` has anything to add. */
  get holding(): boolean {
    return this.#held !== "";
  }

  /** Returns the text that is now known to come before any stop string. */
  push(more: string): string {
    if (this.stopped) return "";
    if (this.#opening) {
      const { rest } = this.#opening.push(more);
      if (rest === undefined) return more;
      this.#opening = undefined;
      return more.slice(0, more.length - rest.length) + this.push(rest);
    }
    const text = this.#held + more;
    const match = firstMarker(text, this.#stops);
    if (match !== undefined) this.#found = this.#stops.find((stop) => text.startsWith(stop, match));
    const end = match ?? partialMarker(text, this.#stops);
    this.#held = this.stopped ? "" : text.slice(end);
    return text.slice(0, end);
  }

  /** Ends the text: what was held back is no stop string after all. */
  flush(): string {
    const held = this.#held;
    this.#held = "";
    return held;
  }
}
