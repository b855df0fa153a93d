import { readdir, readlink, rm, rmdir } from "node:fs/promises";
import { basename, dirname, join } from "node:path";
import { shardName } from "../choose.js";
import type { CachedItem } from "../files.js";
import { type HubFile, isWeights, type Listing, nameInRepo } from "../hub.js";
import { namesIn, sizeOf } from "./disk.js";
import { type Found, partsIn, writing } from "./part.js";
import { RepoCache, readIfThere } from "./repo-cache.js";

/** A file of a commit that we have read from, whether or not it is here. */
interface Listed extends HubFile {
  readonly model: string;
  readonly commit: string;
  /** In the commit's snapshot. */
  readonly path: string;
  readonly isHere: boolean;
  readonly isFetchedByUs: boolean;
}

function bytesOf(files: readonly { size: number }[]): number {
  return files.reduce((sum, file) => sum + file.size, 0);
}

/** Commits share the blob of a file that did not change. */
function blobsOf(files: readonly Listed[]): Listed[] {
  return [...new Map(files.map((file) => [file.hash, file])).values()];
}

function filesOf(cache: RepoCache, { commit, files }: Listing): Promise<Listed[]> {
  const names = files.map((file) => file.name);
  return Promise.all(
    files.map(async (file) => {
      const path = cache.snapshot(commit, file.name);
      const isHere = (await sizeOf(path)) === file.size;
      const isFetchedByUs = (await sizeOf(cache.receiptPath(file.hash))) !== undefined;
      return { ...file, model: nameInRepo(cache.repo, file.name, names), commit, path, isHere, isFetchedByUs };
    }),
  );
}

/** The hashes of the blobs that snapshots link to, other than through these files. */
async function linkedElsewhere(cache: RepoCache, files: readonly Listed[]): Promise<Set<string>> {
  const snapshots = join(cache.root, "snapshots");
  const paths = (await readdir(snapshots, { recursive: true }).catch(() => [])).map((name) => join(snapshots, name));
  const others = paths.filter((path) => !files.some((file) => file.path === path));
  return new Set(
    await Promise.all(
      others.map((path) =>
        readlink(path).then(
          (blob) => basename(blob),
          () => "",
        ),
      ),
    ),
  );
}

/** Whether some commit has every shard of some weights. */
function hasWeights(files: readonly Listed[]): boolean {
  const setOf = ({ commit, name }: Listed): string => `${commit}/${shardName(name, 1)}`;
  const lacking = new Set(files.filter((file) => !file.isHere).map(setOf));
  return files.some((file) => isWeights(file) && !lacking.has(setOf(file)));
}

/** Removes a file, and then those folders above it that are empty, as far as the repository's own. */
async function removeFile({ root }: RepoCache, path: string): Promise<void> {
  await rm(path, { force: true });
  for (let folder = dirname(path); folder.startsWith(root); folder = dirname(folder)) {
    await rmdir(folder).catch(() => {});
  }
}

/** Once no file of ours is left, our listings go, and so does a `main` that leads nowhere. */
async function forgetIfUnused(cache: RepoCache): Promise<void> {
  const isInUse = (await namesIn(join(cache.root, ".plumbline"))).some((name) => name.endsWith(".fetched"));
  const blobs = join(cache.root, "blobs");
  if (isInUse || (await partsIn(blobs)).length > 0) return;
  const ref = join(cache.root, "refs", "main");
  const main = await readIfThere(ref);
  for (const { commit } of await cache.listings()) {
    if (commit === main && (await namesIn(cache.snapshot(commit))).length === 0) await removeFile(cache, ref);
    await rmdir(blobs).catch(() => {});
    await removeFile(cache, cache.listingPath(commit));
  }
}

async function itemOf(cache: RepoCache, files: readonly Listed[], allParts: readonly Found[]): Promise<CachedItem> {
  const parts = allParts.filter((part) => files.some((file) => file.hash === part.target));
  const fetched = files.filter((file) => file.isFetchedByUs);
  const needed = await linkedElsewhere(cache, fetched);
  const own = blobsOf(fetched).filter((file) => !needed.has(file.hash));
  const shared = files.filter((file) => file.isHere && (file.isFetchedByUs ? needed.has(file.hash) : isWeights(file)));

  async function remove(): Promise<void> {
    const blobs = own.flatMap(({ hash }) => [cache.blob(hash), cache.receiptPath(hash)]);
    for (const path of [...[...fetched, ...parts].map((file) => file.path), ...blobs]) await removeFile(cache, path);
    await forgetIfUnused(cache);
  }

  return {
    model: files[0].model,
    ownBytes: bytesOf(own) + bytesOf(parts),
    sharedBytes: bytesOf(blobsOf(shared)),
    isComplete: hasWeights(files),
    isBeingWritten: parts.some((part) => part.isLive),
    remove: () => writing(cache.root, remove),
  };
}

/** The models in the shared Hub cache, from the repositories that we have read. */
export async function hubItems(): Promise<CachedItem[]> {
  const items: CachedItem[] = [];
  for (const cache of await RepoCache.all()) {
    const files = (await Promise.all((await cache.listings()).map((listing) => filesOf(cache, listing)))).flat();
    const parts = await partsIn(join(cache.root, "blobs"));
    for (const model of new Set(files.map((file) => file.model))) {
      const ofModel = files.filter((file) => file.model === model);
      items.push(await itemOf(cache, ofModel, parts));
    }
  }
  return items;
}
