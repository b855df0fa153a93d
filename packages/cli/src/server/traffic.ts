import { EventEmitter, once, setMaxListeners } from "node:events";
import type { ServerResponse } from "node:http";
import { ApiError, quote } from "./api-error.js";

export const CLIENT_LEFT = new ApiError("client_closed_request", "The client closed the connection.", "keep it open.");

function stopping(problem: string): ApiError {
  return new ApiError("server_draining", problem, "send it to another replica, or try again after the restart.");
}

/** A request that the server has taken on. It lasts until its response closes, for whatever reason. */
export interface Visit {
  readonly signal: AbortSignal;
  /** Takes places in a model's queue, or refuses the request. */
  enqueue(model: string, places: number): void;
}

/** Knows every request under way, so that it can bound them, free them and wait for them. */
export class Traffic {
  readonly #open = new Set<AbortController>();
  readonly #taken = new Map<string, number>();
  readonly #events = new EventEmitter();
  #isDraining = false;

  constructor(private readonly maxQueue: number) {}

  get isDraining(): boolean {
    return this.#isDraining;
  }

  placesTaken(model: string): number {
    return this.#taken.get(model) ?? 0;
  }

  begin(response: ServerResponse): Visit {
    if (this.#isDraining) throw stopping("The server is stopping, and takes no new request.");
    if (response.closed) throw CLIENT_LEFT;
    const controller = new AbortController();
    const { signal } = controller;
    // Each of a request's choices listens.
    setMaxListeners(0, signal);
    this.#open.add(controller);
    response.once("close", () => {
      controller.abort(CLIENT_LEFT);
      this.#open.delete(controller);
      if (this.#open.size === 0) this.#events.emit("idle");
    });
    return { signal, enqueue: (model, places) => this.#enqueue(model, places, signal) };
  }

  /** Refuses new requests, and waits for the rest to end. */
  async drain(): Promise<void> {
    this.#isDraining = true;
    if (this.#open.size > 0) await once(this.#events, "idle");
  }

  /** Ends every request with an error that its client is sent. */
  failAll(): void {
    for (const controller of this.#open) controller.abort(stopping("The server stopped before the request was done."));
  }

  #enqueue(model: string, places: number, signal: AbortSignal): void {
    signal.throwIfAborted();
    const taken = this.placesTaken(model);
    // An empty queue takes any request, or one with many choices could be told to wait for ever.
    if (taken > 0 && taken + places > this.maxQueue) {
      const problem = `The queue of ${quote(model)} is full: it holds ${taken}, and the limit is ${this.maxQueue}.`;
      throw new ApiError("rate_limit_exceeded", problem, "try again shortly, or raise --max-queue.");
    }
    this.#taken.set(model, taken + places);
    signal.addEventListener("abort", () => this.#taken.set(model, this.placesTaken(model) - places));
  }
}
