import { LlmError, quote } from "../base/errors.js";
import type { ModelFile } from "../hub/files.js";
import { CONVERT, recognise, SNIFFED_BYTES } from "../hub/impostors.js";
import type { Container } from "./source.js";

/** A GGUF's architecture, if that is among its first keys, where llama.cpp's writers put it. */
export async function sniffArchitecture(file: ModelFile): Promise<string | undefined> {
  const text = String.fromCharCode(...(await file.read(0, Math.min(file.size, SNIFFED_BYTES))));
  const key = "general.architecture\x08\0\0\0";
  const at = text.indexOf(key) + key.length;
  return text.includes(key) ? text.slice(at + 8, at + 8 + text.charCodeAt(at)) : undefined;
}

/** Tells a weights file's container from its first bytes, whatever it is called. */
export async function containerOf(file: ModelFile): Promise<Container> {
  const start = await file.read(0, Math.min(file.size, SNIFFED_BYTES));
  const text = String.fromCharCode(...start);
  if (text.startsWith("GGUF")) return "gguf";
  if (text[8] === "{" && text[7] === "\0") return "safetensors";
  const { what, fix } = recognise(start) ?? { what: `a file that starts ${quote(text.slice(0, 24))}`, fix: CONVERT };
  throw new LlmError("not-a-model", `${quote(file.label)} is ${what}; expected a GGUF or safetensors model.`, fix);
}

export async function expectContainer(file: ModelFile, expected: Container): Promise<void> {
  const found = await containerOf(file);
  if (found === expected) return;
  const problem = `${quote(file.label)} is a ${found} file; expected ${expected}.`;
  throw new LlmError("not-a-model", problem, "give the files of one model, in one format.");
}
