import { openShards, tensorsIn } from "../formats/gguf/shards.js";
import { Settings } from "../formats/settings.js";
import { readValues } from "../formats/tensor.js";
import type { Folder, ModelFile } from "../hub/files.js";
import { layerOf } from "../models/parts/config.js";
import { ROPE_TENSORS, readGgufConfig } from "../models/parts/from-gguf.js";
import { familiesBy } from "../models/registry.js";
import type { OpenOptions, StoredModel } from "./checkpoint.js";
import { chooseHead, ggufHead } from "./head.js";

export async function openGguf(
  given: readonly ModelFile[],
  folder: Folder,
  name: string,
  options: OpenOptions,
): Promise<StoredModel> {
  const shards = await openShards(given, folder, name);
  const [{ file, metadata }] = shards;
  const under = (prefix: string): Settings => new Settings(file.label, (key) => metadata.get(prefix + key), prefix);
  const general = under("general.");
  const { default: family } = await general.pick("architecture", familiesBy("architectures")).load();
  general.allowOnly({ type: ["model"] });
  const architecture = general.get("architecture") as string;
  const settings = under(`${architecture}.`);

  const tensors = tensorsIn(shards);
  const divisors = new Map<string, Float32Array>();
  for (const name of family.rope ? Object.values(ROPE_TENSORS) : []) {
    const tensor = tensors.get(name);
    if (tensor) divisors.set(name, await readValues(tensor, 0, 1));
    tensors.delete(name);
  }
  const head = chooseHead(family, ggufHead(settings), options);
  const config = readGgufConfig(settings, family, { architecture, head }, divisors);
  for (const tensor of tensors.values()) {
    const isDraft = layerOf(tensor) >= config.layers.length && layerOf(tensor) < settings.count("block_count");
    if (isDraft) tensors.delete(tensor.name);
  }
  const files = shards.map((shard) => shard.file);
  return { container: "gguf", family, config, tensors, text: { kind: "gguf", metadata }, files, companions: [] };
}
