import { LlmError, quote } from "../base/errors.js";
import { blobFile } from "./blobs.js";
import type { Folder, Location, ModelFile } from "./files.js";

/** A broken connection is taken up again, until this many in a row have brought nothing new. */
const FRUITLESS_TRIES = 2;

export interface Client {
  readonly signal: AbortSignal;
  readonly cache?: RequestCache;
  /** Sent to this origin alone; `fetch` drops it when a redirect leaves the origin. */
  readonly token?: { readonly origin: string; readonly value: string };
}

/** A URL's query and user name can hold secrets, so messages leave them out. */
export function labelOf(url: URL): string {
  return url.origin + url.pathname;
}

export function parseUrl(text: string, base?: string): URL {
  const url = URL.canParse(text, base) ? new URL(text, base) : undefined;
  if (url && !url.username && !url.password) return url;
  const problem = url ? `${quote(labelOf(url))} has a user name or password in it.` : `${quote(text)} is not a URL.`;
  throw new LlmError("bad-option", problem, "give an address like https://host/model.gguf.");
}

export function encodePath(name: string): string {
  return name.split("/").map(encodeURIComponent).join("/");
}

export async function request(url: URL, client: Client, range?: string): Promise<Response> {
  const headers: Record<string, string> = range ? { Range: `bytes=${range}` } : {};
  if (client.token?.origin === url.origin) headers.Authorization = `Bearer ${client.token.value}`;
  try {
    return await fetch(url, { headers, signal: client.signal, cache: client.cache });
  } catch (cause) {
    client.signal.throwIfAborted();
    const reason = (cause as { cause?: { code?: string } }).cause?.code ?? "no answer";
    const problem = `${quote(labelOf(url))} could not be reached (${reason}).`;
    throw new LlmError("offline", problem, "check the address and the connection, then try again.", { cause });
  }
}

export async function refusal(url: URL, response: Response): Promise<LlmError> {
  await response.body?.cancel();
  const answered = `${quote(labelOf(url))} answered HTTP ${response.status}`;
  if (response.headers.get("x-error-code") === "GatedRepo") {
    const fix = "accept its terms on the model's page, and set HF_TOKEN to a token of that account.";
    return new LlmError("access-denied", `${answered}: the model is gated.`, fix);
  }
  if (response.status === 401 || response.status === 403) {
    const fix = "check the address; for a private or gated model on the Hub, set HF_TOKEN.";
    return new LlmError("access-denied", `${answered}: access is denied.`, fix);
  }
  if (response.status === 404) return new LlmError("model-not-found", `${answered}: not found.`, "check the address.");
  return new LlmError("download-failed", `${answered}; expected a file.`, "try again later.");
}

/** A body's chunks, ending early if the connection breaks. (Safari cannot iterate over a stream.) */
async function* chunksOf(response: Response, signal: AbortSignal): AsyncGenerator<Uint8Array> {
  const reader = response.body?.getReader();
  if (!reader) return;
  try {
    for (let next = await reader.read(); !next.done; next = await reader.read()) yield next.value;
  } catch {
    signal.throwIfAborted();
  } finally {
    await reader.cancel().catch(() => {});
  }
}

function validatorOf({ headers }: Response): string | undefined {
  return headers.get("etag") ?? headers.get("last-modified") ?? undefined;
}

export class RemoteFile implements ModelFile {
  readonly label: string;
  readonly version?: string;
  /** Whether the server has answered a request for a range with the whole file. */
  ignoresRanges = false;
  #whole?: ModelFile;

  /** `validator` is the ETag or date that every answer must repeat; `hash` stands in where content cannot change. */
  constructor(
    readonly url: URL,
    readonly size: number,
    readonly client: Client,
    readonly facts: { readonly validator?: string; readonly hash?: string; readonly isPage?: boolean },
  ) {
    this.label = labelOf(url);
    this.version = facts.hash ?? (facts.validator && `${facts.validator} ${size}`);
  }

  /** The bytes from `start` up to `end`, whether or not the server honours ranges. */
  async *stream(start: number, end: number): AsyncGenerator<Uint8Array> {
    let next = start;
    let fruitless = 0;
    while (next < end) {
      if (fruitless === FRUITLESS_TRIES) {
        const problem = `The download of ${quote(this.label)} broke off at byte ${next} of ${this.size}.`;
        throw new LlmError("download-failed", problem, "try again; what has arrived is kept where it can be.");
      }
      const response = await this.#request(next, end);
      const resumedAt = next;
      let position = response.status === 206 ? next : 0;
      for await (const chunk of chunksOf(response, this.client.signal)) {
        const wanted = chunk.subarray(Math.max(0, next - position), end - position);
        position += chunk.length;
        next += wanted.length;
        if (wanted.length > 0) yield wanted;
        if (position > end || (position === end && response.status !== 206)) break;
      }
      fruitless = next > resumedAt ? 0 : fruitless + 1;
    }
  }

  async #request(start: number, end: number): Promise<Response> {
    const response = await request(this.url, this.client, `${start}-${end - 1}`);
    if (!response.ok) throw await refusal(this.url, response);
    this.ignoresRanges ||= response.status !== 206;
    const range = response.headers.get("content-range");
    const isMisplaced = response.status === 206 && range !== null && !range.startsWith(`bytes ${start}-`);
    const hasChanged = this.facts.validator !== undefined && validatorOf(response) !== this.facts.validator;
    if (!isMisplaced && !hasChanged) return response;
    await response.body?.cancel();
    const problem = hasChanged ? "changed on the server while it was read" : `sent ${quote(range)} for byte ${start}`;
    throw new LlmError("download-failed", `${quote(this.label)} ${problem}.`, "load the model again.");
  }

  async read(offset: number, length: number): Promise<Uint8Array> {
    if (this.#whole) return this.#whole.read(offset, length);
    const bytes = new Uint8Array(length);
    let filled = 0;
    for await (const chunk of this.stream(offset, offset + length)) {
      bytes.set(chunk, filled);
      filled += chunk.length;
    }
    return bytes;
  }

  /** Without ranges every read would start from the top, so keep a Blob, which a browser moves to disk. */
  async download(onBytes?: (loaded: number) => void): Promise<void> {
    if (!this.ignoresRanges || this.#whole) return;
    const parts: Blob[] = [];
    let loaded = 0;
    for await (const chunk of this.stream(0, this.size)) {
      parts.push(new Blob([chunk as BlobPart]));
      loaded += chunk.length;
      onBytes?.(loaded);
    }
    this.#whole = blobFile(new Blob(parts), this.label);
  }
}

async function sizeOf(url: URL, client: Client, response: Response): Promise<number> {
  const { headers, status } = response;
  const plainLength = headers.has("content-encoding") ? null : headers.get("content-length");
  const stated = status === 206 ? headers.get("content-range")?.match(/\/(\d+)$/)?.[1] : plainLength;
  if (!stated && status !== 206) {
    let counted = 0;
    for await (const chunk of chunksOf(response, client.signal)) counted += chunk.length;
    return counted;
  }
  await response.body?.cancel();
  if (stated) return Number(stated);
  // Another origin hides Content-Range from a page unless it opts in, but never Content-Length.
  const whole = await request(url, client);
  if (whole.status !== 200) throw await refusal(url, whole);
  return sizeOf(url, client, whole);
}

async function probe(url: URL, client: Client): Promise<RemoteFile | undefined> {
  const response = await request(url, client, "0-0");
  if (response.status === 404 || response.status === 416) {
    await response.body?.cancel();
    return response.status === 416 ? new RemoteFile(url, 0, client, {}) : undefined;
  }
  if (!response.ok) throw await refusal(url, response);
  const facts = { validator: validatorOf(response), isPage: response.headers.get("content-type")?.includes("html") };
  const file = new RemoteFile(url, await sizeOf(url, client, response), client, facts);
  file.ignoresRanges = response.status !== 206;
  return file;
}

/** Puts a cache in front of a remote file. */
export type Keeper = (file: RemoteFile) => Promise<ModelFile>;

/** A file beside `base`, or under it if it ends in a slash. The query goes along, since it may grant the access. */
export function within(base: URL, name: string): URL {
  return new URL(`./${encodePath(name)}${base.search}`, base);
}

export function asFolder(url: URL): URL {
  const folder = new URL(url);
  if (!folder.pathname.endsWith("/")) folder.pathname += "/";
  return folder;
}

/** Empty for a folder. Unlike `decodeURIComponent`, it lets a stray `%` be. */
export function fileNameOf(url: URL): string {
  const name = url.pathname.slice(url.pathname.lastIndexOf("/") + 1);
  return new URLSearchParams(`name=${name.replace(/[+&]/g, encodeURIComponent)}`).get("name") ?? name;
}

export async function locateUrl(url: URL, client: Client, keep: Keeper = async (file) => file): Promise<Location> {
  const folderAt = (base: URL, known?: { name: string; file: RemoteFile }): Folder => ({
    label: labelOf(new URL(".", base)),
    async open(name) {
      const file = name === known?.name ? known.file : await probe(within(base, name), client);
      // A single-page app's server answers every unknown path with its page.
      return file && (file === known?.file || !file.facts.isPage) ? keep(file) : undefined;
    },
  });

  const name = fileNameOf(url);
  const file = name ? await probe(url, client) : undefined;
  if (!file || file.facts.isPage) {
    const base = asFolder(url);
    const config = await probe(within(base, "config.json"), client);
    const isFolder = config && !config.facts.isPage;
    if (isFolder)
      return { folder: folderAt(base, { name: "config.json", file: config }), entries: [], name: labelOf(url) };
  }
  if (!name || !file) {
    const problem = `There is no file at ${quote(labelOf(url))} (HTTP 404), and no config.json under it.`;
    throw new LlmError("model-not-found", problem, "give the address of a GGUF file or of a model's folder.");
  }
  return { folder: folderAt(url, { name, file }), entries: [name], name: labelOf(url) };
}
