import type { Weight } from "@plumbline/ir";
import type { BlockFormat } from "@plumbline/vocab/internal";
import { cache, locate } from "#platform";
import { LlmError, quote } from "../base/errors.js";
import { containerOf } from "../formats/sniff.js";
import { byName, type Tensor } from "../formats/tensor.js";
import { locateBlobs } from "../hub/blobs.js";
import { CONFIG, chooseEntries } from "../hub/choose.js";
import { isStorageFailure } from "../hub/download.js";
import {
  type CacheEntry,
  type Folder,
  type Location,
  type ModelFile,
  requireFile,
  type Session,
} from "../hub/files.js";
import { Resources } from "../hub/resources.js";
import { givenProjector, openListed, projectorBeside } from "./beside.js";
import { unpacked } from "./build.js";
import type { Checkpoint, ModelSource, OpenOptions, StoredModel } from "./checkpoint.js";
import { cacheEntryFor, openCached, parseQuant, quantized, writeCached } from "./quantize.js";

export async function findSource(source: ModelSource, session: Session): Promise<Location> {
  if (source instanceof URL || (typeof source === "string" && source !== "")) return locate(String(source), session);
  const blobs: readonly unknown[] = Array.isArray(source) ? source : [source];
  if (blobs.length > 0 && blobs.every((blob) => blob instanceof Blob)) return locateBlobs(blobs);
  const fix = "give a path, a URL, owner/repo on the Hub, a Blob or an array of Blobs.";
  throw new LlmError("bad-option", `${quote(source)} is not a model's source.`, fix);
}

async function openTransformers(folder: Folder, entry: string, options: OpenOptions): Promise<StoredModel> {
  return (await import("./transformers.js")).openTransformers(folder, entry, options);
}

async function openStored(folder: Folder, entries: readonly string[], options: OpenOptions): Promise<StoredModel> {
  const [entry] = entries;
  // Its config can refuse a model before its weights file is touched.
  const hasConfig = entry.endsWith(".safetensors") && folder.names?.includes(CONFIG);
  if (hasConfig || entry.endsWith(".json")) return openTransformers(folder, entry, options);
  const files = await Promise.all(entries.map((name) => requireFile(folder, name, "a file of the model")));
  if ((await containerOf(files[0])) !== "gguf") return openTransformers(folder, entry, options);
  return (await import("./gguf.js")).openGguf(files, folder, entry, options);
}

/** The cached copies of the tensors, made now if need be; none where they cannot be cached. */
async function cachedCopies(
  tensors: readonly Tensor[],
  entry: CacheEntry | undefined,
  resources: Resources,
): Promise<readonly Tensor[]> {
  if (!entry || tensors.length === 0) return [];
  let cached = await openCached(cache, entry, tensors);
  try {
    if (!cached) {
      await writeCached(cache, entry, tensors, (loaded, total) => {
        resources.options.onProgress?.({ phase: "quantize", loaded, total });
        resources.signal.throwIfAborted();
      });
      cached = await openCached(cache, entry, tensors);
    }
  } catch (error) {
    if (!isStorageFailure(error) || resources.isPull) throw error;
    resources.warn(`The quantized weights are not cached, so each load will make them again. ${error.message}`);
  }
  if (cached) resources.hold(cached.file);
  return cached?.tensors ?? [];
}

function checkpointOf(
  location: Location & { readonly name: string },
  stored: StoredModel,
  folder: Folder,
  resources: Resources,
  format?: BlockFormat,
): Checkpoint {
  const { name, parameters, entries, keep = (download) => download() } = location;
  const { container, family, config, text, files } = stored;
  const separate = [...stored.tensors.values()].flatMap((tensor) => unpacked(tensor, stored));
  const tensors = byName(separate, files[0]);
  const converted = format ? quantized(separate, format, resources) : [];
  for (const tensor of converted) tensors.set(tensor.name, tensor);

  const weights = new Map([...tensors].map(([name, { read: _, ...weight }]) => [name, weight]));
  // Only a plan that rounds activations as the checkpoint says will read these.
  for (const { activations } of separate)
    if (activations?.scales) tensors.set(activations.scales.name, activations.scales);

  async function prepare(): Promise<void> {
    resources.signal.throwIfAborted();
    await keep(() => resources.download(folder, stored));
    const copies = format ? await cachedCopies(converted, cacheEntryFor(name, files, format), resources) : [];
    for (const copy of copies) tensors.set(copy.name, copy);
    resources.outliveSignal();
  }

  async function read({ name }: Weight, firstRow: number, rowCount: number, spare?: ArrayBuffer): Promise<Uint8Array> {
    resources.signal.throwIfAborted();
    const tensor = tensors.get(name);
    if (tensor && firstRow >= 0 && rowCount >= 0 && firstRow + rowCount <= tensor.rows) {
      return tensor.read(firstRow, rowCount, spare);
    }
    const problem = `The checkpoint has no ${rowCount} rows from row ${firstRow} of ${quote(name)}.`;
    throw new LlmError("bad-option", problem, "read within one of its weights.");
  }

  async function projector(): Promise<ModelFile | undefined> {
    const { mmproj } = resources.options as OpenOptions;
    if (container !== "gguf") return undefined;
    if (mmproj === undefined) return projectorBeside(location, folder, entries[0], resources);
    return givenProjector(await findSource(mmproj, resources), resources);
  }

  async function fetchBeside(name: string): Promise<ModelFile | undefined> {
    const file = await openListed(folder, name);
    await file?.download?.();
    return file;
  }

  return {
    name,
    parameters,
    adapter: location.adapter,
    quant: converted.length > 0 ? format : undefined,
    paths: () => resources.paths(),
    container,
    family,
    config,
    weights,
    text,
    stored,
    projector,
    fetchBeside,
    prepare,
    read,
    close: () => resources.close(),
  };
}

/** Reads a model's config and headers, and none of its weights. */
export async function openCheckpoint(source: ModelSource, options: OpenOptions = {}): Promise<Checkpoint> {
  const format = parseQuant(options.quant);
  const resources = new Resources(options);
  try {
    const location = await findSource(source, resources);
    const folder = resources.adopt(location.folder);
    const entries = location.entries.length > 0 ? location.entries : chooseEntries(folder);
    const stored = await openStored(folder, entries, options);
    if (options.mmproj !== undefined && stored.container !== "gguf") {
      const problem = "`mmproj` is for a GGUF model. A safetensors model has its vision tower among its own weights.";
      throw new LlmError("bad-option", problem, "leave `mmproj` out.");
    }
    const named = { ...location, entries, name: location.name ?? folder.label };
    return checkpointOf(named, stored, folder, resources, format ?? parseQuant(location.quant));
  } catch (error) {
    await resources.close();
    throw error;
  }
}
