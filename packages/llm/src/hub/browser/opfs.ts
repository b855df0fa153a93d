import { LlmError } from "../../base/errors.js";
import { blobFile } from "../blobs.js";
import { hex, type Unfinished } from "../download.js";
import type { CacheEntry, ModelFile } from "../files.js";

const ROOT = "plumbline-v1";
const LABEL = "label.json";
const LABEL_VERSION = 1;
/** An empty file, made last, which says that the segments are all there and have been checked. */
const WHOLE = "whole";
/** What a closed tab can lose, and what a download holds in memory. */
const SEGMENT_BYTES = 8 * 2 ** 20;
const READ_BYTES = 2 ** 20;

/** Runs `work`, and turns the browser's refusals into a `storage-failed` error. */
async function storing<T>(work: (root: FileSystemDirectoryHandle) => Promise<T>): Promise<T> {
  try {
    const origin = await navigator.storage.getDirectory();
    return await work(await origin.getDirectoryHandle(ROOT, { create: true }));
  } catch (cause) {
    // When a write runs out of room, Chromium at times blames the blob, though that is in memory.
    if (["QuotaExceededError", "NotReadableError"].includes((cause as Error).name)) {
      const fix = "free some space, or remove a model with removeCachedModel.";
      throw new LlmError("storage-failed", "This site's storage is full.", fix, { cause });
    }
    const problem = `This page cannot write to the origin private file system (${(cause as Error).name}).`;
    const fix = "serve it from HTTPS or localhost, in a window that may store data.";
    throw new LlmError("storage-failed", problem, fix, { cause });
  }
}

async function digest(text: string): Promise<string> {
  const bytes = await storing(() => crypto.subtle.digest("SHA-256", new TextEncoder().encode(text)));
  return hex(new Uint8Array(bytes, 0, 16));
}

export function idOfKey({ kind, key }: Pick<CacheEntry, "kind" | "key">): Promise<string> {
  return digest(`${kind} ${key}`);
}

/**
 * One version of one file, as a folder of segments that are named by their offsets. A page's writes last only once
 * their file is closed, and reopening a file copies it, so a download can be resumed only if it is kept in pieces.
 */
export class Slot {
  private constructor(readonly name: string) {}

  static async of(entry: CacheEntry): Promise<Slot> {
    return new Slot(`${await idOfKey(entry)}.${await digest(entry.version)}`);
  }

  /** A cache that cannot be read is an empty one. */
  static all(): Promise<Slot[]> {
    return storing(async (root) => {
      const slots: Slot[] = [];
      for await (const name of root.keys()) slots.push(new Slot(name));
      return slots;
    }).catch(() => []);
  }

  /** The same for each version of a key. */
  get keyId(): string {
    return this.name.split(".")[0];
  }

  /** The Web Lock that its writer holds. The browser frees it when that tab closes. */
  get lock(): string {
    return `${ROOT}/${this.name}`;
  }

  #read(name: string): Promise<File | undefined> {
    return storing(async (root) => {
      const folder = await root.getDirectoryHandle(this.name);
      return (await folder.getFileHandle(name)).getFile();
    }).catch(() => undefined);
  }

  write(name: string, data: Blob | string): Promise<void> {
    return storing(async (root) => {
      const folder = await root.getDirectoryHandle(this.name, { create: true });
      const stream = await (await folder.getFileHandle(name, { create: true })).createWritable();
      await stream.write(data);
      await stream.close();
    });
  }

  /** The model that it is listed under. */
  async model(): Promise<string | undefined> {
    try {
      const { version, model } = JSON.parse((await (await this.#read(LABEL))?.text()) ?? "");
      return version === LABEL_VERSION && typeof model === "string" ? model : undefined;
    } catch {
      return undefined;
    }
  }

  async modified(): Promise<number> {
    return (await this.#read(LABEL))?.lastModified ?? 0;
  }

  async label(model: string): Promise<void> {
    if ((await this.model()) !== model) await this.write(LABEL, JSON.stringify({ version: LABEL_VERSION, model }));
  }

  /** All that has been stored. The bytes stay on disk until they are read. */
  async contents(): Promise<Blob> {
    const segments: File[] = [];
    for (let offset = 0; ; ) {
      const segment = await this.#read(String(offset));
      // A segment whose writer was stopped is empty.
      if (!segment?.size) return new Blob(segments);
      segments.push(segment);
      offset += segment.size;
    }
  }

  async isWhole(): Promise<boolean> {
    return (await this.#read(WHOLE)) !== undefined;
  }

  markWhole(): Promise<void> {
    return this.write(WHOLE, "");
  }

  async open(label: string): Promise<ModelFile | undefined> {
    return (await this.isWhole()) ? blobFile(await this.contents(), label, "load the model again.") : undefined;
  }

  /** The mark goes first, so that a removal which is cut short leaves nothing that passes for whole. */
  remove(): Promise<void> {
    return storing(async (root) => {
      const folder = await root.getDirectoryHandle(this.name, { create: true });
      if (await this.isWhole()) await folder.removeEntry(WHOLE);
      await root.removeEntry(this.name, { recursive: true });
    });
  }
}

/** Adds to a slot. Only the holder of the slot's lock may have one. */
export class SlotWriter implements Unfinished {
  #pending: Uint8Array[] = [];
  #stored: number;

  constructor(
    private readonly slot: Slot,
    private readonly model: string,
    public size: number,
  ) {
    this.#stored = size;
  }

  async *chunks(): AsyncGenerator<Uint8Array> {
    const file = blobFile(await this.slot.contents(), this.model);
    for (let offset = 0; offset < file.size; offset += READ_BYTES) yield await file.read(offset, READ_BYTES);
  }

  async append(chunk: Uint8Array): Promise<void> {
    this.#pending.push(chunk);
    this.size += chunk.length;
    if (this.size - this.#stored >= SEGMENT_BYTES) await this.flush();
  }

  async flush(): Promise<void> {
    const segment = new Blob(this.#pending.splice(0) as BlobPart[]);
    if (segment.size > 0) await this.slot.write(String(this.#stored), segment);
    this.#stored += segment.size;
  }

  async clear(): Promise<void> {
    await this.slot.remove();
    await this.slot.label(this.model);
    this.#pending = [];
    this.#stored = 0;
    this.size = 0;
  }
}
