import { LlmError, quote } from "../base/errors.js";
import { blobFile } from "./blobs.js";
import { brokenOff, type Client, discard, labelOf } from "./client.js";
import type { Folder, Location, ModelFile } from "./files.js";

export function parseUrl(text: string, base?: string): URL {
  const url = URL.canParse(text, base) ? new URL(text, base) : undefined;
  if (url && !url.username && !url.password) return url;
  const problem = url ? `${quote(labelOf(url))} has a user name or password in it.` : `${quote(text)} is not a URL.`;
  throw new LlmError("bad-option", problem, "give an address like https://host/model.gguf.");
}

/** The Hub's address, with no slash at its end. */
export function parseEndpoint(text: string, base?: string): string {
  return labelOf(parseUrl(text, base)).replace(/\/+$/, "");
}

export function encodePath(name: string): string {
  return name.split("/").map(encodeURIComponent).join("/");
}

function validatorOf({ headers }: Response): string | undefined {
  return headers.get("etag") ?? headers.get("last-modified") ?? undefined;
}

export class RemoteFile implements ModelFile {
  readonly label: string;
  readonly version?: string;
  /** Whether the server has answered a request for a range with the whole file. */
  ignoresRanges = false;
  #whole?: Blob;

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

  /** The bytes from `start` up to `end`. Each connection that brings some earns a fresh set of retries. */
  async *stream(start: number, end: number): AsyncGenerator<Uint8Array> {
    if (this.#whole) return yield await blobFile(this.#whole, this.label).read(start, end - start);
    for (let next = start; next < end; ) {
      const { first, rest } = await this.client.retrying(async () => {
        const rest = this.#connection(next, end);
        return { first: (await rest.next()).value, rest };
      });
      try {
        // If this connection fails later, the next one says whether the failure lasts.
        for (let chunk = first; chunk; chunk = (await rest.next().catch(() => undefined))?.value) {
          next += chunk.length;
          yield chunk;
        }
      } finally {
        await rest.return(undefined);
      }
    }
  }

  /** What one request brings of a range, whether or not the server honours ranges. It throws if that is not all. */
  async *#connection(start: number, end: number): AsyncGenerator<Uint8Array, undefined> {
    const response = await this.#request(start, end);
    let position = response.status === 206 ? start : 0;
    const where = (): string => ` at byte ${Math.max(start, position)} of ${this.size}`;
    for await (const chunk of this.client.chunks(this.url, response, where)) {
      const wanted = chunk.subarray(Math.max(0, start - position), end - position);
      position += chunk.length;
      if (wanted.length > 0) yield wanted;
      if (position > end || (position === end && response.status !== 206)) return;
    }
    if (position < end) throw brokenOff(this.url, where());
  }

  async #request(start: number, end: number): Promise<Response> {
    const response = await this.client.request(this.url, `${start}-${end - 1}`);
    if (!response.ok) throw await this.client.refusal(this.url, response);
    this.ignoresRanges ||= response.status !== 206;
    const range = response.status === 206 ? response.headers.get("content-range") : null;
    const isMisplaced = range !== null && !range.startsWith(`bytes ${start}-`);
    const { validator } = this.facts;
    const hasChanged =
      (validator !== undefined && validatorOf(response) !== validator) || (totalOf(range) ?? this.size) !== this.size;
    if (!isMisplaced && !hasChanged) return response;
    await discard(response);
    const problem = hasChanged ? "changed on the server while it was read" : `sent ${quote(range)} for byte ${start}`;
    throw new LlmError("download-failed", `${quote(this.label)} ${problem}.`, "load the model again.");
  }

  async read(offset: number, length: number): Promise<Uint8Array> {
    const bytes = new Uint8Array(length);
    let filled = 0;
    for await (const chunk of this.stream(offset, offset + length)) {
      bytes.set(chunk, filled);
      filled += chunk.length;
    }
    return bytes;
  }

  /** Fetches it into a Blob, which a browser moves to disk. Later reads and streams come from that. */
  async hold(onBytes?: (loaded: number) => void): Promise<void> {
    if (this.#whole) return;
    const parts: Blob[] = [];
    let loaded = 0;
    for await (const chunk of this.stream(0, this.size)) {
      parts.push(new Blob([chunk as BlobPart]));
      loaded += chunk.length;
      onBytes?.(loaded);
    }
    this.#whole = new Blob(parts);
  }

  release(): void {
    this.#whole = undefined;
  }
}

function totalOf(contentRange: string | null): number | undefined {
  const total = contentRange?.match(/\/(\d+)$/)?.[1];
  return total === undefined ? undefined : Number(total);
}

async function sizeOf(url: URL, client: Client, response: Response): Promise<number> {
  const { headers, status } = response;
  const plainLength = headers.has("content-encoding") ? null : headers.get("content-length");
  if (!plainLength && status !== 206) {
    let counted = 0;
    for await (const chunk of client.chunks(url, response)) counted += chunk.length;
    return counted;
  }
  await discard(response);
  const stated = status === 206 ? totalOf(headers.get("content-range")) : Number(plainLength);
  if (stated !== undefined) return stated;
  // Another origin hides Content-Range from a page unless it opts in, but never Content-Length.
  const whole = await client.request(url);
  if (whole.status !== 200) throw await client.refusal(url, whole);
  return sizeOf(url, client, whole);
}

function probe(url: URL, client: Client): Promise<RemoteFile | undefined> {
  return client.retrying(async () => {
    const response = await client.request(url, "0-0");
    if (response.status === 404 || response.status === 416) {
      await discard(response);
      return response.status === 416 ? new RemoteFile(url, 0, client, {}) : undefined;
    }
    if (!response.ok) throw await client.refusal(url, response);
    const facts = { validator: validatorOf(response), isPage: response.headers.get("content-type")?.includes("html") };
    const file = new RemoteFile(url, await sizeOf(url, client, response), client, facts);
    file.ignoresRanges = response.status !== 206;
    return file;
  });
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
