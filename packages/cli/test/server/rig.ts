import { type IncomingHttpHeaders, request } from "node:http";
import { text } from "node:stream/consumers";
import { type LoadOptions, loadModel } from "@plumbline/llm";
import OpenAI from "openai";
import { expect, onTestFinished, vi } from "vitest";
import { golden } from "../../../../test/support/goldens.js";
import type { ServedModel } from "../../src/server/models.js";
import { type Server, type ServerOptions, startServer } from "../../src/server/server.js";

export async function served(name: string, folder: string, options: LoadOptions = {}): Promise<ServedModel> {
  let fallbacks = 0;
  const model = await loadModel(golden(`models/${folder}/model.gguf`), {
    backend: "cpu",
    numerics: "exact",
    threads: 1,
    onNotice() {},
    onFallback: () => void fallbacks++,
    ...options,
  });
  return { name, model, chatDefaults: {}, fallbacks: () => fallbacks };
}

export function clientOf(baseURL: string, apiKey = "none"): OpenAI {
  return new OpenAI({ baseURL, apiKey, maxRetries: 0 });
}

export interface Rig extends Server {
  readonly client: OpenAI;
}

/** A server for one test, which fails if the server logs a fault that the test did not ask to hear of. */
export async function serving(models: readonly ServedModel[], options: Partial<ServerOptions> = {}): Promise<Rig> {
  const logged: string[] = [];
  const defaults = { host: "127.0.0.1", port: 0, origins: [], maxBodyBytes: 2 ** 22, maxQueue: 256 };
  const server = await startServer({ ...defaults, models, log: (line) => void logged.push(line), ...options });
  onTestFinished(async () => {
    await server.stop(AbortSignal.abort());
    expect(logged).toEqual([]);
  });
  return { ...server, client: clientOf(server.url, options.apiKey) };
}

export interface Reply {
  readonly status?: number;
  readonly headers: IncomingHttpHeaders;
  readonly body: string;
}

/** Unlike `fetch`, it sends whatever headers it is given. With a body it is a POST. */
export function send(
  { url }: { readonly url: string },
  path: string,
  { body, method, headers }: { body?: string | Buffer; method?: string; headers?: Record<string, string> } = {},
): Promise<Reply> {
  return new Promise((resolve, reject) => {
    const options = { method: method ?? (body === undefined ? "GET" : "POST"), headers, agent: false };
    const outgoing = request(new URL(path, url), options, async (response) => {
      resolve({ status: response.statusCode, headers: response.headers, body: await text(response) });
    });
    outgoing.on("error", reject).end(body);
  });
}

/** The sum of the samples whose lines start like this. */
export async function metric(server: { readonly url: string }, start: string): Promise<number> {
  const lines = (await send(server, "/metrics")).body.split("\n");
  const samples = lines.filter((line) => line.startsWith(`plumbline_${start}`));
  return samples.reduce((sum, line) => sum + Number(line.split(" ").at(-1)), 0);
}

export function eventually(check: () => unknown): Promise<unknown> {
  return vi.waitFor(check, { timeout: 60_000, interval: 20 });
}

export async function expectIdle(server: { readonly url: string }): Promise<void> {
  for (const gauge of ["queue_places_used", "requests_running", "requests_waiting", "cache_pages_used"]) {
    await eventually(async () => expect(await metric(server, gauge), gauge).toBe(0));
  }
}

export async function all<Item>(items: AsyncIterable<Item>): Promise<Item[]> {
  const found: Item[] = [];
  for await (const item of items) found.push(item);
  return found;
}

export const user = (content: string): { role: "user"; content: string }[] => [{ role: "user", content }];
