import { createHash } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { fill, type OnBytes } from "../download.js";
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

async function fetchTo(remote: RemoteFile, target: string, onBytes?: OnBytes): Promise<void> {
  if (await arrivesAnyway(remote, target, onBytes)) return;
  const part = await Part.claim(target);
  try {
    await fill(part, remote, createHash, onBytes);
    await part.commit();
  } catch (error) {
    // On a full disk, the space is worth more than the head start.
    await part.abandon(!systemCode(error));
    throw error;
  }
}

export function downloadTo(remote: RemoteFile, target: string, onBytes?: OnBytes): Promise<void> {
  return writing(target, () => fetchTo(remote, target, onBytes));
}

export const diskDownloads: Downloads = {
  shelfFor(remote, entry) {
    const path = pathOf(entry);
    return {
      open: () => openIfCached(path),
      async fetch(onBytes) {
        await writeLabel(entry);
        await downloadTo(remote, path, onBytes);
        await removeOtherVersions(path);
      },
    };
  },
  openAnyVersion,
};
