import { cachedItems } from "#platform";
import { checkOptions } from "../base/checks.js";
import { LlmError, quote } from "../base/errors.js";
import type { CachedItem } from "../hub/files.js";
import { labelOf } from "../hub/http.js";
import { parseHubName } from "../hub/hub.js";
import { readText } from "../text/read.js";
import { LOAD_RULES, type LoadOptions, openSource } from "./load.js";

export interface CachedModel {
  /** Loads it, and removes it: `owner/repo[:quant]`, a URL without its query, or the path of a model that was quantized. */
  readonly name: string;
  /** Its downloads and quantized copies. */
  readonly bytes: number;
  /** How many of those bytes another program fetched or needs. Removing the model leaves them. */
  readonly sharedBytes: number;
  /** `false` after a download that was cut short, which the next pull or load resumes. */
  readonly complete: boolean;
}

export type PullOptions = Pick<LoadOptions, "quant" | "signal" | "onProgress" | "onNotice">;

function summarize(name: string, all: readonly CachedItem[]): CachedModel {
  const items = all.filter((item) => item.model === name);
  return {
    name,
    bytes: items.reduce((sum, item) => sum + item.ownBytes + item.sharedBytes, 0),
    sharedBytes: items.reduce((sum, item) => sum + item.sharedBytes, 0),
    complete: items.every((item) => item.isComplete),
  };
}

function modelsAmong(items: readonly CachedItem[]): CachedModel[] {
  const names = [...new Set(items.map((item) => item.model))].sort();
  return names.map((name) => summarize(name, items)).filter((model) => model.bytes > 0);
}

/** The models that take room in the cache, by name. */
export async function listCachedModels(): Promise<CachedModel[]> {
  return modelsAmong(await cachedItems());
}

/** Puts the newest version of a model in the cache without loading it, so that `loadModel` then needs no network. */
export async function pullModel(source?: string | URL, options: PullOptions = {}): Promise<CachedModel> {
  const { quant, signal, onProgress, onNotice } = LOAD_RULES;
  checkOptions(options, { quant, signal, onProgress, onNotice });
  const checkpoint = await openSource(source, options, true);
  try {
    // Under a URL nothing lists the tokenizer's files, so they arrive only by being read.
    await readText(checkpoint.text, true);
    await checkpoint.prepare();
  } finally {
    await checkpoint.close();
  }
  return summarize(checkpoint.name, await cachedItems());
}

/** As on the Hub, case does not matter. A repository's name alone stands for each of its models. */
function matching(wanted: string, models: readonly CachedModel[]): CachedModel[] {
  const name = /^https?:/i.test(wanted) && URL.canParse(wanted) ? labelOf(new URL(wanted)) : wanted;
  const exact = models.filter((model) => model.name === name);
  if (exact.length > 0 || !parseHubName(name)) return exact;
  return models.filter((model) => `${model.name}:`.toLowerCase().startsWith(`${name.toLowerCase()}:`));
}

/** Removes what Plumbline fetched or made for one model, and nothing else. Gives the model as it was listed. */
export async function removeCachedModel(name: string): Promise<CachedModel> {
  const all = await cachedItems();
  const models = modelsAmong(all);
  const found = matching(String(name), models);
  const namesOf = (some: readonly CachedModel[]): string => some.map((model) => quote(model.name)).join(", ");
  if (found.length === 0) {
    const problem = `The cache has no model ${quote(name)}; it has ${namesOf(models) || "none"}.`;
    throw new LlmError("model-not-found", problem, "give a name that `plumb list` or listCachedModels gives.");
  }
  if (found.length > 1) {
    throw new LlmError("bad-option", `${quote(name)} could be any of ${namesOf(found)}.`, "name one of those.");
  }

  const [model] = found;
  const items = all.filter((item) => item.model === model.name);
  if (items.some((item) => item.isBeingWritten)) {
    throw new LlmError("storage-failed", `${quote(model.name)} is being written to the cache.`, "stop that first.");
  }
  for (const item of items) await item.remove();
  return model;
}
