import { untilAborted } from "@plumbline/vocab/internal";
import { cachedItems } from "#platform";
import { BOOLEAN, checkOptions } from "../base/checks.js";
import { LlmError, quote } from "../base/errors.js";
import { buildModel } from "../checkpoint/build.js";
import type { Checkpoint } from "../checkpoint/checkpoint.js";
import { formatOfCopy } from "../checkpoint/quantize.js";
import type { CachedItem } from "../hub/files.js";
import { matchName, splitQuant } from "../hub/names.js";
import { PROCESSOR_FILES } from "../hub/projector.js";
import { readText } from "../text/read.js";
import { LOAD_RULES, type LoadOptions, openSource } from "./load.js";

export interface CachedModel {
  /** Loads it, and removes it: `owner/repo[:quant]`, a URL without its query, or the path of a model that was quantized. */
  readonly name: string;
  /** Its downloads and quantized copies. */
  readonly bytes: number;
  /** How many of those bytes another program may be using. Removing the model leaves them. */
  readonly sharedBytes: number;
  /** `false` after a download that was cut short, which the next pull or load resumes. */
  readonly complete: boolean;
  /** When it last changed, as an ISO date. */
  readonly modified: string;
  /** Present if it is read in place from another program's store. */
  readonly owner?: "ollama";
  /** Present if it has quantized copies. Each has a name that loads it, such as `owner/repo+q8_0`. */
  readonly quantized?: readonly { readonly name: string; readonly bytes: number }[];
}

export interface PullOptions extends Pick<LoadOptions, "quant" | "hub" | "signal" | "onProgress" | "onNotice"> {
  /** `true` also fetches a GGUF model's vision tower, which is otherwise left until the first image. */
  readonly images?: boolean;
}

interface Item extends CachedItem {
  /** The name of a quantized copy. */
  readonly copy?: string;
}

function sum(items: readonly Item[], ...fields: ("ownBytes" | "sharedBytes")[]): number {
  return items.flatMap((item) => fields.map((field) => item[field])).reduce((total, bytes) => total + bytes, 0);
}

async function allItems(): Promise<Item[]> {
  const items: Item[] = [];
  for (const item of await cachedItems()) {
    const file = await item.openCopy?.();
    const format = file && (await formatOfCopy(file).finally(() => file.close?.()));
    items.push({ ...item, copy: format && `${item.model}+${format}` });
  }
  return items;
}

function summarize(name: string, items: readonly Item[]): CachedModel {
  const owner = items.find((item) => item.owner)?.owner;
  const copies = [...new Set(items.flatMap(({ copy }) => (copy && copy !== name ? copy : [])))].sort();
  const quantized = copies.map((copy) => ({ name: copy, bytes: sum(itemsOf(copy, items), "ownBytes") }));
  return {
    name,
    bytes: sum(items, "ownBytes", "sharedBytes"),
    sharedBytes: sum(items, "sharedBytes"),
    complete: items.every((item) => item.isComplete),
    modified: new Date(Math.max(0, ...items.map((item) => item.modified))).toISOString(),
    ...(owner && { owner }),
    ...(quantized.length > 0 && { quantized }),
  };
}

function itemsOf(name: string, all: readonly Item[]): Item[] {
  return all.filter((item) => item.model === name || item.copy === name);
}

function modelsAmong(all: readonly Item[]): CachedModel[] {
  const names = [...new Set(all.map((item) => item.model))].sort();
  return names.map((name) => summarize(name, itemsOf(name, all))).filter((model) => model.bytes > 0);
}

function lookUp(wanted: string, all: readonly Item[], mayBeBeginning: boolean): CachedModel | undefined {
  const { model, quant } = splitQuant(String(wanted));
  const found = matchName(
    model,
    modelsAmong(all).map(({ name }) => name),
    mayBeBeginning,
  );
  const name = quant ? `${found}+${quant}` : found;
  const items = name === undefined ? [] : itemsOf(name, all);
  return name !== undefined && items.length > 0 ? summarize(name, items) : undefined;
}

/** The models that take room in the cache, and in Node those that Ollama has pulled, by name. */
export async function listCachedModels(): Promise<CachedModel[]> {
  return modelsAmong(await allItems());
}

/** The cached model, or quantized copy, that a full or short name means. It looks at no path and makes no request. */
export async function findCachedModel(name: string): Promise<CachedModel | undefined> {
  return lookUp(name, await allItems(), true);
}

async function pullProjector(checkpoint: Checkpoint): Promise<void> {
  if (checkpoint.container !== "gguf") return;
  const projector = await checkpoint.projector();
  if (projector) return projector.download?.();
  throw new LlmError(
    "missing-file",
    `${quote(checkpoint.name)} has no mmproj file beside it.`,
    "pull it without `images`.",
  );
}

/** Puts the newest version of a model in the cache without loading it, so that `loadModel` then needs no network. */
export async function pullModel(source?: string | URL, options: PullOptions = {}): Promise<CachedModel> {
  const { quant, hub, signal, onProgress, onNotice } = LOAD_RULES;
  checkOptions(options, { quant, hub, signal, onProgress, onNotice, images: BOOLEAN });
  const checkpoint = await openSource(source, options, true);
  try {
    // Both refuse a model that could not run. Under a URL, the tokenizer's files are found only by being read.
    buildModel(checkpoint);
    await readText(checkpoint.text, true);
    // These are a few hundred bytes, and a folder's tower is among the weights anyway.
    if (checkpoint.container === "safetensors") for (const name of PROCESSOR_FILES) await checkpoint.fetchBeside(name);
    await checkpoint.prepare();
    if (options.images) await untilAborted(pullProjector(checkpoint), options.signal);
  } finally {
    await checkpoint.close();
  }
  return summarize(checkpoint.name, itemsOf(checkpoint.name, await allItems()));
}

/**
 * Removes a model, or one quantized copy, and gives it as it was listed. Files that another client of the Hugging Face
 * cache may be using stay, unless `shared` is set.
 */
export async function removeCachedModel(
  name: string,
  options: { readonly shared?: boolean } = {},
): Promise<CachedModel> {
  checkOptions(options, { shared: BOOLEAN });
  const all = await allItems();
  const model = lookUp(name, all, false);
  if (!model) {
    const held = modelsAmong(all).map((each) => quote(each.name));
    const problem = `The cache has no model ${quote(name)}; it has ${held.join(", ") || "none"}.`;
    throw new LlmError("model-not-found", problem, "name one of those.");
  }
  const items = itemsOf(model.name, all);
  if (model.owner && (options.shared || items.every((item) => item.owner))) {
    throw new LlmError("bad-option", `${quote(model.name)} is in Ollama's store.`, "remove it with `ollama rm`.");
  }
  if (items.some((item) => item.isBeingWritten)) {
    throw new LlmError("storage-failed", `${quote(model.name)} is being written to the cache.`, "stop that first.");
  }
  for (const item of items) await item.remove(options.shared ?? false);
  return model;
}
