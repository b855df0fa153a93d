import { LlmError, quote } from "../../base/errors.js";
import { shardName } from "../../hub/choose.js";
import { corrupt, type Folder, type ModelFile, requireFile } from "../../hub/files.js";
import { byName, readValues, type StoredModel } from "../tensor.js";
import { familyOf, ROPE_TENSORS, readGgufConfig } from "./config.js";
import { type GgufHeader, readGgufHeader } from "./header.js";

function placeOf({ metadata }: GgufHeader): { number: number; count: number } {
  return { number: (metadata.number("split.no") ?? 0) + 1, count: metadata.number("split.count") || 1 };
}

/** Puts the given shards in order, and finds the rest beside the one called `name`. */
async function gatherShards(given: readonly GgufHeader[], folder: Folder, name: string): Promise<GgufHeader[]> {
  const { count } = placeOf(given[0]);
  const shards: GgufHeader[] = [];
  for (let number = 1; number <= count; number++) {
    const what = `shard ${number} of ${count}`;
    let shard = given.find((each) => placeOf(each).number === number);
    if (!shard && shardName(name, 1) === shardName(name, 2)) {
      const problem = `The model is split, and ${what} is missing from ${quote(folder.label)}.`;
      throw new LlmError("missing-file", problem, "give every shard, or name them like model-00001-of-00003.gguf.");
    }
    shard ??= await readGgufHeader(await requireFile(folder, shardName(name, number), what));
    const found = placeOf(shard);
    if (found.number !== number || found.count !== count) {
      throw corrupt(shard.file, `says that it is shard ${found.number} of ${found.count}; expected ${what}.`);
    }
    shards.push(shard);
  }
  const stranger = given.find((each) => !shards.includes(each));
  if (stranger) {
    const problem = `${quote(stranger.file.label)} is not one of the ${count} files of ${quote(given[0].file.label)}.`;
    throw new LlmError("bad-option", problem, "give the files of one model, once each.");
  }
  return shards;
}

export async function openGguf(given: readonly ModelFile[], folder: Folder, name: string): Promise<StoredModel> {
  const shards = await gatherShards(await Promise.all(given.map(readGgufHeader)), folder, name);
  const [first] = shards;
  const family = familyOf(first);
  const tensors = byName(
    shards.flatMap((shard) => shard.tensors()),
    first.file,
  );
  const promised = first.metadata.number("split.tensors.count") ?? tensors.size;
  if (promised !== tensors.size) {
    throw corrupt(first.file, `promises ${promised} tensors, but its shards hold ${tensors.size}.`);
  }

  const ropeTensors = new Map<string, Float32Array>();
  for (const name of family.ggufPairing ? Object.values(ROPE_TENSORS) : []) {
    const divisors = tensors.get(name);
    if (divisors) ropeTensors.set(name, await readValues(divisors, 0, 1));
    tensors.delete(name);
  }
  const config = readGgufConfig(first, family, ropeTensors);
  const blocks = first.metadata.number(`${family.name}.block_count`) as number;
  for (let draft = config.layers; draft < blocks; draft++) {
    for (const name of tensors.keys()) if (name.startsWith(`blk.${draft}.`)) tensors.delete(name);
  }
  return {
    container: "gguf",
    config,
    tensors,
    text: { kind: "gguf", metadata: first.metadata },
    files: shards.map((shard) => shard.file),
    companions: [],
  };
}
