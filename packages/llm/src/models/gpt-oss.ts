// gpt-oss.
import { encodeValues } from "@plumbline/codecs";
import { add, blend, clampedSwiglu, linear, rmsNorm, type Value } from "@plumbline/ir";
import type { ActivationConstants } from "@plumbline/ir/internal";
import type { Metadata } from "../formats/gguf/metadata.js";
import type { MetadataValues } from "../formats/gguf/writer.js";
import { inexpressible, type Settings, unsupported } from "../formats/settings.js";
import {
  outputsOf,
  readValues,
  recomputed,
  type Tensor,
  type Tensors,
  tensorBytes,
  transposed,
} from "../formats/tensor.js";
import { corrupt } from "../hub/files.js";
import { attendHeads, projectHeads } from "./parts/blocks.js";
import { type LayerSpec, type Mixture, type ModelConfig, withLayers } from "./parts/config.js";
import {
  attentionBiases,
  DECODER,
  decoder,
  ggufSlidingLayers,
  LANGUAGE_HEADS,
  slidingLayers,
} from "./parts/decoder.js";
import { stackedWhole } from "./parts/experts.js";
import type { Family, TransformersDialect } from "./parts/family.js";
import { unfused } from "./parts/fused.js";
import { gatedExperts, ggufSoftmaxRouting, route, routingOf } from "./parts/mixture.js";
import type { Weights } from "./parts/weights.js";
import { HARMONY_TEMPLATE } from "./templates/harmony.js";

interface GptOssConfig extends ModelConfig {
  readonly routing: Mixture;
  readonly swiglu: ActivationConstants;
}

/** Every second layer attends to the whole context, and the others to a window. */
const PERIOD = 2;
/** A GGUF has no keys for these. */
const SWIGLU = { limit: 7, alpha: 1.702 };
const YARN = { rope_type: "yarn", factor: 32, truncate: false, original_max_position_embeddings: 4096 };
/** Gate and up outputs take turns in this module. */
const INTERLEAVED = "ffn_interleaved_exps";

function everyOtherRow(whole: Tensor, first: number): Tensor {
  const rowBytes = tensorBytes({ ...whole, rows: 1 });
  async function read(firstRow: number, rowCount: number): Promise<Uint8Array> {
    const both = await whole.read(2 * firstRow, 2 * rowCount);
    const bytes = new Uint8Array(rowCount * rowBytes);
    for (let at = 0; at < bytes.length; at += rowBytes) {
      bytes.set(both.subarray(2 * at + first * rowBytes, 2 * at + (first + 1) * rowBytes), at);
    }
    return bytes;
  }
  return { ...whole, rows: whole.rows / 2, read };
}

function everyOtherValue(whole: Tensor, first: number): Tensor {
  async function read(firstRow: number, rowCount: number): Promise<Uint8Array> {
    const both = await readValues(whole, firstRow, rowCount);
    return encodeValues(
      "f32",
      both.filter((_, index) => index % 2 === first),
    );
  }
  return { ...whole, format: "f32", columns: whole.columns / 2, read };
}

function deinterleaved(tensor: Tensor): Tensor[] {
  if (!tensor.name.includes(INTERLEAVED)) return [tensor];
  const isBias = tensor.name.endsWith(".bias");
  if ((isBias ? tensor.columns : tensor.rows) % 2 !== 0)
    throw corrupt({ label: tensor.name }, "has an odd number of outputs.");
  return ["ffn_gate_exps", "ffn_up_exps"].map((module, first) => ({
    ...(isBias ? everyOtherValue : everyOtherRow)(tensor, first),
    name: tensor.name.replace(INTERLEAVED, module),
  }));
}

/** Only in MXFP4 does an expert have a row for each output. As floats it has a column. */
function byOutputs(tensor: Tensor, { experts }: Mixture): Tensor {
  const { name, format, origin } = tensor;
  if (!name.endsWith("_exps.weight") || format === "mxfp4") return tensor;
  if (origin)
    throw unsupported(
      `${name} is in ${origin}; gpt-oss's experts are supported in MXFP4 and as floats.`,
      "use the published checkpoint, or a GGUF.",
    );
  const rows = tensor.rows / experts;
  if (!Number.isInteger(rows))
    throw corrupt({ label: name }, `has ${tensor.rows} rows, which ${experts} experts cannot share.`);
  return stackedWhole(
    name,
    Array.from({ length: experts }, (_, expert) => transposed(outputsOf(tensor, name, expert * rows, rows))),
  );
}

function read(config: Settings, usual: ModelConfig): GptOssConfig {
  const slides = slidingLayers(config, usual, (layer) => (layer + 1) % PERIOD !== 0);
  return {
    ...withLayers(usual, (layer) => (slides[layer] ? { window: config.count("sliding_window") } : {})),
    routing: routingOf(config, config.has("num_experts") ? "num_experts" : "num_local_experts", "num_experts_per_tok"),
    swiglu: {
      limit: config.positive("swiglu_limit", SWIGLU.limit),
      alpha: config.positive("swiglu_alpha", SWIGLU.alpha),
    },
  };
}

const dialect: TransformersDialect<GptOssConfig> = {
  defaults: {
    hidden_size: 2880,
    num_hidden_layers: 36,
    num_attention_heads: 64,
    num_key_value_heads: 8,
    head_dim: 64,
    num_local_experts: 128,
    num_experts_per_tok: 4,
    max_position_embeddings: 131072,
    rms_norm_eps: 1e-5,
    rope_theta: 150_000,
    sliding_window: 128,
    attention_bias: true,
  },
  restate: (config) => ({ rope_parameters: config.get("rope_parameters") ?? YARN }),
  read,
  only: DECODER.only,
  modules: {
    ...DECODER.modules,
    "layers.#.self_attn.sinks": "blk.#.attn_sinks",
    "layers.#.post_attention_layernorm": "blk.#.post_attention_norm",
    "layers.#.mlp.router": "blk.#.ffn_gate_inp",
    "layers.#.mlp.experts.gate_up_proj": `blk.#.${INTERLEAVED}`,
    "layers.#.mlp.experts.down_proj": "blk.#.ffn_down_exps",
  },
  parameters: {
    "layers.#.mlp.experts.gate_up_proj_bias": `blk.#.${INTERLEAVED}.bias`,
    "layers.#.mlp.experts.down_proj_bias": "blk.#.ffn_down_exps.bias",
  },
  convert: (tensor, { routing }) => deinterleaved(byOutputs(tensor, routing)),
  ignored: DECODER.ignored,
  biased: (config) => [...attentionBiases(config), "ffn_gate_inp", "ffn_gate_exps", "ffn_up_exps", "ffn_down_exps"],
};

/** Ollama has its own name for the architecture, and no pre-tokenizer, type of rope scaling or template. */
function correctOllama(metadata: Metadata): Metadata {
  if (metadata.string("general.architecture") !== "gptoss") return metadata;
  return metadata.asArchitecture("gpt-oss").with({
    "gpt-oss.rope.scaling.type": metadata.string("gptoss.rope.scaling.type") ?? "yarn",
    "gpt-oss.expert_feed_forward_length": metadata.number("gptoss.feed_forward_length"),
    "tokenizer.ggml.pre": "gpt-4o",
    "tokenizer.chat_template": metadata.string("tokenizer.chat_template") ?? HARMONY_TEMPLATE,
  });
}

function renameOllama(name: string): string {
  return name
    .replace(".attn_out.", ".attn_output.")
    .replace(".ffn_norm.", ".post_attention_norm.")
    .replace("ffn_gate_up_exps", INTERLEAVED)
    .replace(/\.attn_sinks$/, "$&.weight");
}

function readGguf(metadata: Settings, usual: ModelConfig): GptOssConfig {
  const slides = ggufSlidingLayers(metadata, usual, PERIOD);
  const base = metadata.optionalPositive("rope.freq_base_swa");
  const config = withLayers(usual, (layer, { rope }) =>
    slides[layer] ? { rope: rope && { ...rope, base: base ?? rope.base } } : { window: undefined },
  );
  return { ...config, routing: ggufSoftmaxRouting(metadata), swiglu: SWIGLU };
}

function writeGguf({ swiglu }: GptOssConfig, tensors: Tensors): MetadataValues {
  if (swiglu.limit !== SWIGLU.limit || swiglu.alpha !== SWIGLU.alpha) {
    throw inexpressible("This model has its own swiglu_limit or swiglu_alpha");
  }
  if (!tensors.has("output.weight") || !tensors.has("blk.0.attn_output.bias")) {
    throw inexpressible("This model has a tied head, or attention without biases");
  }
  return { feed_forward_length: tensors.get("blk.0.ffn_down_exps.weight")?.columns };
}

/** Files have a row of biases for each expert, and a graph has them all in one. */
function unpack(stored: Tensor, config: GptOssConfig): Tensor[] {
  return deinterleaved(stored).flatMap((tensor) =>
    tensor.name.endsWith("_exps.bias") ? recomputed(tensor, (values) => values, 1) : unfused(tensor, config),
  );
}

function block(x: Value, layer: Weights, spec: LayerSpec, { routing, swiglu }: GptOssConfig): Value {
  const heads = projectHeads(rmsNorm(x, layer.norm("attn_norm")), layer, spec);
  const mixed = attendHeads(heads, spec, layer.get("attn_sinks.weight"));
  const attended = add(x, linear(mixed, layer.projection("attn_output"), "o"));
  const normed = rmsNorm(attended, layer.norm("post_attention_norm"));
  const routes = route(normed, layer, routing);
  const results = gatedExperts(normed, routes, layer, (gate, up) => clampedSwiglu(gate, up, swiglu));
  return add(attended, blend(results, routes));
}

export default {
  title: "gpt-oss",
  rope: { pairing: "half" },
  transformers: { gpt_oss: dialect },
  gguf: {
    correct: correctOllama,
    // Files from before this key are of the published models, which do not truncate.
    restate: () => ({ "rope.scaling.yarn_truncate": false }),
    rename: renameOllama,
    read: readGguf,
    write: writeGguf,
    holds: ["window", "linear", "yarn", "yarn_truncate"],
  },
  unpack,
  body: decoder(block),
  heads: LANGUAGE_HEADS,
} satisfies Family<GptOssConfig>;
