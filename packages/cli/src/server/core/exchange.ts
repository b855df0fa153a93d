import { randomUUID } from "node:crypto";
import type { HttpBindings } from "@hono/node-server";
import type { Context } from "hono";
import type { Failure } from "../http/api-error.js";
import type { Form, Read } from "../http/parameters.js";
import type { Visit } from "../http/traffic.js";
import type { Metrics } from "./metrics.js";
import type { Models } from "./models.js";

/** What every endpoint is given. */
export interface Inquiry {
  readonly c: Context<{ Bindings: HttpBindings }>;
  readonly models: Models;
}

/** What an endpoint that takes a body is given. */
export interface Exchange extends Inquiry {
  readonly visit: Visit;
  readonly metrics: Metrics;
  read<Of extends Form>(form: Of): Promise<Read<Of>>;
  /** Words an error for the client, and logs it if it is the server's fault. */
  report(error: unknown): Failure;
}

/** A stream, or a value to send as JSON. */
export type Reply = Response | object;

export interface Endpoint {
  GET?(inquiry: Inquiry): Reply | Promise<Reply>;
  DELETE?(inquiry: Inquiry): Reply;
  POST?(exchange: Exchange): Promise<Reply>;
  /** The parameter to blame for a prompt that is too long. */
  readonly promptParam?: string;
}

/** One API that the server speaks. */
export interface Dialect {
  /** By path. */
  readonly endpoints: Readonly<Record<string, Endpoint>>;
  /** Whether a request is in this dialect, whatever is wrong with it. With none, OpenAI's is assumed. */
  claims?(c: Context): boolean;
  errorBody(failure: Failure): object;
}

export function unixTime(milliseconds = Date.now()): number {
  return Math.floor(milliseconds / 1000);
}

export function newId(prefix: string): string {
  return prefix + randomUUID().replaceAll("-", "");
}
