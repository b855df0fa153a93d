import { resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { LlmError, problemOf, quote } from "../base/errors.js";
import { Client } from "../hub/client.js";
import type { Cache, CachedItem, Location, Session } from "../hub/files.js";
import { parseUrl } from "../hub/http.js";
import { KeptRepo } from "../hub/kept-repo.js";
import { locateKeptUrl } from "../hub/kept-url.js";
import { type HubName, matchName, parseHubName, splitQuant } from "../hub/names.js";
import { diskCache, ownItems } from "../hub/node/cache.js";
import { locatePath } from "../hub/node/disk.js";
import { diskDownloads } from "../hub/node/download.js";
import { isHubOffline, networkOf } from "../hub/node/environment.js";
import { hubItems } from "../hub/node/hub-items.js";
import { locateInOllama, ollamaItems, ollamaModels } from "../hub/node/ollama.js";
import { DiskRepoStore } from "../hub/node/repo-store.js";

export { decodeImage } from "./sharp.js";

export const cache: Cache = diskCache;

export async function cachedItems(): Promise<CachedItem[]> {
  return [...(await hubItems()), ...(await ownItems()), ...(await ollamaItems())];
}

async function locateOnHub(name: HubName, session: Session): Promise<Location> {
  const repo = new KeptRepo(name, new DiskRepoStore(name.repo), new Client(await networkOf(session), session), session);
  return repo.locate(isHubOffline() ? "HF_HUB_OFFLINE" : undefined);
}

/** The full name of the cached model that a short name means. A file's name is never one. */
async function lengthened(source: string): Promise<string | undefined> {
  if (/[/\\]|\.(gguf|safetensors|json|bin)$/.test(source)) return undefined;
  const items = (await cachedItems()).filter((item) => item.ownBytes + item.sharedBytes > 0);
  return matchName(
    source,
    items.map((item) => item.model),
  );
}

/** A path that exists comes first, then a model that Ollama has under just that name, then the Hub, then a short name. */
async function locateModel(source: string, session: Session): Promise<Location> {
  const name = parseHubName(source);
  if (!name && /^https?:\/\//i.test(source)) {
    return locateKeptUrl(parseUrl(source), new Client(await networkOf(session), session), diskDownloads, session);
  }
  const path = source.startsWith("file:///") ? fileURLToPath(source) : source;
  const local = await locatePath(path);
  if (local) return local;

  const spellings = [source, `${source}:latest`].map((each) => each.toLowerCase());
  const pulled = (await ollamaModels()).find((model) => spellings.includes(model.name.toLowerCase()));
  if (pulled) return locateInOllama(pulled, session);

  const absent = `There is no file or folder ${quote(resolve(path))}`;
  if (!name) {
    const full = await lengthened(source);
    if (full !== undefined && full !== source) {
      session.warn(`${quote(source)} is taken for the cached ${quote(full)}.`);
      return locateModel(full, session);
    }
    const fix = "check the path. `plumb list` names the cached models, and one on the Hub is named owner/repo.";
    throw new LlmError("model-not-found", `${absent}, and no cached model of that name.`, fix);
  }
  try {
    return await locateOnHub(name, session);
  } catch (error) {
    const mayBePath = error instanceof LlmError && ["model-not-found", "offline"].includes(error.code);
    if (!mayBePath || source !== name.repo) throw error;
    const problem = `${absent}. ${problemOf(error)}`;
    throw new LlmError(error.code, problem, `check the path, or ${error.fix}`, { cause: error });
  }
}

export async function locate(source: string, session: Session): Promise<Location> {
  const { model, quant } = splitQuant(source);
  const local = quant && (await locatePath(source));
  return local || { ...(await locateModel(model, session)), quant };
}
