import { isObject } from "../base/checks.js";
import { LlmError, quote } from "../base/errors.js";
import { parsingJson } from "../base/long-json.js";
import { inSlices } from "../base/slices.js";
import { recognise, SNIFFED_BYTES } from "./impostors.js";

/** A file that is read by range, any number of times. */
export interface ModelFile {
  /** For messages: a path, or a URL without its secrets. */
  readonly label: string;
  readonly size: number;
  /** Where it lies on this machine, if it does. */
  readonly path?: string;
  /** Changes whenever the content does. Absent if that cannot be known, and then nothing derived is cached. */
  readonly version?: string;
  /** The result starts its own buffer, or `spare`, so typed views of it are aligned. */
  read(offset: number, length: number, spare?: ArrayBuffer): Promise<Uint8Array>;
  /** Makes a remote file local. It reports the bytes that it has, unless it had all from the start. */
  download?(onBytes?: (loaded: number) => void): Promise<void>;
  close?(): Promise<void>;
}

export interface Folder {
  readonly label: string;
  /** Absent where files cannot be listed, as under a URL. */
  readonly names?: readonly string[];
  /** Whether it opens only those of its `names` that are in the cache. */
  readonly isOffline?: boolean;
  /** `undefined` if there is no such file. */
  open(name: string): Promise<ModelFile | undefined>;
}

/** Where a source led: a folder, and the files in it that were asked for by name, if any. */
export interface Location {
  readonly folder: Folder;
  readonly entries: readonly string[];
  /** The model's name in the cache, where that is not its folder's label. */
  readonly name?: string;
  /** The format of the quantized copy that the source named. */
  readonly quant?: string;
  /** The parameters that Ollama keeps beside a model, such as `top_k`. */
  readonly parameters?: Record<string, unknown>;
  /** The path of a LoRA adapter that is part of the model, as Ollama has them. */
  readonly adapter?: string;
  /** The names in a folder that has not been listed, since one file of it was asked for. */
  list?(): Promise<readonly string[]>;
  /** The model's vision tower, where its name would not say so. */
  readonly projector?: string;
  /** Runs the download of the model's files, and records the model in the cache. */
  keep?(download: () => Promise<void>): Promise<void>;
}

/** How a model's files are reached. */
export interface SourceOptions {
  /** In Node, these take the place of `HF_TOKEN` and `HF_ENDPOINT`. */
  readonly hub?: {
    /** For private and gated models. It is sent to the endpoint's origin and no other. */
    readonly token?: string;
    /** The address of a mirror of the Hugging Face Hub. */
    readonly endpoint?: string;
  };
  /** `true` makes no request: a model from the Hub or a URL must be in the cache. */
  readonly offline?: boolean;
}

/** What a source needs while it is opened and read. */
export interface Session extends SourceOptions {
  readonly signal: AbortSignal;
  /** A pull asks for the newest version, and fails if that cannot be kept. A load makes do. */
  readonly isPull?: boolean;
  warn(message: string): void;
}

/** A cache keeps one version of each key. */
export interface CacheEntry {
  readonly kind: "downloads" | "quantized";
  /** The name that it is listed and removed under. */
  readonly model: string;
  readonly key: string;
  readonly version: string;
}

export interface Cache {
  open(entry: CacheEntry): Promise<ModelFile | undefined>;
  /** All or nothing. It fails with `storage-failed` if the cache cannot take it. */
  write(entry: CacheEntry, chunks: AsyncIterable<Uint8Array>): Promise<void>;
}

/** Some of one model's files in the cache, such as a download or a quantized copy. */
export interface CachedItem {
  readonly model: string;
  /** What `remove` frees. */
  readonly ownBytes: number;
  /** What another program may be using, which `remove` leaves unless it is told otherwise. */
  readonly sharedBytes: number;
  readonly isComplete: boolean;
  readonly isBeingWritten: boolean;
  /** In milliseconds since 1970. */
  readonly modified: number;
  /** The program whose own store holds it. Nothing is ever removed from there. */
  readonly owner?: "ollama";
  /** Present if it may be a quantized copy. */
  openCopy?(): Promise<ModelFile | undefined>;
  remove(withShared: boolean): Promise<void>;
}

export const MAX_HEADER_BYTES = 128 * 2 ** 20;

export function corrupt(file: { readonly label: string }, problem: string, cause?: unknown): LlmError {
  const fix = "download or convert the model again.";
  return new LlmError("corrupt-model", `${quote(file.label)} ${problem}`, fix, { cause });
}

export function expectSize(file: ModelFile, needed: number): void {
  if (needed <= file.size) return;
  throw corrupt(file, `is truncated: it has ${file.size} bytes, and its header describes at least ${needed}.`);
}

/** Whether a name, such as one from an index or a repository, stays inside its folder on every system. */
export function staysInside(name: string): boolean {
  return name.split("/").every((part) => !/^[. ]*$|[\\:\p{Cc}]/u.test(part));
}

export async function requireFile(folder: Folder, name: string, what: string): Promise<ModelFile> {
  const file = await folder.open(name);
  if (file) return file;
  const problem = `${quote(name)}, ${what}, is missing from ${quote(folder.label)}.`;
  throw new LlmError("missing-file", problem, "keep all of the model's files together, under their own names.");
}

export async function readText(file: ModelFile): Promise<string> {
  if (file.size > MAX_HEADER_BYTES) {
    throw corrupt(file, `has ${file.size} bytes; the limit for text is ${MAX_HEADER_BYTES}.`);
  }
  return new TextDecoder().decode(await file.read(0, file.size));
}

/** Python writes an infinite number as a bare word, as in Nemotron-H's `time_step_limit`. */
function withInfinities(json: string): string {
  if (!/[[,:]\s*-?Infinity\s*[\],}]/.test(json)) return json;
  return json.replace(/"(?:[^"\\]|\\.)*"|Infinity/g, (found) => (found === "Infinity" ? "1e999" : found));
}

export async function readJson(file: ModelFile): Promise<Record<string, unknown>> {
  const text = await readText(file);
  let problem = "it holds another kind of value";
  try {
    const value: unknown = await inSlices(parsingJson(withInfinities(text)));
    if (isObject(value)) return value;
  } catch (error) {
    problem = quote((error as Error).message);
  }
  const impostor = recognise(await file.read(0, Math.min(file.size, SNIFFED_BYTES)));
  if (impostor) {
    throw new LlmError("corrupt-model", `${quote(file.label)} is ${impostor.what}; expected JSON.`, impostor.fix);
  }
  const message = `${quote(file.label)} is not a JSON object: ${problem}.`;
  throw new LlmError("corrupt-model", message, "correct it and save it as UTF-8, or download it again.");
}
