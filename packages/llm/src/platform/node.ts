import { resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { LlmError, problemOf, quote } from "../base/errors.js";
import type { Cache, CachedItem, Location, Session } from "../hub/files.js";
import { parseUrl } from "../hub/http.js";
import { parseHubName } from "../hub/hub.js";
import { locateKeptUrl } from "../hub/kept-url.js";
import { diskCache, ownItems } from "../hub/node/cache.js";
import { locatePath } from "../hub/node/disk.js";
import { diskDownloads } from "../hub/node/download.js";
import { hubFromEnvironment, locateOnHub } from "../hub/node/hub-cache.js";
import { hubItems } from "../hub/node/hub-items.js";

export const cache: Cache = diskCache;

export async function cachedItems(): Promise<CachedItem[]> {
  return [...(await hubItems()), ...(await ownItems())];
}

/** A path that exists wins over a Hub name that is spelt the same. */
export async function locate(source: string, session: Session): Promise<Location> {
  if (/^https?:\/\//i.test(source)) {
    return locateKeptUrl(parseUrl(source), await hubFromEnvironment(session), diskDownloads, session);
  }
  const path = source.startsWith("file:///") ? fileURLToPath(source) : source;
  const local = await locatePath(path);
  if (local) return local;

  const absent = `There is no file or folder ${quote(resolve(path))}.`;
  const name = parseHubName(source);
  if (!name) throw new LlmError("model-not-found", absent, "check the path; a model on the Hub is named owner/repo.");
  try {
    return await locateOnHub(name, session);
  } catch (error) {
    const mayBePath =
      error instanceof LlmError && ["model-not-found", "offline", "download-failed"].includes(error.code);
    if (!mayBePath || name.tag) throw error;
    throw new LlmError(error.code, `${absent} ${problemOf(error)}`, `check the path, or ${error.fix}`, {
      cause: error,
    });
  }
}
