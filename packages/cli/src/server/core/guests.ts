import { EventEmitter, once } from "node:events";
import type { ChatOptions, Model } from "@plumbline/llm";
import { ApiError, quote } from "../http/api-error.js";

export interface ServedModel {
  readonly name: string;
  /** What it was loaded from, which requests may call it too. */
  readonly source?: string;
  readonly model: Model;
  /** Present if this is another served model with one of its adapters: the name of that adapter. */
  readonly lora?: string;
  /** Whether it was given a vision tower that is not beside it. */
  readonly hasMmproj?: boolean;
  /** What a chat request gets unless it says otherwise. */
  readonly chatDefaults: Pick<ChatOptions, "thinking" | "chatTemplate" | "templateVariables" | "overflow">;
  /** How often it has left the GPU, its load included. */
  fallbacks(): number;
}

/** How models come and go. */
export interface Loader {
  /** The most that all loaded models may take together. */
  readonly maxBytes: number;
  /** How long a model stays after its last request, unless that says otherwise. */
  readonly idleMs: number;
  /** Sizes a model up from its headers, or refuses it. */
  plan(name: string): Promise<{ readonly bytes: number; load(): Promise<ServedModel> }>;
  log(line: string): void;
}

/** A model in memory. */
export interface Resident {
  readonly name: string;
  readonly served: ServedModel;
  readonly bytes: number;
  /** When it will be unloaded if no request comes. Never, if that is infinite. */
  readonly expires: number;
}

interface Guest extends Resident {
  expires: number;
  users: number;
  idleMs: number;
  timer?: NodeJS.Timeout;
}

/** The longest that a timer can wait. */
const MAX_DELAY_MS = 2 ** 31 - 1;

/** The models that were loaded on demand. One is unloaded when it is idle, or to make room, and never under a request. */
export class Guests {
  /** Least recently used first. */
  readonly #guests = new Map<string, Guest>();
  readonly #events = new EventEmitter();
  /** Loads and unloads run one at a time, so that the bound holds at every moment. */
  #moves: Promise<unknown> = Promise.resolve();

  /** `room` is what the bound leaves beside the models that always stay. */
  constructor(
    private readonly loader: Loader,
    private readonly room: number,
  ) {}

  get all(): Resident[] {
    return [...this.#guests.values()];
  }

  /** Keeps the model loaded until the signal fires. */
  async use(name: string, signal: AbortSignal, idleMs = this.loader.idleMs): Promise<ServedModel> {
    const hold = (guest: Guest): ServedModel => {
      clearTimeout(guest.timer);
      Object.assign(guest, { users: guest.users + 1, idleMs, expires: Date.now() + idleMs });
      this.#guests.delete(name);
      this.#guests.set(name, guest);
      if (signal.aborted) this.#release(guest);
      else signal.addEventListener("abort", () => this.#release(guest));
      return guest.served;
    };
    const present = this.#guests.get(name);
    if (present) return hold(present);
    return this.#inTurn(async () => {
      signal.throwIfAborted();
      return hold(this.#guests.get(name) ?? (await this.#load(name)));
    });
  }

  /** Resolves once the requests that use it have ended, and its memory is free. */
  unload(name: string): Promise<void> {
    return this.#inTurn(() => this.#evict(this.#guests.get(name)));
  }

  close(): Promise<void> {
    return this.#inTurn(async () => {
      for (const guest of [...this.#guests.values()]) await this.#evict(guest);
    });
  }

  #inTurn<Result>(move: () => Promise<Result>): Promise<Result> {
    const result = this.#moves.then(move);
    this.#moves = result.catch(() => {});
    return result;
  }

  async #load(name: string): Promise<Guest> {
    const { bytes, load } = await this.loader.plan(name);
    if (bytes > this.room) {
      const problem = `${quote(name)} needs ${bytes} bytes, and --max-memory leaves it ${Math.max(0, this.room)}.`;
      throw new ApiError("model_too_large", problem, "raise --max-memory, or shorten --context.", "model");
    }
    while (bytes + this.all.reduce((sum, each) => sum + each.bytes, 0) > this.room) {
      const guests = [...this.#guests.values()];
      await this.#evict(guests.find(({ users }) => users === 0) ?? guests[0]);
    }
    const served = await load();
    this.loader.log(`Loaded ${name}.`);
    return { name, served, bytes, users: 0, idleMs: 0, expires: 0 };
  }

  /** From here on, new requests for it wait their turn to load it again, so a busy model cannot stay for ever. */
  async #evict(guest: Guest | undefined): Promise<void> {
    if (!guest) return;
    this.#guests.delete(guest.name);
    while (guest.users > 0) await once(this.#events, "released");
    clearTimeout(guest.timer);
    await guest.served.model.dispose().catch((error) => this.loader.log(String(error)));
    this.loader.log(`Unloaded ${guest.name}.`);
  }

  #release(guest: Guest): void {
    if (--guest.users > 0) return;
    this.#events.emit("released");
    guest.expires = guest.idleMs > MAX_DELAY_MS ? Infinity : Date.now() + guest.idleMs;
    if (guest.expires === Infinity) return;
    const expire = async (): Promise<void> => {
      // A request may have come while this waited for its turn.
      if (this.#guests.get(guest.name) === guest && guest.users === 0 && guest.timer === timer)
        await this.#evict(guest);
    };
    const timer = setTimeout(() => this.#inTurn(expire), guest.idleMs).unref();
    guest.timer = timer;
  }
}
