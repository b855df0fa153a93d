import { mkdir, readdir, readFile, rename, rm, stat, symlink } from "node:fs/promises";
import { homedir } from "node:os";
import { basename, dirname, join, relative, sep } from "node:path";
import type { Location, Session } from "../../checkpoint/sources/files.js";
import { parseUrl } from "../../checkpoint/sources/http.js";
import {
  chooseInRepo,
  DEFAULT_ENDPOINT,
  type Hub,
  type HubName,
  isHash,
  isHubFile,
  type Listing,
  listRepo,
  locateInRepo,
} from "../../checkpoint/sources/hub.js";
import { LlmError, quote } from "../../errors.js";
import { userCacheFolder } from "./cache.js";
import { diskFolder, systemCode } from "./disk.js";
import { shelved } from "./download.js";
import { writeAtomically } from "./part.js";

const LISTING_VERSION = 1;

function folderFrom(variable: string): string | undefined {
  return process.env[variable]?.replace(/^~(?=$|[\\/])/, homedir()) || undefined;
}

function hubHome(): string {
  return folderFrom("HF_HOME") ?? join(userCacheFolder(), "huggingface");
}

function readIfThere(path: string): Promise<string | undefined> {
  return readFile(path, "utf8").then(
    (text) => text.trim(),
    () => undefined,
  );
}

export async function hubFromEnvironment({ signal }: Session): Promise<Hub> {
  const endpoint = (process.env.HF_ENDPOINT || DEFAULT_ENDPOINT).replace(/\/+$/, "");
  const value = process.env.HF_TOKEN?.trim() || (await readIfThere(join(hubHome(), "token")));
  const { origin } = parseUrl(endpoint);
  return { endpoint, signal, token: value ? { origin, value } : undefined };
}

interface Cached {
  readonly location: Location;
  /** Absent if another client made the snapshot. */
  readonly listing?: Listing;
}

/** One repository in the cache that all of Hugging Face's clients share. */
class RepoCache {
  readonly #root: string;

  constructor(repo: string) {
    this.#root = join(folderFrom("HF_HUB_CACHE") ?? join(hubHome(), "hub"), `models--${repo.replace("/", "--")}`);
  }

  snapshot(commit: string, name = ""): string {
    return join(this.#root, "snapshots", commit, name);
  }

  blob(hash: string): string {
    return join(this.#root, "blobs", hash);
  }

  /** The commit of `main`, then those that were `main` when we fetched from them. */
  async #commits(): Promise<string[]> {
    const main = await readIfThere(join(this.#root, "refs", "main"));
    const listed = await readdir(join(this.#root, ".plumbline")).catch(() => []);
    return [...new Set([main, ...listed.map((name) => basename(name, ".json"))])].filter(isHash);
  }

  /** The listing is ours alone. It tells a file that the repository lacks from one that is not here yet. */
  #listingPath(commit: string): string {
    return join(this.#root, ".plumbline", `${commit}.json`);
  }

  async #listing(commit: string): Promise<Listing | undefined> {
    try {
      const { version, files } = JSON.parse(await readFile(this.#listingPath(commit), "utf8"));
      return version === LISTING_VERSION ? { commit, files: files.filter(isHubFile) } : undefined;
    } catch {
      return undefined;
    }
  }

  async remember({ commit, files }: Listing): Promise<void> {
    const text = JSON.stringify({ version: LISTING_VERSION, files });
    await writeAtomically(this.#listingPath(commit), [Buffer.from(text)]);
  }

  /** Other clients look for files at this commit, so it moves only when weights have arrived. */
  setMain(commit: string): Promise<void> {
    return writeAtomically(join(this.#root, "refs", "main"), [Buffer.from(commit)]);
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
    const folder = diskFolder(this.snapshot(commit), listing?.files.map((file) => file.name) ?? present);
    const entries = chooseInRepo(folder, name);
    return present.includes(entries[0]) ? { listing, location: { folder, entries } } : undefined;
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

/** A model whose weights are cached starts with no request, at the commit that it was fetched at. */
export async function locateOnHub(name: HubName, session: Session): Promise<Location> {
  const repo = new RepoCache(name.repo);
  const cached = await repo.find(name);
  if (/^(1|true|yes|on)$/i.test(process.env.HF_HUB_OFFLINE ?? "")) {
    if (cached) return cached.location;
    const problem = `${quote(name.repo)} is not in the cache, and HF_HUB_OFFLINE is set.`;
    throw new LlmError("offline", problem, "unset HF_HUB_OFFLINE for one run, to download it.");
  }

  const hub = await hubFromEnvironment(session);
  let listing = cached?.listing;
  try {
    listing ??= await listRepo(name.repo, hub);
  } catch (error) {
    // Another client cached it, and the Hub cannot say whether that copy is whole.
    if (cached && error instanceof LlmError) return cached.location;
    throw error;
  }
  // If the cache cannot be written, the download says so.
  if (!cached?.listing) await repo.remember(listing).catch(() => {});

  const { commit } = listing;
  return locateInRepo(name, listing, hub, (remote, file) => {
    const path = repo.snapshot(commit, file.name);
    const finish = async (): Promise<void> => {
      await repo.link(file.hash, path);
      if (/\.(gguf|safetensors)$/.test(file.name)) await repo.setMain(commit);
    };
    return shelved(remote, { path, target: repo.blob(file.hash), finish }, session);
  });
}
