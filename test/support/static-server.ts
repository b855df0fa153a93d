import { once } from "node:events";
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import send from "send";

const ISOLATED = { "Cross-Origin-Opener-Policy": "same-origin", "Cross-Origin-Embedder-Policy": "require-corp" };

export interface StaticOptions {
  /** Sends the two headers that make a page cross-origin isolated. */
  readonly isolated?: boolean;
  readonly headers?: Readonly<Record<string, string>>;
  /** Sees each request first, and returns `true` if it has answered it. */
  readonly intercept?: (request: IncomingMessage, response: ServerResponse) => boolean;
}

export interface StaticServer {
  /** Such as `http://127.0.0.1:4321`. */
  readonly origin: string;
  close(): Promise<void>;
}

/** Serves folders on loopback, with ranges and ETags. The keys are paths that start and end with a slash. */
export async function serveStatic(folders: Record<string, string>, options: StaticOptions = {}): Promise<StaticServer> {
  const prefixes = Object.keys(folders).sort((a, b) => b.length - a.length);
  const headers = { ...(options.isolated && ISOLATED), ...options.headers };

  const server = createServer((request, response) => {
    for (const [name, value] of Object.entries(headers)) response.setHeader(name, value);
    if (options.intercept?.(request, response)) return;
    const [path] = (request.url ?? "/").split("?");
    const prefix = prefixes.find((each) => path.startsWith(each));
    if (!prefix) return void response.writeHead(404).end();
    send(request, path.slice(prefix.length - 1), { root: folders[prefix], extensions: ["html"] }).pipe(response);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");

  return {
    origin: `http://127.0.0.1:${(server.address() as AddressInfo).port}`,
    async close() {
      server.close().closeAllConnections();
      await once(server, "close");
    },
  };
}
