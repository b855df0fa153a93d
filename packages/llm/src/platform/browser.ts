import type { Location, Session } from "../checkpoint/sources/files.js";
import { type Client, locateUrl, parseUrl } from "../checkpoint/sources/http.js";
import { DEFAULT_ENDPOINT, parseHubName } from "../checkpoint/sources/hub.js";
import { locateKeptUrl } from "../checkpoint/sources/kept-url.js";
import { opfsDownloads } from "./browser/cache.js";
import { locateOnHub } from "./browser/hub-cache.js";

export { cachedItems, opfsCache as cache } from "./browser/cache.js";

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
