import { createWriteStream } from "node:fs";
import { rename, rm } from "node:fs/promises";
import { pipeline } from "node:stream/promises";
import { CliError } from "./errors.js";

export async function writeAtomically(path: string, parts: AsyncIterable<Buffer> | readonly string[]): Promise<void> {
  const partial = `${path}.${process.pid}.partial`;
  const file = createWriteStream(partial);
  const closed = new Promise<void>((resolve) => file.on("close", resolve));
  try {
    await pipeline(parts, file);
    await rename(partial, path);
  } catch (cause) {
    await closed;
    await rm(partial).catch(() => {});
    if (!(cause instanceof Error && "syscall" in cause)) throw cause;
    const problem = `Could not write ${path}: ${cause.message}.`;
    throw new CliError("cannot-write", problem, "name a file in a folder that exists and can be written.", { cause });
  }
}
