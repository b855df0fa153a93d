import { type IncomingHttpHeaders, request } from "node:http";
import { isAbsolute } from "node:path";
import { text } from "node:stream/consumers";
import { type LoadOptions, loadModel } from "@plumbline/llm";
import OpenAI from "openai";
import { expect, onTestFinished, vi } from "vitest";
import { golden } from "../../../../test/support/goldens.js";
import type { ServedModel } from "../../src/server/core/guests.js";
import { type Server, type ServerOptions, startServer } from "../../src/server/server.js";

export async function served(name: string, folder: string, options: LoadOptions = {}): Promise<ServedModel> {
  let fallbacks = 0;
  const model = await loadModel(isAbsolute(folder) ? folder : golden(`models/${folder}/model.gguf`), {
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
  const defaults = { host: "127.0.0.1", port: 0, origins: [], maxBodyBytes: 2 ** 22, maxQueue: 256, stallMs: 60_000 };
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

/** Makes the model's next answer wait after `count` tokens, with its pages held, until it is let go or aborted. */
export function hold(
  { model }: ServedModel,
  count: number,
): { isHeld(): Promise<unknown>; letGo(error?: Error): void } {
  const prepare = model.prepare.bind(model);
  let release: ((error?: Error) => void) | undefined;
  vi.spyOn(model, "prepare").mockImplementationOnce(async (input, options) => {
    const { tokens, start } = await prepare(input, options);
    const held: typeof start = (changes) => {
      const generation = start(changes);
      const next = generation.next.bind(generation);
      let given = 0;
      generation.next = async () => {
        if (given++ !== count) return next();
        const error = await new Promise<Error | undefined>((resolve) => {
          release = resolve;
          options?.signal?.addEventListener("abort", () => resolve(undefined));
        });
        return error ? generation.throw(error) : next();
      };
      return generation;
    };
    return { tokens, start: vi.fn(start).mockImplementationOnce(held) };
  });
  return { isHeld: () => eventually(() => expect(release).toBeDefined()), letGo: (error) => release?.(error) };
}

/** The status and the parsed body of a POST. */
export async function post(server: { readonly url: string }, path: string, body: object | string) {
  const reply = await send(server, path, { body: typeof body === "string" ? body : JSON.stringify(body) });
  return { status: reply.status, json: JSON.parse(reply.body) };
}

/** The events of a stream, whether server-sent or one to a line. */
export async function eventsOf(server: { readonly url: string }, path: string, body: object) {
  const reply = await send(server, path, { body: JSON.stringify({ ...body, stream: true }) });
  expect(reply).toMatchObject({ status: 200 });
  return Array.from(reply.body.matchAll(/^(?:data: )?(\{.*)$/gm), ([, json]) => JSON.parse(json));
}

export async function all<Item>(items: AsyncIterable<Item>): Promise<Item[]> {
  const found: Item[] = [];
  for await (const item of items) found.push(item);
  return found;
}

export const user = (content: string): { role: "user"; content: string }[] => [{ role: "user", content }];
