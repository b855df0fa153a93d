import { fill, isStorageFailure, type OnBytes } from "../download.js";
import type { Cache, CachedItem, CacheEntry, ModelFile } from "../files.js";
import type { RemoteFile } from "../http.js";
import type { Downloads } from "../kept-url.js";
import { idOfKey, Slot, SlotWriter } from "./opfs.js";

const POLL_MS = 500;

async function removeOtherVersions(kept: Slot): Promise<void> {
  const others = (await Slot.all()).filter((slot) => slot.keyId === kept.keyId && slot.name !== kept.name);
  for (const slot of others) {
    await navigator.locks.request(slot.lock, { ifAvailable: true }, (lock) => lock && slot.remove().catch(() => {}));
  }
}

async function commit(slot: Slot, writer: SlotWriter): Promise<void> {
  await writer.flush();
  await slot.markWhole();
  await removeOtherVersions(slot);
}

/** Waits for the slot's lock, following the progress of the tab that holds it. */
async function whenFree(slot: Slot, signal: AbortSignal, work: () => Promise<void>, onBytes?: OnBytes): Promise<void> {
  let isWaiting = true;
  const follow = async (): Promise<void> => {
    const { size } = await slot.contents();
    if (isWaiting) onBytes?.(size);
  };
  const timer = setInterval(follow, POLL_MS);
  const stopFollowing = (): void => {
    isWaiting = false;
    clearInterval(timer);
  };
  const granted = (): Promise<void> => {
    stopFollowing();
    return work();
  };
  await navigator.locks.request(slot.lock, { signal }, granted).finally(stopFollowing);
}

async function download(remote: RemoteFile, slot: Slot, model: string, onBytes?: OnBytes): Promise<void> {
  const { size } = await slot.contents();
  const writer = new SlotWriter(slot, model, size);
  if (await slot.isWhole()) {
    if (size === remote.size) return;
    await writer.clear();
  }
  // The platform's digests need the whole file in memory.
  const hashes = await import("./hashes.js");
  try {
    await slot.label(model);
    await fill(writer, remote, hashes.createHasher, onBytes);
    await commit(slot, writer);
  } catch (error) {
    // When storage is full, the space is worth more than the head start.
    await (isStorageFailure(error) ? writer.clear() : writer.flush()).catch(() => {});
    throw error;
  }
}

async function open(entry: CacheEntry): Promise<ModelFile | undefined> {
  const slot = await Slot.of(entry).catch(() => undefined);
  return slot?.open(entry.model);
}

export const opfsCache: Cache = {
  open,
  async write(entry, chunks) {
    const slot = await Slot.of(entry);
    const isReplacing = await slot.isWhole();
    await navigator.locks.request(slot.lock, async () => {
      // Another tab has made it in the meantime.
      if (!isReplacing && (await slot.isWhole())) return;
      const writer = new SlotWriter(slot, entry.model, 0);
      try {
        await writer.clear();
        for await (const chunk of chunks) await writer.append(chunk);
        await commit(slot, writer);
      } catch (error) {
        await slot.remove().catch(() => {});
        throw error;
      }
    });
  },
};

export const opfsDownloads: Downloads = {
  shelfFor(remote, entry) {
    return {
      hasLargeBlobs: true,
      open: () => open(entry),
      async fetch(onBytes) {
        const slot = await Slot.of(entry);
        await whenFree(slot, remote.client.signal, () => download(remote, slot, entry.model, onBytes), onBytes);
      },
    };
  },

  async openAnyVersion(entry) {
    for (const slot of await Slot.all()) {
      const file = slot.keyId === (await idOfKey(entry)) && (await slot.open((await slot.model()) ?? slot.name));
      if (file) return file;
    }
    return undefined;
  },
};

export async function cachedItems(): Promise<CachedItem[]> {
  const slots = await Slot.all();
  if (slots.length === 0) return [];
  const { held = [] } = await navigator.locks.query();
  const wholeKeys = new Set<string>();
  for (const slot of slots) if (await slot.isWhole()) wholeKeys.add(slot.keyId);

  const items: CachedItem[] = [];
  for (const slot of slots) {
    const model = await slot.model();
    if (model === undefined) continue;
    items.push({
      model,
      modified: await slot.modified(),
      ownBytes: (await slot.contents()).size,
      sharedBytes: 0,
      isComplete: wholeKeys.has(slot.keyId),
      isBeingWritten: held.some((lock) => lock.name === slot.lock),
      // A slot's name does not show its kind, so a download is offered too, and its header tells the two apart.
      openCopy: () => slot.open(model),
      remove: async () => await navigator.locks.request(slot.lock, () => slot.remove()),
    });
  }
  return items;
}
