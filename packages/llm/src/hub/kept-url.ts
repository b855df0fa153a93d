import { LlmError, problemOf, quote } from "../base/errors.js";
import { CONFIG } from "./choose.js";
import { type Client, labelOf } from "./client.js";
import { hex, type Shelf, shelved } from "./download.js";
import type { CacheEntry, Location, ModelFile, Session } from "./files.js";
import { asFolder, fileNameOf, locateUrl, type RemoteFile, within } from "./http.js";

/** Where a platform keeps what it downloads. */
export interface Downloads {
  shelfFor(remote: RemoteFile, entry: CacheEntry): Shelf;
  /** The version of a key that was last kept, for when its server cannot say which is current. */
  openAnyVersion(entry: Pick<CacheEntry, "kind" | "key">): Promise<ModelFile | undefined>;
}

/** A file with no ETag or date cannot be known again, so it gets a version that no later load asks for. */
function entryFor(remote: RemoteFile, model: string): CacheEntry {
  const version = remote.version ?? hex(crypto.getRandomValues(new Uint8Array(16)));
  return { kind: "downloads", model, key: remote.url.href, version };
}

/** What an earlier load of this address left in the cache. */
async function locateOffline(url: URL, downloads: Downloads): Promise<Location | undefined> {
  const openKept = ({ href }: URL): Promise<ModelFile | undefined> =>
    downloads.openAnyVersion({ kind: "downloads", key: href });
  const isKept = async (address: URL): Promise<boolean> => {
    const file = await openKept(address);
    await file?.close?.();
    return file !== undefined;
  };

  const isFile = await isKept(url);
  const base = isFile ? url : asFolder(url);
  if (!isFile && !(await isKept(within(base, CONFIG)))) return undefined;
  const entries = isFile ? [fileNameOf(url)] : [];
  const open = (name: string): Promise<ModelFile | undefined> =>
    openKept(name === entries[0] ? url : within(base, name));
  return { folder: { label: labelOf(new URL(".", base)), open }, entries, name: labelOf(url) };
}

/** The server says whether the cached copy is current. If it cannot be reached, that copy is used. */
export async function locateKeptUrl(
  url: URL,
  client: Client,
  downloads: Downloads,
  session: Session,
): Promise<Location> {
  const kept = await locateOffline(url, downloads);
  if (session.offline) {
    if (kept) return kept;
    throw new LlmError(
      "offline",
      `${quote(labelOf(url))} is not in the cache, and \`offline\` is set.`,
      "pull it first.",
    );
  }
  client.hasFallback = kept !== undefined && !session.isPull;
  const keep = (remote: RemoteFile): Promise<ModelFile> =>
    shelved(remote, downloads.shelfFor(remote, entryFor(remote, labelOf(url))), session);
  try {
    return await locateUrl(url, client, keep);
  } catch (error) {
    if (!kept || !(error instanceof LlmError) || !["offline", "download-failed"].includes(error.code)) throw error;
    session.warn(`${problemOf(error)} The cached copy is used.`);
    return kept;
  }
}
