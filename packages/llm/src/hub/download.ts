import { LlmError, quote } from "../base/errors.js";
import type { ModelFile, Session } from "./files.js";
import type { RemoteFile } from "./http.js";

const SHA256_DIGITS = 64;

export type OnBytes = (loaded: number) => void;

/** The start of a file, in storage that outlasts this run. */
export interface Unfinished {
  readonly size: number;
  chunks(): AsyncIterable<Uint8Array>;
  append(chunk: Uint8Array): Promise<void>;
  clear(): Promise<void>;
}

export interface Hasher {
  update(bytes: Uint8Array): unknown;
  digest(): Uint8Array;
}

export type CreateHasher = (algorithm: "sha1" | "sha256") => Hasher;

export function hex(bytes: Uint8Array): string {
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
}

function hasherFor({ facts, size }: RemoteFile, createHasher: CreateHasher): Hasher | undefined {
  if (!facts.hash) return undefined;
  if (facts.hash.length === SHA256_DIGITS) return createHasher("sha256");
  const hasher = createHasher("sha1");
  hasher.update(new TextEncoder().encode(`blob ${size}\0`));
  return hasher;
}

/** Fetches what the part lacks, and says whether the whole has the right hash. */
async function complete(part: Unfinished, remote: RemoteFile, hasher?: Hasher, onBytes?: OnBytes): Promise<boolean> {
  onBytes?.(part.size);
  if (hasher && part.size > 0) {
    for await (const chunk of part.chunks()) hasher.update(chunk);
  }
  for await (const chunk of remote.stream(part.size, remote.size)) {
    hasher?.update(chunk);
    await part.append(chunk);
    onBytes?.(part.size);
    remote.client.signal.throwIfAborted();
  }
  return !hasher || hex(hasher.digest()) === remote.facts.hash;
}

/** Makes the part the whole of the remote file, or fails. A part with the wrong hash is left empty. */
export async function fill(
  part: Unfinished,
  remote: RemoteFile,
  createHasher: CreateHasher,
  onBytes?: OnBytes,
): Promise<void> {
  if (part.size > remote.size) await part.clear();
  // What an earlier run left may be the fault, so a resumed download gets a fresh try.
  for (let tries = part.size > 0 ? 2 : 1; tries > 0; tries--) {
    if (await complete(part, remote, hasherFor(remote, createHasher), onBytes)) return;
    await part.clear();
  }
  const problem = `${quote(remote.label)} arrived damaged: its hash is not ${remote.facts.hash}. Nothing was kept.`;
  throw new LlmError("download-failed", problem, "try again, and check any proxy or mirror.");
}

/** A remote file's place in a cache. */
export interface Shelf {
  /** `undefined` until the file is there. */
  open(): Promise<ModelFile | undefined>;
  /** Puts the file there. It fails with `storage-failed` if the cache cannot take it. */
  fetch(onBytes?: OnBytes): Promise<void>;
  /** Whether a Blob can stand in for the cache, because this platform moves large ones to disk. */
  readonly hasLargeBlobs?: boolean;
}

export function isStorageFailure(error: unknown): error is LlmError {
  return error instanceof LlmError && error.code === "storage-failed";
}

/** The copy in the cache, if that is whole. */
export async function openShelved(shelf: Shelf, size: number): Promise<ModelFile | undefined> {
  const file = await shelf.open();
  if (file?.size === size) return file;
  await file?.close?.();
  return undefined;
}

/**
 * A remote file that is read from the server until it has been downloaded, and from the cache after. A file that is
 * read whole before that, such as a config, waits in memory, so a model that is then refused leaves nothing behind.
 */
export async function shelved(remote: RemoteFile, shelf: Shelf, { warn, isPull }: Session): Promise<ModelFile> {
  let local = await openShelved(shelf, remote.size);
  let isStreamed = false;

  async function read(offset: number, length: number, spare?: ArrayBuffer): Promise<Uint8Array> {
    if (!local && length === remote.size) await remote.hold();
    return local ? local.read(offset, length, spare) : remote.read(offset, length);
  }

  async function download(onBytes?: OnBytes): Promise<void> {
    if (local || isStreamed) return;
    try {
      await shelf.fetch(onBytes);
      local = await openShelved(shelf, remote.size);
      remote.release();
    } catch (error) {
      // Without ranges each read would start from the top, and without a version a change would pass unseen.
      const needsCopy = onBytes !== undefined && (remote.ignoresRanges || remote.version === undefined);
      if (!isStorageFailure(error) || isPull || (needsCopy && !shelf.hasLargeBlobs)) throw error;
      isStreamed = true;
      // Only weights report progress, and one warning about them says all there is to say.
      if (onBytes) warn(`${quote(remote.label)} is read from the server, uncached and unchecked. ${error.message}`);
      if (needsCopy) await remote.hold(onBytes);
    }
  }

  const { label, size, version } = remote;
  return { label, size, version, path: local?.path, read, download, close: async () => local?.close?.() };
}
