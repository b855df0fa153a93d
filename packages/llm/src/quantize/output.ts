import { stat } from "node:fs/promises";
import { dirname, extname } from "node:path";
import { LlmError, quote } from "../base/errors.js";
import { writeAtomically } from "../hub/node/part.js";

/** A model's own files have these endings, and a GGUF never does. */
const INPUT_ENDINGS = [".safetensors", ".json", ".jinja", ".model"];

const FIX = "name a new .gguf file, in a folder that exists and has room.";

async function objectionTo(path: string, inputs: readonly string[]): Promise<string | undefined> {
  const paths = [path, dirname(path), ...inputs];
  const [found, folder, ...read] = await Promise.all(paths.map((each) => stat(each).catch(() => undefined)));
  if (!folder?.isDirectory()) return "its folder does not exist";
  if (found && !found.isFile()) return "it is a folder or a device";
  if (found && read.some((input) => input?.ino === found.ino && input.dev === found.dev))
    return "it is the model being read";
  return INPUT_ENDINGS.includes(extname(path)) ? `a GGUF's name does not end in ${extname(path)}` : undefined;
}

/** Refuses, before any work, a path that cannot or must not be written. */
export async function checkOutput(path: string, inputs: readonly string[]): Promise<void> {
  const objection = await objectionTo(path, inputs);
  if (objection) throw new LlmError("bad-option", `${quote(path)} cannot be the output: ${objection}.`, FIX);
}

/** All or nothing: a file that is there stays as it is until the new one is whole. */
export function writeOutput(path: string, chunks: AsyncIterable<Uint8Array>): Promise<void> {
  return writeAtomically(path, chunks, FIX);
}
