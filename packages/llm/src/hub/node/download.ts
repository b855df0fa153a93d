import { createHash } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { fill, type OnBytes, type Shelf } from "../download.js";
import type { RemoteFile } from "../http.js";
import type { Downloads } from "../kept-url.js";
import { openAnyVersion, openIfCached, pathOf, removeOtherVersions, writeLabel } from "./cache.js";
import { sizeOf, systemCode } from "./disk.js";
import { Part, partsOf, writing } from "./part.js";

const POLL_MS = 100;

/** Follows another writer's progress for as long as there is one, and says whether the file is then there. */
async function arrivesAnyway(remote: RemoteFile, target: string, onBytes?: OnBytes): Promise<boolean> {
  for (;;) {
    const other = (await partsOf(target)).find((part) => part.isLive);
    if ((await sizeOf(target)) === remote.size) return true;
    if (!other) return false;
    onBytes?.(other.size);
    await sleep(POLL_MS);
    remote.client.signal.throwIfAborted();
  }
}

async function fetchTo(remote: RemoteFile, { target, onFetched }: Place, onBytes?: OnBytes): Promise<void> {
  if (await arrivesAnyway(remote, target, onBytes)) return;
  const part = await Part.claim(target);
  try {
    await fill(part, remote, createHash, onBytes);
    await onFetched?.();
    await part.commit();
  } catch (error) {
    // On a full disk, the space is worth more than the head start.
    await part.abandon(!systemCode(error));
    throw error;
  }
}

interface Place {
  /** Where the file is read from once it is here. */
  readonly path: string;
  /** Where it is downloaded to; `finish` then makes it appear at `path`, if that is elsewhere. */
  readonly target: string;
  /** Called if this process did the fetching, just before the file appears at `target`. */
  onFetched?(): Promise<void>;
  finish(): Promise<void>;
}

export function diskShelf(remote: RemoteFile, place: Place): Shelf {
  return {
    open: () => openIfCached(place.path),
    fetch: (onBytes) => writing(place.target, () => fetchTo(remote, place, onBytes).then(place.finish)),
  };
}

export const diskDownloads: Downloads = {
  async shelfFor(remote, entry) {
    const path = pathOf(entry);
    // If the cache cannot be written, the download says so.
    await writeLabel(entry).catch(() => {});
    return diskShelf(remote, { path, target: path, finish: () => removeOtherVersions(path) });
  },
  openAnyVersion,
};
