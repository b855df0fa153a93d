import { mkdir } from "node:fs/promises";
import { join } from "node:path";
import type { Shelf } from "../download.js";
import type { Location } from "../files.js";
import type { RemoteFile } from "../http.js";
import type { RepoStore } from "../kept-repo.js";
import {
  findEntry,
  type HubFile,
  isHash,
  isWeights,
  type Listing,
  type ModelListing,
  modelOf,
  namesOf,
  parseListing,
  printListing,
} from "../listing.js";
import type { HubName } from "../names.js";
import { digest, openIfCached } from "./cache.js";
import { diskFolder, namesIn, namesUnder, readIfThere } from "./disk.js";
import { downloadTo } from "./download.js";
import { hubCacheFolder } from "./environment.js";
import { writeAtomically, writing } from "./part.js";

export interface StoredListing extends ModelListing {
  readonly path: string;
}

/**
 * One repository in the cache that all of Hugging Face's clients share. We add blobs and our own listings, and never a
 * snapshot. Another client that wants one of our files finds the blob and links its snapshot to it, and that link is
 * the only sign there can be that it uses the file.
 */
export class DiskRepoStore implements RepoStore {
  readonly root: string;

  constructor(readonly repo: string) {
    this.root = join(hubCacheFolder(), `models--${repo.replace("/", "--")}`);
  }

  static async all(): Promise<DiskRepoStore[]> {
    const folders = (await namesIn(hubCacheFolder())).filter((name) => name.startsWith("models--"));
    return folders.map((name) => new DiskRepoStore(name.slice("models--".length).replace("--", "/")));
  }

  snapshot(commit = "", name = ""): string {
    return join(this.root, "snapshots", commit, name);
  }

  blob(hash = ""): string {
    return join(this.root, "blobs", hash);
  }

  ref(revision = ""): string {
    return join(this.root, "refs", revision);
  }

  /** In the folder that is ours alone. */
  own(name = ""): string {
    return join(this.root, ".plumbline", name);
  }

  async listings(): Promise<StoredListing[]> {
    const listings: StoredListing[] = [];
    for (const name of (await namesIn(this.own())).filter((each) => each.endsWith(".json"))) {
      const path = this.own(name);
      const listing = parseListing((await readIfThere(path)) ?? "", name.split(".")[0]);
      if (!listing) continue;
      const { model, completed = 0 } = listing;
      const found = model === undefined ? await this.#modelsOfVersion1(listing) : [{ model, completed }];
      listings.push(...found.map((each) => ({ ...listing, ...each, path })));
    }
    return listings.sort((a, b) => b.completed - a.completed);
  }

  /** Such a listing stands for all the models of its commit, and `refs/main` names the newest of those. */
  async #modelsOfVersion1(listing: Listing): Promise<Pick<ModelListing, "model" | "completed">[]> {
    const completed = Number(listing.commit === (await readIfThere(this.ref("main"))));
    // One that was made with no access to a gated model lacks the weights, and says nothing true about it.
    const files = listing.files.some(isWeights) ? namesOf(listing) : [];
    const models = new Set(files.map((file) => modelOf({ repo: this.repo }, file, files)));
    return [...models].map((model) => ({ model, completed }));
  }

  async begin(listing: ModelListing): Promise<void> {
    // Python's client calls a repository corrupt if it lacks this folder.
    await writing(this.snapshot(), async () => void (await mkdir(this.snapshot(), { recursive: true })));
    await this.remember(listing);
  }

  remember(listing: ModelListing): Promise<void> {
    const path = this.own(`${listing.commit}.${digest(listing.model)}.json`);
    return writeAtomically(path, [Buffer.from(printListing(listing))]);
  }

  /** Where links cannot be made, as on Windows, other clients keep the file itself in the snapshot. */
  shelfFor(remote: RemoteFile, { name, hash }: HubFile, { commit }: Listing): Shelf {
    return {
      open: async () => (await openIfCached(this.blob(hash))) ?? openIfCached(this.snapshot(commit, name)),
      fetch: (onBytes) => downloadTo(remote, this.blob(hash), onBytes),
    };
  }

  async findUnlisted(name: HubName): Promise<Location | undefined> {
    const commit = isHash(name.revision) ? name.revision : await readIfThere(this.ref(name.revision ?? "main"));
    if (!isHash(commit)) return undefined;
    const names = await namesUnder(this.snapshot(commit));
    const entry = findEntry(name, names);
    if (entry === undefined) return undefined;
    return { folder: diskFolder(this.snapshot(commit), names), entries: [entry], name: modelOf(name, entry, names) };
  }
}
