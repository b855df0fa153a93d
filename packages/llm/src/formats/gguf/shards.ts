import { LlmError, quote } from "../../base/errors.js";
import { shardName } from "../../hub/choose.js";
import { corrupt, type Folder, type ModelFile, requireFile } from "../../hub/files.js";
import { byName } from "../tensor.js";
import { type GgufHeader, readGgufHeader } from "./header.js";
import { withScales } from "./scaled.js";
import type { ShapedTensor } from "./writer.js";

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

/** The headers of a model's files, in order. The first has the metadata. */
export async function openShards(given: readonly ModelFile[], folder: Folder, name: string): Promise<GgufHeader[]> {
  return gatherShards(await Promise.all(given.map(readGgufHeader)), folder, name);
}

/** A model's tensors, less those that are `ignored`. */
export function tensorsIn(shards: readonly GgufHeader[], ignored: RegExp): ShapedTensor[] {
  const [{ file, metadata }] = shards;
  const stored = byName(
    shards.flatMap((shard) => shard.tensors(ignored)),
    file,
  );
  const shapes = new Map(shards.flatMap((shard) => [...shard.shapes]));
  const promised = metadata.number("split.tensors.count") ?? shapes.size;
  if (promised !== shapes.size)
    throw corrupt(file, `promises ${promised} tensors, but its shards hold ${shapes.size}.`);
  return withScales(file, stored).map((tensor) => ({ ...tensor, shape: shapes.get(tensor.name) }));
}
