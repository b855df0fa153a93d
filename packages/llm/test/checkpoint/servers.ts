import { createHash } from "node:crypto";
import { createServer, type IncomingMessage, type RequestListener, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { onTestFinished, vi } from "vitest";

export async function listen(listener: RequestListener): Promise<string> {
  const server = createServer((request, response) => {
    // Pages read these servers too, from another origin.
    response.setHeader("access-control-allow-origin", "*").setHeader("access-control-expose-headers", "etag, link");
    if (request.method === "OPTIONS")
      return void response.setHeader("access-control-allow-headers", "authorization, range").end();
    listener(request, response);
  });
  await new Promise<void>((resolve) => server.listen(0, "127.0.0.1", resolve));
  onTestFinished(() => {
    server.close();
    server.closeAllConnections();
  });
  return `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
}

function hash(algorithm: string, ...parts: (string | Uint8Array)[]): string {
  return parts.reduce((hasher, part) => hasher.update(part), createHash(algorithm)).digest("hex");
}

/** Takes the place of the answer to one request. */
export type Fault = (response: ServerResponse) => void;

export const FAULTS = {
  status:
    (status: number, headers = {}): Fault =>
    (response) =>
      void response.writeHead(status, headers).end(),
  reset: ((response) => void response.socket?.destroy()) as Fault,
  silence: (() => {}) as Fault,
};

/** Serves files on loopback, with the faults that a test switches on. */
export class FileServer {
  url = "";
  ignoresRanges = false;
  /** Sends neither a length nor an ETag. */
  isTerse = false;
  /** No byte of a file from here on is sent: the connection breaks. */
  cutAt = Number.POSITIVE_INFINITY;
  /** If set, the connection does not break at `cutAt`, but waits there for this. */
  stallsUntil?: Promise<unknown>;
  /** Sent in place of the files, under their ETags. */
  damaged: Record<string, Uint8Array> = {};
  /** Each is used up by one request. */
  faults: Fault[] = [];
  readonly requests: { name: string; start: number; end: number; isRange: boolean; authorization?: string }[] = [];

  private constructor(readonly files: Record<string, Uint8Array>) {}

  static async start(files: Record<string, Uint8Array>): Promise<FileServer> {
    const server = new FileServer(files);
    server.url = await listen((request, response) => server.#answer(request, response));
    return server;
  }

  #answer(request: IncomingMessage, response: ServerResponse): void {
    if (this.faults.length > 0) return void this.faults.shift()?.(response);
    const name = decodeURIComponent(new URL(request.url ?? "", this.url).pathname.slice(1));
    const file = this.damaged[name] ?? this.files[name];
    if (!file) return void response.writeHead(404).end();
    const range = this.ignoresRanges ? undefined : request.headers.range?.match(/(\d+)-(\d+)/);
    const [start, end] = range ? [Number(range[1]), Number(range[2]) + 1] : [0, file.length];
    this.requests.push({ name, start, end, isRange: Boolean(range), authorization: request.headers.authorization });
    response.writeHead(range ? 206 : 200, {
      ...(!this.isTerse && { etag: `"${hash("sha1", this.files[name])}"`, "content-length": end - start }),
      ...(range && { "content-range": `bytes ${start}-${end - 1}/${file.length}` }),
    });
    if (end <= this.cutAt) response.end(file.subarray(start, end));
    else if (this.stallsUntil) {
      response.write(file.subarray(start, this.cutAt));
      const rest = file.subarray(Math.max(start, this.cutAt), end);
      this.stallsUntil.then(() => response.end(rest));
    } else response.write(file.subarray(start, this.cutAt), () => response.socket?.end());
  }
}

/** A Hub with the one repository `owner/model`. Like the real one, it redirects downloads to another host. */
export class MockHub {
  commit = "a".repeat(40);
  /** If set, downloads need this token. */
  gate?: string;
  /** Other branches and tags, with their commits. */
  revisions: Record<string, string> = {};
  /** Each is used up by one request. */
  faults: Fault[] = [];
  url = "";
  isDown = false;
  readonly requests: { path: string; authorization?: string }[] = [];

  private constructor(readonly storage: FileServer) {}

  static async start(files: Record<string, Uint8Array>): Promise<MockHub> {
    const hub = new MockHub(await FileServer.start(files));
    hub.url = await listen((request, response) => hub.#answer(request, response));
    vi.stubEnv("HF_ENDPOINT", hub.url);
    vi.stubEnv("HF_HUB_OFFLINE", undefined);
    return hub;
  }

  #tree(isLocked: boolean): object[] {
    return Object.entries(this.storage.files).map(([path, bytes]) => ({
      type: "file",
      path,
      size: bytes.length,
      oid: hash("sha1", `blob ${bytes.length}\0`, bytes),
      ...(!path.endsWith(".json") && {
        lfs: { oid: isLocked ? "*".repeat(64) : hash("sha256", bytes), size: bytes.length },
      }),
    }));
  }

  #answer({ url: path = "", headers: { authorization }, socket }: IncomingMessage, response: ServerResponse): void {
    this.requests.push({ path, authorization });
    const tree = path.match(/^\/api\/models\/owner\/model\/tree\/\w{40}\?recursive=true/)?.[0];
    const revision = path.match(/^\/api\/models\/owner\/model\/revision\/([^/]+)$/)?.[1];
    const sha =
      revision && { main: this.commit, [this.commit]: this.commit, ...this.revisions }[decodeURIComponent(revision)];
    const name = path.match(/^\/owner\/model\/resolve\/\w{40}\/(.+)/)?.[1];
    const isLocked = this.gate !== undefined && authorization !== `Bearer ${this.gate}`;
    const refuse = (status: number, code: string): unknown =>
      response.writeHead(status, { "x-error-code": code }).end();
    if (this.faults.length > 0) this.faults.shift()?.(response);
    else if (this.isDown) socket.destroy();
    else if (authorization === "Bearer hf_expired") response.writeHead(401).end();
    else if (sha) response.end(JSON.stringify({ sha }));
    else if (revision) refuse(404, "RevisionNotFound");
    else if (path === tree) {
      const first = this.#tree(isLocked).slice(0, 1);
      response.setHeader("link", `<${tree}&cursor=1>; rel="next"`).end(JSON.stringify(first));
    } else if (tree) response.end(JSON.stringify(this.#tree(isLocked).slice(1)));
    else if (!name) response.writeHead(401).end();
    else if (isLocked) refuse(authorization ? 403 : 401, "GatedRepo");
    else response.writeHead(302, { location: `${this.storage.url}/${name}` }).end();
  }
}
