import { opfsDownloads } from "../hub/browser/cache.js";
import { opfsRepoStore } from "../hub/browser/repo-store.js";
import { Client, DEFAULT_STALL_SECONDS, type Network } from "../hub/client.js";
import type { Location, Session, SourceOptions } from "../hub/files.js";
import { locateUrl, parseEndpoint, parseUrl } from "../hub/http.js";
import { KeptRepo } from "../hub/kept-repo.js";
import { locateKeptUrl } from "../hub/kept-url.js";
import { DEFAULT_ENDPOINT } from "../hub/listing.js";
import { parseHubName, splitQuant } from "../hub/names.js";

export { cachedItems, opfsCache as cache } from "../hub/browser/cache.js";

/** The worker that resizes an image also decodes it. */
export async function decodeImage({ pieces }: { readonly pieces: readonly Uint8Array[] }): Promise<Blob> {
  return new Blob(pieces as Uint8Array<ArrayBuffer>[]);
}

function networkOf({ hub }: SourceOptions): Network {
  return {
    endpoint: parseEndpoint(hub?.endpoint ?? DEFAULT_ENDPOINT, globalThis.location?.href),
    token: hub?.token?.trim(),
    stallSeconds: DEFAULT_STALL_SECONDS,
    advice: {
      token: "pass an access token as `hub.token`",
      endpoint: "`hub.endpoint`",
      connection: "check the address and the connection, and that the server allows this page by CORS",
    },
    // The HTTP cache would hold a second copy, and it serves the ranges of one file one at a time.
    fetch: (url, init) => fetch(url, { ...init, cache: "no-store" }),
  };
}

/** What is not a Hub name is a URL, which may be relative to the page. */
function locateModel(source: string, session: Session): Promise<Location> {
  const client = new Client(networkOf(session), session);
  const name = parseHubName(source);
  if (name) return new KeptRepo(name, opfsRepoStore(name.repo), client, session).locate();
  const url = parseUrl(source, globalThis.location?.href);
  // A blob: or data: URL is here already.
  return /^https?:$/.test(url.protocol) ? locateKeptUrl(url, client, opfsDownloads, session) : locateUrl(url, client);
}

export async function locate(source: string, session: Session): Promise<Location> {
  const { model, quant } = splitQuant(source);
  return { ...(await locateModel(model, session)), quant };
}
