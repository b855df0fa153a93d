import { type FileHandle, open, readdir, stat } from "node:fs/promises";
import { basename, dirname, join, resolve } from "node:path";
import { LlmError, quote } from "../../base/errors.js";
import { CONFIG } from "../choose.js";
import { corrupt, type Folder, type Location, type ModelFile } from "../files.js";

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

/** Follows links. `undefined` if there is no such file. */
export async function sizeOf(path: string): Promise<number | undefined> {
  return (await stat(path).catch(() => undefined))?.size;
}

export async function openDiskFile(path: string): Promise<ModelFile | undefined> {
  // Opening a pipe would wait for a writer.
  if (!(await reading(path, () => stat(path)))?.isFile()) return undefined;
  const handle = await reading(path, () => open(path));
  if (!handle) return undefined;
  openHandles.add(handle);
  const { size, ino, mtimeNs, ctimeNs } = await handle.stat({ bigint: true });
  const file: ModelFile = {
    label: path,
    size: Number(size),
    version: `${size} ${ino} ${mtimeNs} ${ctimeNs}`,
    async read(offset, length) {
      const bytes = new Uint8Array(length);
      for (let filled = 0; filled < length; ) {
        const wanted = Math.min(length - filled, LARGEST_READ);
        const result = await reading(path, () => handle.read(bytes, filled, wanted, offset + filled));
        if (!result?.bytesRead) throw corrupt(file, `was cut short while in use: it had ${size} bytes.`);
        filled += result.bytesRead;
      }
      return bytes;
    },
    async close() {
      openHandles.delete(handle);
      await handle.close();
    },
  };
  return file;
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
  return { folder: diskFolder(dirname(path)), entries: [basename(path)], name: path };
}
