import { once } from "node:events";
import { createServer } from "node:http";
import { type AddressInfo, isIPv6 } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { getRequestListener } from "@hono/node-server";
import { CliError } from "../errors.js";
import { type AppOptions, createApp } from "./app.js";
import { Models, type ModelsOptions } from "./core/models.js";
import { isLoopback } from "./http/access.js";
import { Traffic } from "./http/traffic.js";

export interface ServerOptions extends AppOptions, ModelsOptions {
  readonly host: string;
  /** 0 takes any free port. */
  readonly port: number;
  /** The most answers that one model has running or waiting. */
  readonly maxQueue: number;
  /** How long a client may leave its body unsent, or its response unread. */
  readonly stallMs: number;
}

export interface Server {
  /** What a client takes as its base URL. */
  readonly url: string;
  /** Takes no new request, and lets the others finish until `deadline` fires. Those left then get an error. */
  stop(deadline: AbortSignal): Promise<void>;
}

/** Longer than a proxy keeps an idle connection, so that it never sends a request down one that is closing. */
const KEEP_ALIVE_MS = 75_000;
/** For the errors to reach their clients. */
const LAST_WORDS_MS = 1000;

export async function startServer(options: ServerOptions): Promise<Server> {
  const { host, port, hosts, apiKey, log } = options;
  const server = createServer({ keepAliveTimeout: KEEP_ALIVE_MS });
  try {
    await once(server.listen(port, host), "listening");
  } catch (cause) {
    const problem = `Could not listen on ${host}, port ${port}: ${(cause as Error).message}.`;
    throw new CliError("bad-usage", problem, "choose another --port or --host.", { cause });
  }

  const bound = server.address() as AddressInfo;
  const isLocal = isLoopback(bound.address);
  if (!isLocal && apiKey === undefined) log("There is no --api-key, so whoever can reach this machine can use it.");
  const traffic = new Traffic(options.maxQueue, options.stallMs);
  const models = new Models(options);
  const app = createApp({ ...options, hosts: hosts ?? (isLocal ? [] : undefined) }, models, traffic);
  server.on("request", getRequestListener(app.fetch, { overrideGlobalObjects: false }));

  // It goes on listening while it drains, so that /health and a refused request can say why.
  async function stop(deadline: AbortSignal): Promise<void> {
    const drained = traffic.drain();
    if (!deadline.aborted) await Promise.race([drained, once(deadline, "abort")]);
    traffic.failAll();
    await Promise.race([drained, sleep(LAST_WORDS_MS, undefined, { ref: false })]);
    server.close().closeAllConnections();
    await models.close();
  }
  return { url: `http://${isIPv6(bound.address) ? `[${bound.address}]` : bound.address}:${bound.port}/v1`, stop };
}
