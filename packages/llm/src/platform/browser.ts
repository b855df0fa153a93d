import { opfsDownloads } from "../hub/browser/cache.js";
import { locateOnHub } from "../hub/browser/hub-cache.js";
import type { Location, Session } from "../hub/files.js";
import { type Client, locateUrl, parseUrl } from "../hub/http.js";
import { DEFAULT_ENDPOINT, parseHubName } from "../hub/hub.js";
import { locateKeptUrl } from "../hub/kept-url.js";

export { cachedItems, opfsCache as cache } from "../hub/browser/cache.js";

/** What is not a Hub name is a URL, which may be relative to the page. */
export async function locate(source: string, session: Session): Promise<Location> {
  // The HTTP cache would hold a second copy, and it serves the ranges of one file one at a time.
  const client: Client = { signal: session.signal, cache: "no-store" };
  const name = parseHubName(source);
  if (name) return locateOnHub(name, { ...client, endpoint: DEFAULT_ENDPOINT }, session);
  const url = parseUrl(source, globalThis.location?.href);
  // A blob: or data: URL is here already.
  return /^https?:$/.test(url.protocol) ? locateKeptUrl(url, client, opfsDownloads, session) : locateUrl(url, client);
}
