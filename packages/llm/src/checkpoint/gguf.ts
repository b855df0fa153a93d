import { loadCodebooks } from "@plumbline/codecs";
import type { GgufHeader } from "../formats/gguf/header.js";
import type { Metadata } from "../formats/gguf/metadata.js";
import { openShards, tensorsIn } from "../formats/gguf/shards.js";
import type { MetadataValues, ShapedTensor } from "../formats/gguf/writer.js";
import { Settings } from "../formats/settings.js";
import { sniffArchitecture } from "../formats/sniff.js";
import { byName, readValues } from "../formats/tensor.js";
import type { Folder, ModelFile } from "../hub/files.js";
import { hasMtpHead, layerOf } from "../models/parts/config.js";
import type { Family } from "../models/parts/family.js";
import { ROPE_TENSORS, readGgufConfig } from "../models/parts/from-gguf.js";
import { FAMILIES, familiesBy } from "../models/registry.js";
import type { OpenOptions, StoredModel } from "./checkpoint.js";
import { ggufHead, withHead } from "./head.js";

/** Ollama keeps a model's vision and audio towers, and its layers that guess further tokens, in the same file. */
const NOT_RUN = /^(v|a|mm|mtp)\./;

function settingsUnder(prefix: string, { label }: ModelFile, metadata: Metadata): Settings {
  return new Settings(label, (key) => metadata.get(prefix + key), prefix);
}

/** Ollama lists tokens for images that the table has no rows for. */
function fittedVocabulary(metadata: Metadata, rows = Number.POSITIVE_INFINITY): MetadataValues {
  const key = (name: string): string => `tokenizer.ggml.${name}`;
  const types = metadata.numbers(key("token_type"));
  if (!types || types.length <= rows) return {};
  const scores = metadata.numbers(key("scores"))?.slice(0, rows);
  return {
    [key("tokens")]: metadata.strings(key("tokens"))?.slice(0, rows),
    [key("token_type")]: Int32Array.from(types.slice(0, rows)),
    [key("scores")]: scores && Float32Array.from(scores),
  };
}

/** A model's keys and tensors under the names that llama.cpp's converter gives them, whichever program wrote it. */
export function standardGguf(
  shards: readonly GgufHeader[],
  { gguf }: Family,
): { metadata: Metadata; tensors: ShapedTensor[] } {
  const [{ file, metadata: stored }] = shards;
  const metadata = gguf.correct?.(stored) ?? stored;
  const tensors = tensorsIn(shards, NOT_RUN).map((each) => ({ ...each, name: gguf.rename?.(each.name) ?? each.name }));
  const prefix = `${metadata.string("general.architecture")}.`;
  const restated = Object.entries(gguf.restate?.(settingsUnder(prefix, file, metadata)) ?? {})
    .map(([key, value]) => [key.startsWith("tokenizer.") ? key : prefix + key, value] as const)
    .filter(([key, value]) => value === undefined || metadata.get(key) === undefined);
  const table = tensors.find(({ name }) => name === "token_embd.weight");
  return {
    metadata: metadata.with({ ...Object.fromEntries(restated), ...fittedVocabulary(metadata, table?.rows) }),
    tensors,
  };
}

/** A key of these kinds may change the maths, so one that nothing has read is refused. */
function refuseUnknown(keys: readonly string[], all: Settings, own: Settings): void {
  const refusedUnder = (prefix: string, kind: RegExp): Record<string, never[]> => {
    const names = keys.filter((key) => key.startsWith(prefix)).map((key) => key.slice(prefix.length));
    return Object.fromEntries(names.filter((name) => kind.test(name)).map((name) => [name, []]));
  };
  all.allowOnly(refusedUnder("", /^prism\.hadamard\./));
  own.allowUnread(refusedUnder(own.nameOf(""), /^(rope|attention)\./));
}

export async function openGguf(
  given: readonly ModelFile[],
  folder: Folder,
  name: string,
  options: OpenOptions,
): Promise<StoredModel> {
  // A worker starts again to load a family, which is cheap only before megabytes of header have been read.
  const sniffed = await sniffArchitecture(given[0]);
  await FAMILIES.find(({ architectures }) => architectures.some((each) => each === sniffed))?.load();
  const shards = await openShards(given, folder, name);
  const files = shards.map((shard) => shard.file);
  const all = settingsUnder("", files[0], shards[0].metadata);
  const { default: family } = await all.pick("general.architecture", familiesBy("architectures")).load();
  all.allowOnly({ "general.type": ["model"] });

  const { metadata, tensors: shaped } = standardGguf(shards, family);
  const architecture = metadata.string("general.architecture") as string;
  await loadCodebooks(shaped.map(({ format }) => format));
  const tensors = byName(
    shaped.map(({ shape: _, ...tensor }) => tensor),
    files[0],
  );
  const divisors = new Map<string, Float32Array>();
  for (const name of family.rope ? Object.values(ROPE_TENSORS) : []) {
    const tensor = tensors.get(name);
    if (tensor) divisors.set(name, await readValues(tensor, 0, 1));
    tensors.delete(name);
  }
  const settings = settingsUnder(`${architecture}.`, files[0], metadata);
  const config = withHead(family, ggufHead(settings, tensors), options, (head) =>
    readGgufConfig(settings, family, { architecture, head }, divisors),
  );
  refuseUnknown(metadata.keys(), all, settings);
  const layersRun = config.layers.length + Number(family.mtp !== undefined && hasMtpHead(tensors, config));
  for (const tensor of tensors.values()) {
    const isDraft = layerOf(tensor) >= layersRun && layerOf(tensor) < settings.count("block_count");
    if (isDraft) tensors.delete(tensor.name);
  }
  return { container: "gguf", family, config, tensors, text: { kind: "gguf", metadata }, files, companions: [] };
}
