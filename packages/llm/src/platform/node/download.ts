import { createHash, type Hash } from "node:crypto";
import { createReadStream } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import type { ModelFile, Session } from "../../checkpoint/sources/files.js";
import type { RemoteFile } from "../../checkpoint/sources/http.js";
import { LlmError, quote } from "../../errors.js";
import { openIfCached } from "./cache.js";
import { sizeOf, systemCode } from "./disk.js";
import { Part, partsOf, writing } from "./part.js";

const POLL_MS = 100;
const SHA256_DIGITS = 64;

type OnBytes = (loaded: number) => void;

function hasherFor({ facts, size }: RemoteFile): Hash | undefined {
  if (!facts.hash) return undefined;
  return facts.hash.length === SHA256_DIGITS ? createHash("sha256") : createHash("sha1").update(`blob ${size}\0`);
}

/** Fetches what the part lacks, and says whether the whole has the right hash. */
async function complete(part: Part, remote: RemoteFile, onBytes?: OnBytes): Promise<boolean> {
  const hasher = hasherFor(remote);
  onBytes?.(part.size);
  if (hasher && part.size > 0) {
    for await (const chunk of createReadStream(part.path, { highWaterMark: 2 ** 20 })) hasher.update(chunk);
  }
  for await (const chunk of remote.stream(part.size, remote.size)) {
    hasher?.update(chunk);
    await part.append(chunk);
    onBytes?.(part.size);
    remote.client.signal.throwIfAborted();
  }
  return hasher?.digest("hex") === remote.facts.hash;
}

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

async function fetchTo(remote: RemoteFile, { target, onFetched }: Shelf, onBytes?: OnBytes): Promise<void> {
  if (await arrivesAnyway(remote, target, onBytes)) return;
  const part = await Part.claim(target);
  try {
    if (part.size > remote.size) await part.clear();
    // What an earlier run left may be the fault, so a resumed download gets a fresh try.
    for (let tries = part.size > 0 ? 2 : 1; tries > 0; tries--) {
      if (await complete(part, remote, onBytes)) {
        await onFetched?.();
        return await part.commit();
      }
      await part.clear();
    }
    const problem = `${quote(remote.label)} arrived damaged: its hash is not ${remote.facts.hash}. Nothing was kept.`;
    throw new LlmError("download-failed", problem, "try again, and check any proxy or mirror.");
  } catch (error) {
    // On a full disk, the space is worth more than the head start.
    await part.abandon(!systemCode(error));
    throw error;
  }
}

export interface Shelf {
  /** Where the file is read from once it is here. */
  readonly path: string;
  /** Where it is downloaded to; `finish` then makes it appear at `path`, if that is elsewhere. */
  readonly target: string;
  /** Called if this process did the fetching, just before the file appears at `target`. */
  onFetched?(): Promise<void>;
  finish(): Promise<void>;
}

/** A remote file that is read from the server until it has been downloaded, and from the disk after. */
export async function shelved(remote: RemoteFile, shelf: Shelf, { warn, isPull }: Session): Promise<ModelFile> {
  const openLocal = async (): Promise<ModelFile | undefined> => {
    const file = await openIfCached(shelf.path);
    if (file?.size === remote.size) return file;
    await file?.close?.();
    return undefined;
  };
  let local = await openLocal();
  let isStreamed = false;

  async function download(onBytes?: OnBytes): Promise<void> {
    if (local || isStreamed) return;
    try {
      await writing(shelf.target, () => fetchTo(remote, shelf, onBytes).then(shelf.finish));
      local = await openLocal();
    } catch (error) {
      if (!(error instanceof LlmError && error.code === "storage-failed") || remote.ignoresRanges || isPull)
        throw error;
      isStreamed = true;
      // Only weights report progress, and one warning about them says all there is to say.
      if (onBytes) warn(`${quote(remote.label)} is read from the server, uncached and unchecked. ${error.message}`);
    }
  }

  return {
    label: remote.label,
    size: remote.size,
    version: remote.version,
    read: (offset, length) => (local ?? remote).read(offset, length),
    download,
    close: async () => local?.close?.(),
  };
}
