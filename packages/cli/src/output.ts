import { createWriteStream, fstatSync, readdirSync, type Stats, statSync } from "node:fs";
import { realpath, rename, rm } from "node:fs/promises";
import { dirname, resolve } from "node:path";
import { pipeline } from "node:stream/promises";
import { CliError } from "./errors.js";

type Parts = AsyncIterable<Buffer> | readonly string[];

function statOf(path: string): Stats | undefined {
  try {
    return path === "-" ? fstatSync(0) : statSync(path);
  } catch {
    return undefined;
  }
}

/** It sees through links and other spellings. */
function isSameFile(a: Stats | undefined, b: Stats | undefined): boolean {
  return a?.isFile() === true && a.ino === b?.ino && a.dev === b.dev;
}

export interface Inputs {
  /** `-` is stdin. */
  readonly files?: readonly (string | undefined)[];
  readonly adapter?: string;
  /** Present if the command reads a model, be it the default one. */
  readonly model?: { readonly source: string | undefined };
}

/** The files that an adapter on this machine may be read from. */
function adapterFiles(source: string | undefined): string[] {
  const stats = source && statOf(source);
  if (!stats) return [];
  const folder = stats.isDirectory() ? source : dirname(source);
  const own = readdirSync(folder).filter((name) => /^adapter_(config|model)\.|\.gguf$/.test(name));
  return [source, ...own.map((name) => resolve(folder, name))];
}

/** Refuses, before any work, an output that is one of the command's inputs or another of its outputs. It is keyed by flag. */
export async function checkOutputs(outputs: Record<string, string | undefined>, inputs: Inputs): Promise<void> {
  const named = Object.entries(outputs).flatMap(([flag, path]) =>
    path === undefined ? [] : { flag, path: resolve(path) },
  );
  const refuse = ({ flag, path }: (typeof named)[number], what: string): never => {
    throw new CliError("bad-usage", `${flag} is ${path}, which is ${what}.`, `give ${flag} another file.`);
  };
  for (const [index, output] of named.entries()) {
    const existing = statOf(output.path);
    const twin = named.slice(0, index).find(({ path }) => path === output.path || isSameFile(existing, statOf(path)));
    if (twin) refuse(output, `${twin.flag} too`);
    if (!existing?.isFile()) continue;
    const isAmong = (paths: readonly (string | undefined)[] = []): boolean =>
      paths.some((path) => path !== undefined && isSameFile(existing, statOf(path)));
    if (isAmong(inputs.files)) refuse(output, "an input of this command");
    if (isAmong(adapterFiles(inputs.adapter))) refuse(output, "a file of the adapter being read");
    if (!inputs.model) continue;
    const { inspectModel } = await import("@plumbline/llm");
    if (isAmong((await inspectModel(inputs.model.source)).files)) refuse(output, "a file of the model being read");
  }
}

async function replace(path: string, parts: Parts): Promise<void> {
  const partial = `${path}.${process.pid}.partial`;
  const file = createWriteStream(partial, { flush: true });
  const closed = new Promise<void>((resolve) => file.on("close", resolve));
  try {
    await pipeline(parts, file);
    await rename(partial, path);
  } catch (error) {
    await closed;
    await rm(partial).catch(() => {});
    throw error;
  }
}

/** A file appears whole or not at all. A device or a pipe, which a rename would destroy, is written as it is. */
export async function writeAtomically(path: string, parts: Parts): Promise<void> {
  try {
    if (statOf(resolve(path))?.isFile() === false) await pipeline(parts, createWriteStream(path));
    else await replace(await realpath(path).catch(() => path), parts);
  } catch (cause) {
    if (!(cause instanceof Error && "syscall" in cause)) throw cause;
    const problem = `Could not write ${path}: ${cause.message}.`;
    throw new CliError("cannot-write", problem, "name a file in a folder that exists and has room.", { cause });
  }
}
