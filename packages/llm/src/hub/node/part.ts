import { randomBytes } from "node:crypto";
import { constants, createReadStream } from "node:fs";
import { type FileHandle, mkdir, open, rename, rm, stat } from "node:fs/promises";
import { basename, dirname, join } from "node:path";
import { LlmError, quote } from "../../base/errors.js";
import type { Unfinished } from "../download.js";
import { namesIn, systemCode } from "./disk.js";

/** A part that has not grown for this long is abandoned, whatever process has its writer's number now. */
const STALE_MS = 60_000;
const NOBODY = 0;

export interface Found {
  /** The name that it will have when it is whole. */
  readonly target: string;
  readonly path: string;
  readonly size: number;
  readonly isLive: boolean;
}

function isRunning(pid: number): boolean {
  try {
    return pid !== NOBODY && process.kill(pid, 0);
  } catch (error) {
    return systemCode(error) === "EPERM";
  }
}

function partPath(target: string, pid: number): string {
  return `${target}.${pid}.${randomBytes(4).toString("hex")}.incomplete`;
}

/** The unfinished files in a folder, largest first. */
export async function partsIn(folder: string): Promise<Found[]> {
  const parts: Found[] = [];
  for (const name of await namesIn(folder)) {
    const [, owned, pid] = name.match(/^(.+)\.(\d+)\.\w+\.incomplete$/) ?? [];
    if (!owned) continue;
    const path = join(folder, name);
    const stats = await stat(path).catch(() => undefined);
    if (!stats) continue;
    const isLive = isRunning(Number(pid)) && Date.now() - stats.mtimeMs < STALE_MS;
    parts.push({ target: owned, path, size: stats.size, isLive });
  }
  return parts.sort((a, b) => b.size - a.size);
}

/** The unfinished copies of `target`, largest first. */
export async function partsOf(target: string): Promise<Found[]> {
  return (await partsIn(dirname(target))).filter((part) => part.target === basename(target));
}

/**
 * A file on its way to `target`, under a name of this writer's own. It takes over the largest abandoned part by
 * renaming it, which only one process can do, so there is no lock to go stale.
 */
export class Part implements Unfinished {
  private constructor(
    private readonly target: string,
    readonly path: string,
    private readonly handle: FileHandle,
    public size: number,
  ) {}

  static async claim(target: string): Promise<Part> {
    await mkdir(dirname(target), { recursive: true });
    const path = partPath(target, process.pid);
    const [best, ...rest] = (await partsOf(target)).filter((part) => !part.isLive);
    if (best) await rename(best.path, path).catch(() => {});
    for (const part of rest) await rm(part.path, { force: true });
    const handle = await open(path, constants.O_RDWR | constants.O_CREAT);
    return new Part(target, path, handle, (await handle.stat()).size);
  }

  chunks(): AsyncIterable<Uint8Array> {
    return createReadStream(this.path, { highWaterMark: 2 ** 20 });
  }

  async append(chunk: Uint8Array): Promise<void> {
    for (let done = 0; done < chunk.length; ) {
      const { bytesWritten } = await this.handle.write(chunk, done, chunk.length - done, this.size);
      done += bytesWritten;
      this.size += bytesWritten;
    }
  }

  async clear(): Promise<void> {
    await this.handle.truncate();
    this.size = 0;
  }

  async commit(): Promise<void> {
    await this.handle.sync();
    await this.handle.close();
    await rename(this.path, this.target);
  }

  /** Leaves the bytes for a later writer, or removes them. It follows a failure, which it must not hide. */
  async abandon(keep: boolean): Promise<void> {
    await this.handle.close().catch(() => {});
    await (keep && this.size > 0 ? rename(this.path, partPath(this.target, NOBODY)) : rm(this.path)).catch(() => {});
  }
}

const CACHE_FIX = "free some space, or point HF_HOME and PLUMBLINE_CACHE at folders that can be written.";

/** Runs `write`, and turns the system's refusals into a `storage-failed` error. */
export async function writing(target: string, write: () => Promise<void>, fix = CACHE_FIX): Promise<void> {
  try {
    await write();
  } catch (cause) {
    const code = systemCode(cause);
    if (!code) throw cause;
    const problem = `${quote(dirname(target))} cannot be written (${code === "ENOSPC" ? "the disk is full" : code}).`;
    throw new LlmError("storage-failed", problem, fix, { cause });
  }
}

export function writeAtomically(
  target: string,
  chunks: Iterable<Uint8Array> | AsyncIterable<Uint8Array>,
  fix = CACHE_FIX,
): Promise<void> {
  const write = async (): Promise<void> => {
    const part = await Part.claim(target);
    try {
      await part.clear();
      for await (const chunk of chunks) await part.append(chunk);
      await part.commit();
    } catch (error) {
      await part.abandon(false);
      throw error;
    }
  };
  return writing(target, write, fix);
}
