import { createHash } from "node:crypto";
import { readdir, rm } from "node:fs/promises";
import { homedir } from "node:os";
import { basename, dirname, join } from "node:path";
import type { Cache, CacheEntry, ModelFile } from "../../checkpoint/sources/files.js";
import { openDiskFile } from "./disk.js";
import { partsOf, writeAtomically } from "./part.js";

const LAYOUT_VERSION = "v1";

export function userCacheFolder(): string {
  return process.env.XDG_CACHE_HOME || join(homedir(), ".cache");
}

function digest(text: string): string {
  return createHash("sha256").update(text).digest("hex").slice(0, 32);
}

export function pathOf({ kind, key, version }: CacheEntry): string {
  const root = process.env.PLUMBLINE_CACHE || join(userCacheFolder(), "plumbline");
  return join(root, LAYOUT_VERSION, kind, digest(key), digest(version));
}

/** A process that has one of them open goes on reading it; where the system forbids that, it stays. */
export async function removeOtherVersions(path: string): Promise<void> {
  for (const name of await readdir(dirname(path)).catch(() => [])) {
    const [version] = name.split(".");
    const isBeingWritten = (await partsOf(join(dirname(path), version))).some((part) => part.isLive);
    if (version !== basename(path) && !isBeingWritten) await rm(join(dirname(path), name)).catch(() => {});
  }
}

/** A cache that cannot be read is an empty one. */
export function openIfCached(path: string): Promise<ModelFile | undefined> {
  return openDiskFile(path).catch(() => undefined);
}

export const diskCache: Cache = {
  open: (entry) => openIfCached(pathOf(entry)),
  async write(entry, chunks) {
    await writeAtomically(pathOf(entry), chunks);
    await removeOtherVersions(pathOf(entry));
  },
};
