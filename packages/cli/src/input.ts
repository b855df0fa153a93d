import { createReadStream } from "node:fs";
import { readFile } from "node:fs/promises";
import type { Readable } from "node:stream";
import { buffer } from "node:stream/consumers";
import type { ContentPart } from "@plumbline/llm";
import { CliError } from "./errors.js";

const MAX_BYTES = 8_000_000;

/** Reads text as people save it: every line ending becomes LF, and a byte-order mark and the last ending are dropped. */
export async function readText(stream: Readable, name: string): Promise<string> {
  const utf8 = new TextDecoder("utf-8", { fatal: true });
  let text = "";
  let size = 0;
  try {
    for await (const bytes of stream) {
      size += bytes.length;
      if (size > MAX_BYTES) throw new Error(`it is longer than the limit of ${MAX_BYTES} bytes`);
      text += utf8.decode(bytes, { stream: true });
    }
    text += utf8.decode();
  } catch (cause) {
    const problem = `Could not read ${name}: ${(cause as Error).message}.`;
    throw new CliError("bad-input", problem, "pass UTF-8 text of at most 8 MB.", { cause });
  }
  return text.replace(/\r\n?/g, "\n").replace(/\n$/, "");
}

/** The library refuses more. Reading stops just past it, since a pipe or a device may never end. */
const MAX_IMAGE_BYTES = 256 * 2 ** 20;

export async function readImageFile(path: string): Promise<ContentPart> {
  try {
    const image = await buffer(createReadStream(path, { end: MAX_IMAGE_BYTES }));
    return { type: "image", image };
  } catch (cause) {
    const problem = `Could not read the image ${path}: ${(cause as Error).message}.`;
    throw new CliError("bad-input", problem, "give the path of a PNG, JPEG, WebP or GIF file.", { cause });
  }
}

/** `-` is stdin. */
export function readTextFile(path: string): Promise<string> {
  return path === "-" ? readText(process.stdin, "stdin") : readText(createReadStream(path), path);
}

export function readBinaryFile(path: string): Promise<Uint8Array> {
  return readFile(path).catch((cause: Error) => {
    throw new CliError("bad-input", `Could not read ${path}: ${cause.message}.`, "check the path.", { cause });
  });
}

export async function readJsonFile(path: string): Promise<unknown> {
  const [text, { parseJson }] = await Promise.all([readTextFile(path), import("@plumbline/llm")]);
  try {
    return parseJson(text);
  } catch (cause) {
    throw new CliError("bad-input", `${path} is not JSON: ${(cause as Error).message}.`, "correct it.", { cause });
  }
}
