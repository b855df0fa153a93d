import type { Cache, CachedItem, Location, Session } from "../checkpoint/sources/files.js";
import { locateUrl, parseUrl } from "../checkpoint/sources/http.js";
import { DEFAULT_ENDPOINT, listRepo, locateInRepo, parseHubName } from "../checkpoint/sources/hub.js";

export const cache: Cache | undefined = undefined;

export async function cachedItems(): Promise<CachedItem[]> {
  return [];
}

/** What is not a Hub name is a URL, which may be relative to the page. */
export async function locate(source: string, { signal }: Session): Promise<Location> {
  const name = parseHubName(source);
  if (!name) return locateUrl(parseUrl(source, globalThis.location?.href), { signal });
  const hub = { endpoint: DEFAULT_ENDPOINT, signal };
  return locateInRepo(name, await listRepo(name.repo, hub), hub);
}
