// Qwen4's n-gram embeddings: a table of tens of gigabytes, which the engine reads by row, and the layer that takes them.
import { add, embedNgrams, groupedRmsNorm, linear, type NgramTable, streamGate, type Value } from "@plumbline/ir";
import { quote } from "../../base/errors.js";
import type { MetadataValues } from "../../formats/gguf/writer.js";
import { expectLength, readSafetensors, valueCount } from "../../formats/safetensors/header.js";
import type { Settings } from "../../formats/settings.js";
import { recomputed, type Tensor, tensorBytes } from "../../formats/tensor.js";
import { corrupt, type ModelFile } from "../../hub/files.js";
import { convolution } from "./recurrent.js";
import type { Weights } from "./weights.js";

/** How one layer finds its rows. */
export interface Ngrams extends Omit<NgramTable, "table"> {
  readonly layer: number;
}

/** A GGUF's name for its only table. */
export const GGUF_TABLE = "per_layer_token_embd.weight";

export const NGRAM_MODULES = {
  "layers.#.ple.key_proj": "blk.#.ple_key",
  "layers.#.ple.value_proj": "blk.#.ple_value",
  "layers.#.ple.norm_key": "blk.#.ple_norm_key",
  "layers.#.ple.norm_query": "blk.#.ple_norm_query",
  "layers.#.ple.norm_conv": "blk.#.ple_norm_conv",
  "layers.#.ple.conv1d": "blk.#.ple_conv1d",
  "layers.#.ple.ple_embedding.ngram_embedding": "blk.#.ple_ngrams",
  "layers.#.ple.ple_embedding.ngram_embedding.shard_#": "blk.#.ple_ngrams.#",
};

/** The 64-bit tensors that hold a layer's hash. */
export const HASH_TENSORS = /\.ple_embedding\.(layer_multipliers|ngram_heads_offsets|ngram_heads_vocab_sizes)$/;

/** More than any of them has. */
const MOST_INTEGERS = 1024;

type Integers = readonly (string | number)[];

/** The heads are shared evenly among the n-grams of 2 tokens and up, the shortest first. */
function ngramsOf(owner: { label: string }, layer: number, endToken: number, lists: readonly Integers[]): Ngrams {
  const [multipliers, offsets, sizes] = lists;
  const each = offsets.length / (multipliers.length - 1);
  if (!Number.isInteger(each) || each < 1 || sizes.length !== offsets.length) {
    const counts = `${multipliers.length} multipliers, ${offsets.length} offsets and ${sizes.length} sizes`;
    throw corrupt(owner, `gives the n-grams of layer ${layer} ${counts}, which do not fit together.`);
  }
  const heads = offsets.map((first, head) => ({
    length: 2 + Math.floor(head / each),
    first: Number(first),
    rows: Number(sizes[head]),
  }));
  return { layer, multipliers: multipliers.map(String), heads, endToken };
}

function tokenOf(settings: Settings, key: string): number {
  const [token] = [settings.get(key)].flat();
  if (typeof token === "number" && Number.isInteger(token) && token >= 0) return token;
  throw settings.invalid(key, "a token");
}

function listOf(settings: Settings, key: string): Integers {
  const list = settings.get(key) ?? [];
  if (Array.isArray(list) && list.length <= MOST_INTEGERS) return list;
  throw settings.invalid(key, `a list of up to ${MOST_INTEGERS} whole numbers`);
}

export function ggufNgrams(metadata: Settings): Ngrams[] {
  const layers = listOf(metadata, "ple.layers");
  if (layers.length > 1) throw metadata.unsupported("ple.layers");
  const lists = ["layer_multipliers", "head_offsets", "head_vocab_sizes"].map((key) => listOf(metadata, `ple.${key}`));
  return layers.map((layer) => ngramsOf(metadata, Number(layer), tokenOf(metadata, "ple.eos_token_id"), lists));
}

/** Reads each layer's hash from a checkpoint that transformers saved. */
export async function storedNgrams(config: Settings, files: readonly ModelFile[]): Promise<Ngrams[]> {
  const layers = [...new Set(listOf(config, "ple_layer_ids"))].map((id) => Number(id) - 1);
  if (layers.length === 0) return [];
  const entries = (await Promise.all(files.map((file) => readSafetensors(file)))).flat();
  const integersOf = async (name: string): Promise<Integers> => {
    const entry = entries.find((each) => `.${each.name}`.endsWith(`.${name}`));
    if (entry?.dtype !== "I64" || valueCount(entry.shape) > MOST_INTEGERS) {
      throw corrupt(files[0], `lacks ${quote(name)}, a list of up to ${MOST_INTEGERS} values of type I64.`);
    }
    expectLength(entry, 8 * valueCount(entry.shape));
    const bytes = Uint8Array.from(await entry.file.read(entry.offset, entry.length));
    return Array.from(new BigInt64Array(bytes.buffer), String);
  };
  const names = ["layer_multipliers", "ngram_heads_offsets", "ngram_heads_vocab_sizes"];
  return Promise.all(
    layers.map(async (layer) => {
      const lists = await Promise.all(names.map((name) => integersOf(`layers.${layer}.ple.ple_embedding.${name}`)));
      return ngramsOf(files[0], layer, tokenOf(config, "eos_token_id"), lists);
    }),
  );
}

export function ngramKeys(
  { layer, multipliers, heads, endToken }: Ngrams,
  table: Tensor,
  taps: number,
): MetadataValues {
  return {
    "ple.layers": Int32Array.of(layer),
    "ple.ngram_size": multipliers.length,
    "ple.heads_per_ngram": heads.length / (multipliers.length - 1),
    "ple.conv_kernel": taps,
    "ple.eos_token_id": endToken,
    embedding_length_per_layer_input: table.columns,
    "ple.layer_multipliers": BigUint64Array.from(multipliers, BigInt),
    "ple.head_offsets": BigUint64Array.from(heads, ({ first }) => BigInt(first)),
    "ple.head_vocab_sizes": BigUint64Array.from(heads, ({ rows }) => BigInt(rows)),
  };
}

function joined(name: string, shards: readonly (Tensor | undefined)[]): Tensor {
  const last = shards.at(-1) as Tensor;
  let rows = 0;
  const parts = Array.from(shards, (shard, index) => {
    if (shard?.format !== last.format || shard.columns !== last.columns) {
      throw corrupt({ label: name }, `lacks shard ${index}, with ${last.format} rows of ${last.columns} values.`);
    }
    rows += shard.rows;
    return { shard, start: rows - shard.rows };
  });
  async function read(firstRow: number, rowCount: number): Promise<Uint8Array> {
    const bytes = new Uint8Array(tensorBytes({ ...last, rows: rowCount }));
    for (const { shard, start } of parts) {
      const [from, to] = [Math.max(firstRow, start), Math.min(firstRow + rowCount, start + shard.rows)];
      if (from < to)
        bytes.set(await shard.read(from - start, to - from), tensorBytes({ ...last, rows: from - firstRow }));
    }
    return bytes;
  }
  return { ...last, name, rows, read };
}

/** Makes one table of each layer's shards. An only table gets a GGUF's name for it. */
export function withJoinedTables(tensors: readonly Tensor[]): Tensor[] {
  const tables = new Map<string, Tensor[]>();
  const others = tensors.filter((tensor) => {
    const [, module, shard = "0"] = /^(.+\.ple_ngrams)(?:\.(\d+))?\.weight$/.exec(tensor.name) ?? [];
    if (!module) return true;
    const shards = tables.get(module) ?? [];
    if (shards[Number(shard)] || Number(shard) >= tensors.length)
      throw corrupt({ label: tensor.name }, "is a stray shard.");
    shards[Number(shard)] = tensor;
    tables.set(module, shards);
    return false;
  });
  const nameOf = (module: string): string => (tables.size === 1 ? GGUF_TABLE : `${module}.weight`);
  return [...others, ...Array.from(tables, ([module, shards]) => joined(nameOf(module), shards))];
}

/** The convolution skips from one n-gram to the next. As a vector, tap by tap, it has zeros between. */
export function dilatedTaps(tensor: Tensor, { multipliers: { length: gap } }: Ngrams): Tensor {
  const { rows: channels, columns: taps } = tensor;
  const columns = ((taps - 1) * gap + 1) * channels;
  const spread = (stored: Float32Array): Float32Array =>
    new Float32Array(columns).map((_, i) => {
      const tap = Math.floor(i / channels) / gap;
      return Number.isInteger(tap) ? stored[(i % channels) * taps + tap] : 0;
    });
  return recomputed(tensor, spread, 1, columns);
}

/** Adds each token's n-gram rows to the streams, as far as they agree with each. */
export function withNgrams(streams: Value, layer: Weights, ngrams: Ngrams, hidden: number): Value {
  return streams.graph.scope("ple", () => {
    const rows = embedNgrams(streams.graph, { ...ngrams, table: layer.get("ple_ngrams.weight") }).named("rows");
    const normed = (x: Value, part: string): Value => groupedRmsNorm(x, layer.norm(`ple_norm_${part}`), hidden);
    const keys = normed(linear(rows, layer.projection("ple_key"), "k"), "key");
    const gated = streamGate(keys, normed(streams, "query"), linear(rows, layer.projection("ple_value", hidden), "v"));
    return add(streams, add(gated, convolution(gated, layer, "ple_conv1d", gated.width)(normed(gated, "conv"))));
  });
}
