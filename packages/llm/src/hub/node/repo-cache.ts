import { mkdir, readdir, readFile, rename, rm, stat, symlink, writeFile } from "node:fs/promises";
import { homedir } from "node:os";
import { basename, dirname, join, relative, sep } from "node:path";
import type { Location } from "../files.js";
import { chooseInRepo, type HubName, isHash, type Listing, nameInRepo, parseListing, printListing } from "../hub.js";
import { userCacheFolder } from "./cache.js";
import { diskFolder, namesIn, systemCode } from "./disk.js";
import { writeAtomically } from "./part.js";

const RECEIPT_VERSION = 1;

function folderFrom(variable: string): string | undefined {
  return process.env[variable]?.replace(/^~(?=$|[\\/])/, homedir()) || undefined;
}

export function hubHome(): string {
  return folderFrom("HF_HOME") ?? join(userCacheFolder(), "huggingface");
}

export function readIfThere(path: string): Promise<string | undefined> {
  return readFile(path, "utf8").then(
    (text) => text.trim(),
    () => undefined,
  );
}

function hubCacheFolder(): string {
  return folderFrom("HF_HUB_CACHE") ?? join(hubHome(), "hub");
}

interface Cached {
  readonly location: Location;
  /** Absent if another client made the snapshot. */
  readonly listing?: Listing;
}

/** One repository in the cache that all of Hugging Face's clients share. */
export class RepoCache {
  readonly root: string;

  constructor(readonly repo: string) {
    this.root = join(hubCacheFolder(), `models--${repo.replace("/", "--")}`);
  }

  static async all(): Promise<RepoCache[]> {
    const folders = (await namesIn(hubCacheFolder())).filter((name) => name.startsWith("models--"));
    return folders.map((name) => new RepoCache(name.slice("models--".length).replace("--", "/")));
  }

  snapshot(commit: string, name = ""): string {
    return join(this.root, "snapshots", commit, name);
  }

  blob(hash: string): string {
    return join(this.root, "blobs", hash);
  }

  /** The commit of `main`, then those that were `main` when we fetched from them. */
  async #commits(): Promise<string[]> {
    const main = await readIfThere(join(this.root, "refs", "main"));
    const listed = await namesIn(join(this.root, ".plumbline"));
    return [...new Set([main, ...listed.map((name) => basename(name, ".json"))])].filter(isHash);
  }

  /** The listing is ours alone. It tells a file that the repository lacks from one that is not here yet. */
  listingPath(commit: string): string {
    return join(this.root, ".plumbline", `${commit}.json`);
  }

  async #listing(commit: string): Promise<Listing | undefined> {
    return parseListing((await readIfThere(this.listingPath(commit))) ?? "", commit);
  }

  /** Of the commits that we have read from. */
  async listings(): Promise<Listing[]> {
    const listings = await Promise.all((await this.#commits()).map((commit) => this.#listing(commit)));
    return listings.filter((listing) => listing !== undefined);
  }

  /** A receipt says that we fetched a blob, and not another client. Only then is it ours to remove. */
  receiptPath(hash: string): string {
    return join(this.root, ".plumbline", `${hash}.fetched`);
  }

  async writeReceipt(hash: string): Promise<void> {
    await mkdir(dirname(this.receiptPath(hash)), { recursive: true });
    await writeFile(this.receiptPath(hash), JSON.stringify({ version: RECEIPT_VERSION }));
  }

  async remember(listing: Listing): Promise<void> {
    await writeAtomically(this.listingPath(listing.commit), [Buffer.from(printListing(listing))]);
  }

  /** Other clients look for files at this commit, so it moves only when weights have arrived. */
  setMain(commit: string): Promise<void> {
    return writeAtomically(join(this.root, "refs", "main"), [Buffer.from(commit)]);
  }

  async link(hash: string, path: string): Promise<void> {
    await mkdir(dirname(path), { recursive: true });
    const blob = this.blob(hash);
    const [linked, wanted] = await Promise.all([stat(path).catch(() => undefined), stat(blob)]);
    if (linked?.size === wanted.size) return;
    await rm(path, { force: true });
    await symlink(relative(dirname(path), blob), path).catch(async (error) => {
      // Without the right to make links, as on Windows, the snapshot holds the file itself.
      if (systemCode(error) !== "EEXIST") await rename(blob, path);
    });
  }

  async #at(commit: string, name: HubName): Promise<Cached | undefined> {
    const listing = await this.#listing(commit);
    const paths = await readdir(this.snapshot(commit), { recursive: true });
    const present = paths.map((path) => path.replaceAll(sep, "/"));
    const names = listing?.files.map((file) => file.name) ?? present;
    const folder = diskFolder(this.snapshot(commit), names);
    const entries = chooseInRepo(folder, name);
    if (!present.includes(entries[0])) return undefined;
    return { listing, location: { folder, entries, name: nameInRepo(this.repo, entries[0], names) } };
  }

  /** A snapshot that holds the file which this model starts from. */
  async find(name: HubName): Promise<Cached | undefined> {
    for (const commit of await this.#commits()) {
      const cached = await this.#at(commit, name).catch(() => undefined);
      if (cached) return cached;
    }
    return undefined;
  }
}
