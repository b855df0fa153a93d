import { createHash } from "node:crypto";
import { readFile, rm } from "node:fs/promises";
import { homedir } from "node:os";
import { basename, dirname, join } from "node:path";
import type { Cache, CachedItem, CacheEntry, ModelFile } from "../files.js";
import { modifiedAt, namesIn, openDiskFile, sizeOf } from "./disk.js";
import { partsIn, partsOf, writeAtomically, writing } from "./part.js";

const LAYOUT_VERSION = "v1";
const LABEL_VERSION = 1;
const KINDS: readonly CacheEntry["kind"][] = ["downloads", "quantized"];

export function userCacheFolder(): string {
  return process.env.XDG_CACHE_HOME || join(homedir(), ".cache");
}

export function digest(text: string): string {
  return createHash("sha256").update(text).digest("hex").slice(0, 32);
}

function folderOfKind(kind: CacheEntry["kind"]): string {
  return join(process.env.PLUMBLINE_CACHE || join(userCacheFolder(), "plumbline"), LAYOUT_VERSION, kind);
}

function folderOf({ kind, key }: Pick<CacheEntry, "kind" | "key">): string {
  return join(folderOfKind(kind), digest(key));
}

export function pathOf(entry: CacheEntry): string {
  return join(folderOf(entry), digest(entry.version));
}

/** A digest says nothing, so a file beside the entry's folder names its model. */
export function writeLabel(entry: CacheEntry): Promise<void> {
  const text = JSON.stringify({ version: LABEL_VERSION, model: entry.model });
  return writeAtomically(`${folderOf(entry)}.json`, [Buffer.from(text)]);
}

async function readLabel(folder: string): Promise<string | undefined> {
  try {
    const { version, model } = JSON.parse(await readFile(`${folder}.json`, "utf8"));
    return version === LABEL_VERSION && typeof model === "string" ? model : undefined;
  } catch {
    return undefined;
  }
}

async function wholeFilesIn(folder: string): Promise<string[]> {
  return (await namesIn(folder)).filter((name) => !name.includes(".")).map((name) => join(folder, name));
}

export async function openAnyVersion(entry: Pick<CacheEntry, "kind" | "key">): Promise<ModelFile | undefined> {
  const [path] = await wholeFilesIn(folderOf(entry));
  return path === undefined ? undefined : openIfCached(path);
}

async function itemAt(folder: string, kind: CacheEntry["kind"]): Promise<CachedItem[]> {
  const model = await readLabel(folder);
  if (model === undefined) return [];
  const paths = await wholeFilesIn(folder);
  const whole = await Promise.all(paths.map(sizeOf));
  const parts = await partsIn(folder);
  const ownBytes = [...whole, ...parts.map((part) => part.size)].reduce((sum: number, size = 0) => sum + size, 0);
  const remove = (): Promise<void> =>
    writing(folder, async () => {
      await rm(folder, { recursive: true, force: true });
      await rm(`${folder}.json`, { force: true });
    });
  const isBeingWritten = parts.some((part) => part.isLive);
  const [isComplete, modified] = [whole.length > 0, await modifiedAt(folder)];
  const openCopy = kind === "quantized" ? () => openIfCached(paths[0]) : undefined;
  return [{ model, ownBytes, sharedBytes: 0, isComplete, isBeingWritten, modified, openCopy, remove }];
}

/** Downloads from URLs, and quantized copies. */
export async function ownItems(): Promise<CachedItem[]> {
  const items: CachedItem[] = [];
  for (const kind of KINDS) {
    const root = folderOfKind(kind);
    const labels = (await namesIn(root)).filter((name) => /^[0-9a-f]{32}\.json$/.test(name));
    for (const label of labels) items.push(...(await itemAt(join(root, basename(label, ".json")), kind)));
  }
  return items;
}

/** A process that has one of them open goes on reading it; where the system forbids that, it stays. */
export async function removeOtherVersions(path: string): Promise<void> {
  for (const name of await namesIn(dirname(path))) {
    const [version] = name.split(".");
    const isBeingWritten = (await partsOf(join(dirname(path), version))).some((part) => part.isLive);
    if (version !== basename(path) && !isBeingWritten) await rm(join(dirname(path), name)).catch(() => {});
  }
}

/** A cache that cannot be read is an empty one. */
export function openIfCached(path: string): Promise<ModelFile | undefined> {
  return openDiskFile(path).catch(() => undefined);
}

export const diskCache: Cache = {
  open: (entry) => openIfCached(pathOf(entry)),
  async write(entry, chunks) {
    await writeAtomically(pathOf(entry), chunks);
    await writeLabel(entry);
    await removeOtherVersions(pathOf(entry));
  },
};
