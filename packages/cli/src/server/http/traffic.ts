import { EventEmitter, once, setMaxListeners } from "node:events";
import type { ServerResponse } from "node:http";
import { ApiError, quote } from "./api-error.js";

export const CLIENT_LEFT = new ApiError("client_closed_request", "The client closed the connection.", "keep it open.");

function stopping(problem: string): ApiError {
  return new ApiError("server_draining", problem, "send it to another replica, or try again after the restart.");
}

/** Each takes several times its size in memory until it has been tokenized. The others wait, unread. */
const LARGE_BODIES_AT_ONCE = 4;

/** A request that the server has taken on. */
export interface Visit {
  /** Fires when the work for the request is over, for whatever reason. All that it holds is then given back. */
  readonly signal: AbortSignal;
  /** Takes places in a model's queue, or refuses the request. The function returned gives one back. */
  enqueue(model: string, places: number): () => void;
  awaitRoomForBody(): Promise<void>;
  /** For when the body is no longer needed. */
  leaveRoomForBody(): void;
  /** Ends the work, though the response may still be on its way. */
  finish(): void;
}

/** Knows every request under way, so that it can bound them, free them and wait for them. */
export class Traffic {
  readonly #open = new Set<AbortController>();
  readonly #taken = new Map<string, number>();
  readonly #events = new EventEmitter();
  /** In order of arrival. Each has what lets it go on, and the first few have been let. */
  readonly #largeBodies = new Map<AbortSignal, () => void>();
  #isDraining = false;

  constructor(
    private readonly maxQueue: number,
    private readonly stallMs: number,
  ) {}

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
    // Each of a request's choices may listen.
    setMaxListeners(0, signal);
    this.#open.add(controller);
    response.once("close", () => {
      controller.abort(CLIENT_LEFT);
      this.#open.delete(controller);
      if (this.#open.size === 0) this.#events.emit("idle");
    });
    const leaveRoomForBody = (): void => {
      if (this.#largeBodies.delete(signal)) this.#admitBodies();
    };
    signal.addEventListener("abort", leaveRoomForBody);
    return {
      signal,
      enqueue: (model, places) => this.#enqueue(model, places, signal),
      awaitRoomForBody: async () => {
        // This silence is not the client's.
        response.setTimeout(0);
        await this.#awaitRoom(signal).finally(() => response.setTimeout(this.stallMs));
      },
      leaveRoomForBody,
      finish: () => controller.abort(CLIENT_LEFT),
    };
  }

  /** Drops the connection if it falls silent while the client owes part of its body, or has bytes to read. */
  dropIfStalled(response: ServerResponse): void {
    response.setTimeout(this.stallMs, () => {
      if (!response.req.complete || response.writableLength > 0) response.destroy();
    });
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

  #awaitRoom(signal: AbortSignal): Promise<void> {
    return new Promise((resolve, reject) => {
      signal.throwIfAborted();
      signal.addEventListener("abort", () => reject(signal.reason));
      this.#largeBodies.set(signal, resolve);
      this.#admitBodies();
    });
  }

  #admitBodies(): void {
    for (const admit of [...this.#largeBodies.values()].slice(0, LARGE_BODIES_AT_ONCE)) admit();
  }

  #enqueue(model: string, places: number, signal: AbortSignal): () => void {
    signal.throwIfAborted();
    const taken = this.placesTaken(model);
    // An empty queue takes any request, or one with many choices could be told to wait for ever.
    if (taken > 0 && taken + places > this.maxQueue) {
      const problem = `The queue of ${quote(model)} is full: it holds ${taken}, and the limit is ${this.maxQueue}.`;
      throw new ApiError("rate_limit_exceeded", problem, "try again shortly, or raise --max-queue.");
    }
    this.#taken.set(model, taken + places);
    let held = places;
    const giveBack = (count: number): void => {
      held -= count;
      this.#taken.set(model, this.placesTaken(model) - count);
    };
    signal.addEventListener("abort", () => giveBack(held));
    return () => giveBack(Math.min(1, held));
  }
}
