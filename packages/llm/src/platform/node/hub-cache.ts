import { mkdir, readdir, readFile, rename, rm, stat, symlink } from "node:fs/promises";
import { homedir } from "node:os";
import { dirname, join, relative, sep } from "node:path";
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

  async commit(): Promise<string | undefined> {
    const commit = await readIfThere(join(this.#root, "refs", "main"));
    return isHash(commit) ? commit : undefined;
  }

  /** The listing is ours alone. It tells a file that the repository lacks from one that is not here yet. */
  #listingPath(commit: string): string {
    return join(this.#root, ".plumbline", `${commit}.json`);
  }

  async listing(commit: string): Promise<Listing | undefined> {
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
    await writeAtomically(join(this.#root, "refs", "main"), [Buffer.from(commit)]);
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

  /** What is on disk, if a model can start from it. */
  async locate(name: HubName, commit: string): Promise<Location | undefined> {
    try {
      const paths = await readdir(this.snapshot(commit), { recursive: true });
      const names = paths.map((path) => path.replaceAll(sep, "/"));
      const folder = diskFolder(this.snapshot(commit), names);
      return { folder, entries: chooseInRepo(folder, name) };
    } catch {
      return undefined;
    }
  }
}

/** A model whose weights are cached starts with no request, at the commit that it was fetched at. */
export async function locateOnHub(name: HubName, session: Session): Promise<Location> {
  const hub = await hubFromEnvironment(session);
  const repo = new RepoCache(name.repo);
  const through = (listing: Listing): Location =>
    locateInRepo(name, listing, hub, (remote, file) => {
      const path = repo.snapshot(listing.commit, file.name);
      const finish = async (): Promise<void> => {
        await repo.link(file.hash, path);
        // Only now, so that a newer commit never displaces a model that works offline before it is here itself.
        if (!file.name.endsWith(".json")) await repo.remember(listing);
      };
      return shelved(remote, { path, target: repo.blob(file.hash), finish }, session);
    });

  const commit = await repo.commit();
  const onDisk = commit && (await repo.locate(name, commit));
  const known = commit && onDisk && (await repo.listing(commit));
  if (/^(1|true|yes|on)$/i.test(process.env.HF_HUB_OFFLINE ?? "")) {
    if (onDisk) return onDisk;
    const problem = `${quote(name.repo)} is not in the cache, and HF_HUB_OFFLINE is set.`;
    throw new LlmError("offline", problem, "unset HF_HUB_OFFLINE for one run, to download it.");
  }
  if (known) return through(known);

  try {
    const listing = await listRepo(name.repo, hub);
    if (listing.commit === commit) await repo.remember(listing).catch(() => {});
    return through(listing);
  } catch (error) {
    // Another client cached it, and the Hub cannot say whether that copy is whole.
    if (onDisk && error instanceof LlmError) return onDisk;
    throw error;
  }
}
