import type { StoredModel } from "../checkpoint/checkpoint.js";
import { standardGguf } from "../checkpoint/gguf.js";
import { readGgufHeader } from "../formats/gguf/header.js";
import type { MetadataValues, ShapedTensor } from "../formats/gguf/writer.js";
import type { Tensor } from "../formats/tensor.js";
import { readText } from "../text/read.js";
import { arranged, asGguf } from "./to-gguf.js";
import { textMetadata } from "./vocabulary.js";

/** A model as a GGUF holds it, with each tensor still in its stored format. */
export interface Contents {
  readonly metadata: MetadataValues;
  readonly tensors: readonly ShapedTensor[];
  /** Puts the rows of one of the checkpoint's own tensors, in any format, in the order that the GGUF has. */
  arrange(stored: Tensor): Tensor;
}

/** What was true only of the files that are read. */
const STALE_KEYS = /^(split\.|quantize\.|general\.(alignment$|tensor_extra\.)|\w+\.(vision|audio|mm)\.)/;

export function contentsOf(stored: StoredModel, warn: (message: string) => void): Promise<Contents> {
  return stored.container === "gguf" ? copied(stored) : converted(stored, warn);
}

/** Goes back to the headers, so that what the reader has no use for is kept too. */
async function copied({ files, family }: StoredModel): Promise<Contents> {
  const { metadata, tensors } = standardGguf(await Promise.all(files.map(readGgufHeader)), family);
  const keys = metadata.keys().filter((key) => !STALE_KEYS.test(key));
  return {
    metadata: Object.fromEntries(keys.map((key) => [key, metadata.copy(key)])),
    tensors,
    arrange: (tensor) => tensor,
  };
}

async function converted(stored: StoredModel, warn: (message: string) => void): Promise<Contents> {
  const { metadata, tensors } = asGguf(stored);
  const { rows: vocabulary } = stored.tensors.get("token_embd.weight") as Tensor;
  return {
    metadata: {
      ...metadata,
      ...textMetadata(await readText(stored.text, true), vocabulary, warn, stored.family.gguf.tokenizer),
    },
    tensors,
    arrange: (tensor) => arranged(tensor, stored),
  };
}
