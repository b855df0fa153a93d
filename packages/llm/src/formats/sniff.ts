import { LlmError, quote } from "../base/errors.js";
import type { Checkpoint } from "../checkpoint/checkpoint.js";
import type { ModelFile } from "../hub/files.js";

export const SNIFFED_BYTES = 256;

interface Impostor {
  readonly start: RegExp;
  readonly what: string;
  readonly fix: string;
}

const CONVERT = "use the model's safetensors or GGUF files, or convert it to one of those.";

/** What people get in place of a model's file. */
const IMPOSTORS: readonly Impostor[] = [
  { start: /^$/, what: "empty", fix: "download it again." },
  {
    start: /^\s*<(!doctype|!--|html|head|body|meta|title)/i,
    what: "an HTML page",
    fix: "use the file's own address, not that of a page about it: on the Hub, /resolve/ in place of /blob/.",
  },
  {
    start: /^version https:\/\/git-lfs/,
    what: "a Git LFS pointer",
    fix: "run `git lfs pull` in its repository, or download the file itself.",
  },
  { start: /^PK\p{Cc}{2}/u, what: "a ZIP archive, as a PyTorch checkpoint is", fix: CONVERT },
  { start: /^(lmgg|fmgg|tjgg)/, what: "in a GGML format from before GGUF", fix: CONVERT },
];

export function recognise(start: Uint8Array): Impostor | undefined {
  const text = new TextDecoder().decode(start);
  return IMPOSTORS.find((impostor) => impostor.start.test(text));
}

/** Tells a weights file's container from its first bytes, whatever it is called. */
export async function containerOf(file: ModelFile): Promise<Checkpoint["container"]> {
  const start = await file.read(0, Math.min(file.size, SNIFFED_BYTES));
  const text = String.fromCharCode(...start);
  if (text.startsWith("GGUF")) return "gguf";
  if (text[8] === "{" && text[7] === "\0") return "safetensors";
  const { what, fix } = recognise(start) ?? { what: `a file that starts ${quote(text.slice(0, 24))}`, fix: CONVERT };
  throw new LlmError("not-a-model", `${quote(file.label)} is ${what}; expected a GGUF or safetensors model.`, fix);
}

export async function expectContainer(file: ModelFile, expected: Checkpoint["container"]): Promise<void> {
  const found = await containerOf(file);
  if (found === expected) return;
  const problem = `${quote(file.label)} is a ${found} file; expected ${expected}.`;
  throw new LlmError("not-a-model", problem, "give the files of one model, in one format.");
}
