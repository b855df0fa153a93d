import type { BigIntStats } from "node:fs";
import { type FileHandle, open, readdir, readFile, stat } from "node:fs/promises";
import { basename, dirname, join, resolve, sep } from "node:path";
import { LlmError, quote } from "../../base/errors.js";
import { CONFIG } from "../choose.js";
import type { Folder, Location, ModelFile } from "../files.js";

/** One read takes less than 2 GiB. */
const LARGEST_READ = 2 ** 30;

/** Node warns, or throws, when it collects an open handle, and a script need not dispose of its model. */
const openHandles = new Set<FileHandle>();

/** The code of an error from the operating system, such as `ENOSPC`. */
export function systemCode(error: unknown): string | undefined {
  return error instanceof Error && "syscall" in error ? (error as NodeJS.ErrnoException).code : undefined;
}

/** Runs a read of `path`, which gives `undefined` if nothing is there. */
async function reading<T>(path: string, read: () => Promise<T>): Promise<T | undefined> {
  try {
    return await read();
  } catch (cause) {
    const { code } = cause as NodeJS.ErrnoException;
    if (["ENOENT", "ENOTDIR", "ENAMETOOLONG", "ERR_INVALID_ARG_VALUE"].includes(code ?? "")) return undefined;
    const problem = `${quote(path)} cannot be read (${code}).`;
    throw new LlmError("storage-failed", problem, "check its permissions and its disk.", { cause });
  }
}

/** The names in a folder; none if it cannot be read. */
export function namesIn(folder: string): Promise<string[]> {
  return readdir(folder).catch(() => []);
}

/** The paths of all that lies under a folder, relative to it and with forward slashes. */
export async function namesUnder(folder: string): Promise<string[]> {
  const paths = await readdir(folder, { recursive: true }).catch(() => []);
  return paths.map((path) => path.replaceAll(sep, "/")).sort();
}

export function readIfThere(path: string): Promise<string | undefined> {
  return readFile(path, "utf8").then(
    (text) => text.trim(),
    () => undefined,
  );
}

export async function modifiedAt(path: string): Promise<number> {
  return (await stat(path).catch(() => undefined))?.mtimeMs ?? 0;
}

/** Follows links. `undefined` if there is no such file. */
export async function sizeOf(path: string): Promise<number | undefined> {
  return (await stat(path).catch(() => undefined))?.size;
}

/**
 * Whether an open file has been written to. A writer can put the modification time back, but not the change time. That
 * also moves when the file is removed, renamed, linked or given to another owner, which leave its bytes as they were.
 */
async function isRewritten(path: string, opened: BigIntStats, now: BigIntStats): Promise<boolean> {
  if (now.size !== opened.size || now.mtimeNs !== opened.mtimeNs) return true;
  if (now.ctimeNs === opened.ctimeNs) return false;
  if ((["nlink", "mode", "uid", "gid"] as const).some((field) => now[field] !== opened[field])) return false;
  return (await stat(path, { bigint: true }).catch(() => undefined))?.ino === opened.ino;
}

function changed(path: string): LlmError {
  const fix =
    "load the model again. To replace a model that is in use, write a new file and rename it over the old one.";
  return new LlmError("storage-failed", `${quote(path)} changed while it was in use.`, fix);
}

export async function openDiskFile(path: string): Promise<ModelFile | undefined> {
  // Opening a pipe would wait for a writer.
  if (!(await reading(path, () => stat(path)))?.isFile()) return undefined;
  const handle = await reading(path, () => open(path));
  if (!handle) return undefined;
  openHandles.add(handle);
  const opened = await handle.stat({ bigint: true });
  const { size, ino, mtimeNs, ctimeNs } = opened;
  return {
    label: path,
    path,
    size: Number(size),
    version: `${size} ${ino} ${mtimeNs} ${ctimeNs}`,
    async read(offset, length, spare) {
      const bytes = spare && spare.byteLength >= length ? new Uint8Array(spare, 0, length) : new Uint8Array(length);
      for (let filled = 0; filled < length; ) {
        const wanted = Math.min(length - filled, LARGEST_READ);
        const result = await reading(path, () => handle.read(bytes, filled, wanted, offset + filled));
        if (!result?.bytesRead) throw changed(path);
        filled += result.bytesRead;
      }
      // A fallback reads the weights again, maybe hours later. Asking after the read covers a write during it.
      const now = await reading(path, () => handle.stat({ bigint: true }));
      if (!now || (await isRewritten(path, opened, now))) throw changed(path);
      return bytes;
    },
    async close() {
      openHandles.delete(handle);
      await handle.close();
    },
  };
}

export function diskFolder(path: string, names?: readonly string[]): Folder {
  return { label: path, names, open: (name) => openDiskFile(join(path, name)) };
}

/** `undefined` if there is nothing at the path. */
export async function locatePath(given: string): Promise<Location | undefined> {
  const path = resolve(given);
  const stats = await reading(path, () => stat(path));
  if (!stats) return undefined;
  if (stats.isDirectory()) return { folder: diskFolder(path, await reading(path, () => readdir(path))), entries: [] };
  if (!stats.isFile()) {
    throw new LlmError("not-a-model", `${quote(path)} is a pipe or a device; expected a file.`, "save it to a file.");
  }
  if (basename(path) === CONFIG) return locatePath(dirname(path));
  return {
    folder: diskFolder(dirname(path)),
    entries: [basename(path)],
    name: path,
    list: () => namesIn(dirname(path)),
  };
}
