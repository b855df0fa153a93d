import { readlink, rm, rmdir } from "node:fs/promises";
import { basename, dirname } from "node:path";
import { isProjector } from "../choose.js";
import type { CachedItem } from "../files.js";
import { filesOf, type HubFile, hasWeights, isHash, isWeights, projectorOf } from "../listing.js";
import { modifiedAt, namesIn, namesUnder, readIfThere, sizeOf } from "./disk.js";
import { type Found, partsIn, writing } from "./part.js";
import { DiskRepoStore, type StoredListing } from "./repo-store.js";

/** A listed file that is on this machine. */
interface Held extends HubFile {
  /** The entries of snapshots that lead to it, each a sign of another client. */
  readonly links: readonly string[];
}

interface Holding {
  readonly model: string;
  readonly listings: readonly StoredListing[];
  readonly files: readonly Held[];
  readonly parts: readonly Found[];
  readonly isComplete: boolean;
}

function bytesOf(files: readonly { size: number }[]): number {
  return files.reduce((sum, file) => sum + file.size, 0);
}

/** The snapshots' links, by the hash of their blob. */
async function linksIn(store: DiskRepoStore): Promise<Map<string, string[]>> {
  const links = new Map<string, string[]>();
  for (const path of (await namesUnder(store.snapshot())).map((name) => store.snapshot(name))) {
    const hash = basename(await readlink(path).catch(() => ""));
    links.set(hash, [...(links.get(hash) ?? []), path]);
  }
  return links;
}

/** What the cache holds of each of a repository's models. Commits share the blob of a file that did not change. */
async function holdingsIn(store: DiskRepoStore): Promise<Holding[]> {
  const all = await store.listings();
  if (all.length === 0) return [];
  const [links, allParts] = [await linksIn(store), await partsIn(store.blob())];
  const holdings: Holding[] = [];
  for (const model of new Set(all.map((listing) => listing.model))) {
    const listings = all.filter((listing) => listing.model === model);
    const held = new Map<string, Held>();
    const parts = new Set<Found>();
    let isComplete = false;
    for (const listing of listings) {
      const files = filesOf(listing);
      for (const file of [...files, ...projectorOf(listing)]) {
        const path = store.snapshot(listing.commit, file.name);
        const paths = [...(links.get(file.hash) ?? []), ...((await sizeOf(path)) === file.size ? [path] : [])];
        const isHere = paths.includes(path) || (await sizeOf(store.blob(file.hash))) === file.size;
        if (isHere) held.set(file.hash, { ...file, links: paths });
        for (const part of allParts) if (part.target === file.hash) parts.add(part);
      }
      isComplete ||= await hasWeights(files, async (file) => held.has(file.hash));
    }
    holdings.push({ model, listings, files: [...held.values()], parts: [...parts], isComplete });
  }
  return holdings;
}

/** Removes a file, and then those folders above it that are empty, short of `top`. */
async function removeUnder(top: string, path: string): Promise<void> {
  await rm(path, { force: true });
  for (let folder = dirname(path); folder.length > top.length; folder = dirname(folder)) {
    await rmdir(folder).catch(() => {});
  }
}

/** Removes the refs that lead nowhere now, and all else of ours once no listing is left. */
async function tidy(store: DiskRepoStore): Promise<void> {
  for (const revision of await namesUnder(store.ref())) {
    const commit = await readIfThere(store.ref(revision));
    const isDangling = isHash(commit) && (await sizeOf(store.snapshot(commit))) === undefined;
    if (isDangling) await removeUnder(store.root, store.ref(revision));
  }
  if ((await store.listings()).length > 0) return;
  await rm(store.own(), { recursive: true, force: true });
  await rmdir(store.blob()).catch(() => {});
  if ((await namesIn(store.root)).join() !== basename(store.snapshot())) return;
  for (const folder of [store.snapshot(), store.root]) await rmdir(folder).catch(() => {});
}

async function itemOf(store: DiskRepoStore, holding: Holding, all: readonly Holding[]): Promise<CachedItem> {
  const { model, listings, files, parts, isComplete } = holding;
  const others = all.filter((other) => other !== holding && other.files.length + other.parts.length > 0);
  // Another revision of ours may need the same blob.
  const ours = files.filter(({ hash }) => !others.some((other) => other.files.some((file) => file.hash === hash)));
  // Weights that stay are of no use without their config and tokenizer.
  const isShared = ours.some((file) => isWeights(file) && !isProjector(file.name) && file.links.length > 0);
  const unshared = isShared ? [] : ours.filter((file) => file.links.length === 0);

  async function remove(withShared: boolean): Promise<void> {
    for (const { path } of parts) await rm(path, { force: true });
    if (isShared && !withShared) return;
    for (const { hash, links } of withShared ? ours : unshared) {
      for (const path of links) await removeUnder(store.snapshot(), path);
      await rm(store.blob(hash), { force: true });
    }
    for (const { path } of listings) {
      const isInUse = others.some((other) => other.listings.some((listing) => listing.path === path));
      if (!isInUse) await rm(path, { force: true });
    }
    await tidy(store);
  }

  return {
    model,
    ownBytes: bytesOf(unshared) + bytesOf(parts),
    sharedBytes: bytesOf(files) - bytesOf(unshared),
    isComplete,
    isBeingWritten: parts.some((part) => part.isLive),
    modified: await modifiedAt(listings[0].path),
    remove: (withShared) => writing(store.own(), () => remove(withShared)),
  };
}

/** The models in the shared Hub cache that we have pulled or run. */
export async function hubItems(): Promise<CachedItem[]> {
  const items: CachedItem[] = [];
  for (const store of await DiskRepoStore.all()) {
    const holdings = await holdingsIn(store);
    for (const holding of holdings) items.push(await itemOf(store, holding, holdings));
  }
  return items;
}
