import type { Context } from "hono";
import type { Failure } from "./api-error.js";
import type { Metrics } from "./metrics.js";
import type { ServedModel } from "./models.js";
import type { Visit } from "./traffic.js";

/** What an endpoint is given for one request. */
export interface Exchange {
  readonly c: Context;
  /** The request's body. */
  readonly bytes: Uint8Array;
  readonly visit: Visit;
  readonly models: readonly ServedModel[];
  readonly metrics: Metrics;
  /** Words an error for the client, and logs it if it is the server's fault. */
  report(error: unknown): Failure;
}

export function unixTime(): number {
  return Math.floor(Date.now() / 1000);
}
