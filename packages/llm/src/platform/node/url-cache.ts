import { randomUUID } from "node:crypto";
import { CONFIG } from "../../checkpoint/choose.js";
import type { CacheEntry, Location, ModelFile, Session } from "../../checkpoint/sources/files.js";
import { asFolder, fileNameOf, labelOf, locateUrl, type RemoteFile, within } from "../../checkpoint/sources/http.js";
import { LlmError, problemOf } from "../../errors.js";
import { openAnyVersion, pathOf, removeOtherVersions, writeLabel } from "./cache.js";
import { shelved } from "./download.js";
import { hubFromEnvironment } from "./hub-cache.js";

/** A file with no ETag or date cannot be known again, so it gets a version that no later load asks for. */
async function keep(remote: RemoteFile, model: string, session: Session): Promise<ModelFile> {
  const entry: CacheEntry = { kind: "downloads", model, key: remote.url.href, version: remote.version ?? randomUUID() };
  const path = pathOf(entry);
  // If the cache cannot be written, the download says so.
  await writeLabel(entry).catch(() => {});
  return shelved(remote, { path, target: path, finish: () => removeOtherVersions(path) }, session);
}

function openKept(url: URL): Promise<ModelFile | undefined> {
  return openAnyVersion({ kind: "downloads", key: url.href });
}

async function isKept(url: URL): Promise<boolean> {
  const file = await openKept(url);
  await file?.close?.();
  return file !== undefined;
}

/** What an earlier load of this address left in the cache. */
async function locateOffline(url: URL): Promise<Location | undefined> {
  const isFile = await isKept(url);
  const base = isFile ? url : asFolder(url);
  if (!isFile && !(await isKept(within(base, CONFIG)))) return undefined;
  const entries = isFile ? [fileNameOf(url)] : [];
  const open = (name: string): Promise<ModelFile | undefined> =>
    openKept(name === entries[0] ? url : within(base, name));
  return { folder: { label: labelOf(new URL(".", base)), open }, entries, name: labelOf(url) };
}

/** The server says whether the cached copy is current. If it cannot be reached, that copy is used. */
export async function locateKeptUrl(url: URL, session: Session): Promise<Location> {
  try {
    return await locateUrl(url, await hubFromEnvironment(session), (file) => keep(file, labelOf(url), session));
  } catch (error) {
    if (!(error instanceof LlmError && error.code === "offline")) throw error;
    const kept = await locateOffline(url);
    if (!kept) throw error;
    session.warn(`${problemOf(error)} The cached copy is used.`);
    return kept;
  }
}
