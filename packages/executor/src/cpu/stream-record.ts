import type { Store } from "../platform/store.js";

/** How many distant runs of weights a thread may read at once when decoding. */
export const STREAM_CHOICES = [4, 2, 1];

/** Keeps the number that a trial chose, so that the next load starts with it. */
export class StreamRecord {
  readonly #name: string;
  #streams: number | undefined;

  constructor(
    private readonly store: Store,
    private readonly processor: string,
    threads: number,
  ) {
    this.#name = `cpu-streams-${threads}`;
  }

  /** A record that is missing, damaged or another processor's costs only a trial. */
  async read(): Promise<number | undefined> {
    const { processor, streams } = await this.store
      .read(this.#name)
      .then((text = "{}") => ({ ...JSON.parse(text) }))
      .catch(() => ({}));
    if (processor === this.processor && STREAM_CHOICES.includes(streams)) this.#streams = streams;
    return this.#streams;
  }

  async keep(streams: number): Promise<void> {
    if (streams === this.#streams) return;
    this.#streams = streams;
    await this.store.write(this.#name, JSON.stringify({ processor: this.processor, streams })).catch(() => {});
  }
}
