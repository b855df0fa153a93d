import { basename, dirname, join } from "node:path";
import { isObject } from "../../base/checks.js";
import { LlmError, quote } from "../../base/errors.js";
import type { CachedItem, Location, Session } from "../files.js";
import { diskFolder, modifiedAt, namesUnder, readIfThere, sizeOf } from "./disk.js";
import { ollamaFolders } from "./environment.js";

/** Ollama 0.40 moved its manifests, and renamed its registry. Each lies at host/namespace/model/tag. */
const MANIFEST_FOLDERS = ["manifests-v2", "manifests"];
const IMPLIED = /^(registry\.ollama\.ai|ollama\.com)\/(library\/)?/;
const LAYER_PREFIX = "application/vnd.ollama.image.";

interface Layer {
  /** Such as `model`, `adapter` or `system`. */
  readonly kind: string;
  readonly path: string;
}

export interface OllamaModel {
  /** As `ollama list` shows it. */
  readonly name: string;
  readonly manifest: string;
  readonly layers: readonly Layer[];
}

/** The entries of one of a manifest's lists, each with the blob that it names. */
function blobsIn(store: string, list: unknown): { entry: Record<string, unknown>; path: string }[] {
  return (Array.isArray(list) ? list.filter(isObject) : [])
    .filter(({ digest }) => /^sha256[:-][0-9a-f]{64}$/.test(String(digest)))
    .map((entry) => ({ entry, path: join(store, "blobs", String(entry.digest).replace(":", "-")) }));
}

/** What cannot be read is passed over, as `ollama list` does. */
async function readObject(path: string): Promise<Record<string, unknown> | undefined> {
  try {
    const value: unknown = JSON.parse((await readIfThere(path)) ?? "");
    return isObject(value) ? value : undefined;
  } catch {
    return undefined;
  }
}

/** None unless the manifest, or one that it lists for some runner, is of a GGUF. */
async function layersOf(store: string, manifest: string, mayBeList = true): Promise<Layer[]> {
  const document = await readObject(manifest);
  for (const { path } of mayBeList ? blobsIn(store, document?.manifests) : []) {
    const layers = await layersOf(store, path, false);
    if (layers.length > 0) return layers;
  }
  const layers = blobsIn(store, document?.layers).map(({ entry, path }) => ({
    kind: String(entry.mediaType).replace(LAYER_PREFIX, ""),
    path,
  }));
  return layers.some(({ kind }) => kind === "model") ? layers : [];
}

/** The GGUF models that Ollama has pulled or created. Its store is only ever read. */
export async function ollamaModels(): Promise<OllamaModel[]> {
  const models = new Map<string, OllamaModel>();
  for (const store of ollamaFolders()) {
    for (const folder of MANIFEST_FOLDERS.map((name) => join(store, name))) {
      for (const path of (await namesUnder(folder)).filter((each) => each.split("/").length === 4)) {
        const name = path.replace(IMPLIED, "").replace(/\/(?=[^/]+$)/, ":");
        const manifest = join(folder, path);
        const layers = models.has(name) ? [] : await layersOf(store, manifest);
        if (layers.length > 0) models.set(name, { name, manifest, layers });
      }
    }
  }
  return [...models.values()];
}

function weightsOf({ layers }: OllamaModel): string[] {
  return layers.filter(({ kind }) => kind === "model").map(({ path }) => path);
}

export async function locateInOllama(model: OllamaModel, session: Session): Promise<Location> {
  const { name, layers } = model;
  const [adapter, system, params, projector] = ["adapter", "system", "params", "projector"].map((wanted) =>
    layers.find(({ kind }) => kind === wanted),
  );
  if (layers.filter(({ kind }) => kind === "adapter").length > 1) {
    const problem = `Ollama's ${quote(name)} has several LoRA adapters, and a request takes only one.`;
    throw new LlmError("unsupported-model", problem, "merge the adapters into the weights, or run the base model.");
  }
  if (system)
    session.warn(
      `Ollama's system message for ${quote(name)} is not applied: ${quote(await readIfThere(system.path))}.`,
    );
  const parameters = params && (await readObject(params.path));
  const weights = weightsOf(model);
  return {
    folder: diskFolder(dirname(weights[0])),
    entries: weights.map((path) => basename(path)),
    name,
    parameters,
    adapter: adapter?.path,
    // The store's other blobs are other models'.
    list: async () => [],
    projector: projector && basename(projector.path),
  };
}

export async function ollamaItems(): Promise<CachedItem[]> {
  const items: CachedItem[] = [];
  for (const model of await ollamaModels()) {
    const sizes = await Promise.all(weightsOf(model).map(sizeOf));
    items.push({
      model: model.name,
      owner: "ollama",
      ownBytes: 0,
      sharedBytes: sizes.reduce((sum: number, size = 0) => sum + size, 0),
      isComplete: !sizes.includes(undefined),
      isBeingWritten: false,
      modified: await modifiedAt(model.manifest),
      remove: async () => {},
    });
  }
  return items;
}
