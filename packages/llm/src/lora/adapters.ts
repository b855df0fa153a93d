import type { Engine } from "@plumbline/executor";
import { untilAborted } from "@plumbline/vocab/internal";
import { LlmError } from "../base/errors.js";
import type { ModelSource } from "../checkpoint/checkpoint.js";
import type { SessionOptions } from "../hub/resources.js";
import type { Base } from "./fit.js";
import type { Runnable } from "./graph.js";
import type { Adapter } from "./open.js";
import type { AdapterOptions, LoraOption } from "./options.js";

const MAX_ADAPTERS = 64;

type Slots = readonly (Adapter | undefined)[];

/**
 * A model's adapters. Each has a slot, whose number is the engine's `adapter`. Slot 0 is what a request gets that chooses
 * none, and slots never move, so that requests under way outlive a reload.
 */
export class Adapters {
  readonly #named = new Map<string, number>();
  readonly #blobs = new WeakMap<object, number>();
  readonly #disposal = new AbortController();
  #slots: Slots = [undefined];
  #adding: Promise<unknown> = Promise.resolve();

  constructor(
    private readonly base: Base,
    private readonly session: Pick<SessionOptions, "hub" | "offline" | "onWarning">,
  ) {}

  /** Reads the adapters that a load names, and gives the model with them in it. With none, that is the base itself. */
  async open(
    { lora, adapters = {} }: AdapterOptions,
    hooks: Pick<SessionOptions, "signal" | "onProgress">,
  ): Promise<Runnable> {
    const named = Object.entries(adapters);
    if (lora !== undefined) {
      const source = named.find(([name]) => name === lora)?.[1] ?? lora;
      const { openAdapter } = await import("./on-use.js");
      this.#slots = [await openAdapter(source, this.base, { ...this.session, ...hooks }), undefined];
      this.#remember(source, 0);
    }
    for (const [name, source] of named) {
      const { slot, slots } = await this.#read(source, hooks);
      this.#slots = slots;
      if (this.#known(source) === undefined) this.#remember(source, slot);
      this.#remember(name, slot);
    }
    return this.#slots.length > 1 ? this.#model(this.#slots) : this.base;
  }

  /** The slot of a request's adapter. One that the engine lacks is added to it first. */
  async slotOf({ lora, signal }: LoraOption & { readonly signal?: AbortSignal }, engine: Engine): Promise<number> {
    if (lora === undefined) return 0;
    if (lora === false) return this.#slots.indexOf(undefined);
    signal?.throwIfAborted();
    return this.#known(lora) ?? untilAborted(this.#add(lora, engine), signal);
  }

  close(): void {
    this.#disposal.abort(new LlmError("bad-option", "The model has been disposed of.", "load it again."));
  }

  #known(source: ModelSource): number | undefined {
    return typeof source === "string" || source instanceof URL
      ? this.#named.get(String(source))
      : this.#blobs.get(source);
  }

  #remember(source: ModelSource, slot: number): void {
    if (typeof source === "string" || source instanceof URL) this.#named.set(String(source), slot);
    else this.#blobs.set(source, slot);
  }

  /** One at a time, since each makes a new graph from the last. */
  #add(source: ModelSource, engine: Engine): Promise<number> {
    const added = this.#adding.then(async () => {
      const known = this.#known(source);
      if (known !== undefined) return known;
      const { slot, slots } = await this.#read(source, { signal: this.#disposal.signal });
      if (slots !== this.#slots) {
        const { graph, read } = await this.#model(slots);
        await engine.reload(graph, read);
      }
      this.#slots = slots;
      this.#remember(source, slot);
      return slot;
    });
    this.#adding = added.catch(() => {});
    return added;
  }

  /** A worker gets a new `Blob` with each request, so adapters are told apart by what they hold. */
  async #read(source: ModelSource, hooks: SessionOptions): Promise<{ slot: number; slots: Slots }> {
    const { isSameAdapter, openAdapter } = await import("./on-use.js");
    const adapter = await openAdapter(source, this.base, { ...this.session, ...hooks });
    const slots = this.#slots;
    const slot = slots.findIndex((each) => isSameAdapter(adapter, each));
    if (slot >= 0) return { slot, slots };
    if (slots.length <= MAX_ADAPTERS) return { slot: slots.length, slots: [...slots, adapter] };
    const problem = `This model has ${MAX_ADAPTERS} adapters, which is the limit.`;
    throw new LlmError("bad-option", problem, "load the model again, with the adapters that you still need.");
  }

  async #model(slots: Slots): Promise<Runnable> {
    return (await import("./on-use.js")).withAdapters(this.base, slots);
  }
}
