import type { RecurrentHeads } from "@plumbline/ir";
import type { MetadataValues } from "../../formats/gguf/writer.js";
import { divisibleInto, recomputed, type Tensor, tensorBytes } from "../../formats/tensor.js";
import type { ModelConfig } from "../checkpoint.js";
import { routingOf } from "../experts.js";
import { asVector, ggufHeadKeys, MAX_KEY_DIM, readGgufHeads, recurrentOf, withRates } from "../recurrent.js";
import { MAX_HEAD_DIM, type Settings, unsupported } from "../settings.js";
import type { FamilyFormat, TransformersDialect } from "./family.js";
import { ATTENTION_MODULES } from "./llama.js";
import { MIXTURE_MODULES, qwen3, qwen3moe } from "./qwen.js";

/** The head of transformers' that a GGUF has in this place: there heads that share a key are neighbours. */
function sourceHead(head: number, { heads, keyHeads }: RecurrentHeads): number {
  return (head % keyHeads) * (heads / keyHeads) + Math.floor(head / keyHeads);
}

/** Reorders the last rows of a matrix, which are `size` for each head. */
function withRowsTiled(stored: Tensor, size: number, shape: RecurrentHeads): Tensor {
  const first = stored.rows - size * shape.heads;
  async function read(firstRow: number, rowCount: number): Promise<Uint8Array> {
    const bytes = new Uint8Array(tensorBytes({ ...stored, rows: rowCount }));
    for (let row = firstRow, end = firstRow + rowCount; row < end; ) {
      const inHead = (row - first) % size;
      const count = Math.min(end - row, row < first ? first - row : size - inHead);
      const from = row < first ? row : first + size * sourceHead(Math.floor((row - first) / size), shape) + inHead;
      bytes.set(await stored.read(from, count), tensorBytes({ ...stored, rows: row - firstRow }));
      row += count;
    }
    return bytes;
  }
  return { ...stored, read };
}

function withColumnsTiled(tensor: Tensor, shape: RecurrentHeads): Tensor {
  const stored = divisibleInto(tensor, tensor.columns / shape.heads);
  const headBytes = tensorBytes({ ...stored, rows: 1 }) / shape.heads;
  async function read(firstRow: number, rowCount: number): Promise<Uint8Array> {
    const source = await stored.read(firstRow, rowCount);
    const bytes = new Uint8Array(source.length);
    for (let run = 0; run < rowCount * shape.heads; run++) {
      const head = run % shape.heads;
      const from = (run - head + sourceHead(head, shape)) * headBytes;
      bytes.set(source.subarray(from, from + headBytes), run * headBytes);
    }
    return bytes;
  }
  return { ...stored, read };
}

/** Norms scale by 1 + w, but for the gated one. Value heads are tiled, so that head h takes key h mod the keys. */
function convert(stored: Tensor, config: ModelConfig): Tensor {
  const { name } = stored;
  const shape = recurrentOf(config);
  if (/(?<!ssm)_norm\.weight$/.test(name)) return recomputed(stored, (values) => values.map((w) => 1 + w));
  const tensor = withRates(stored);
  if (shape.heads === shape.keyHeads) return tensor;
  if (/\.(attn_qkv|attn_gate|ssm_conv1d)\.weight$/.test(name)) return withRowsTiled(tensor, shape.valueDim, shape);
  if (/\.ssm_(alpha|beta)\.weight$/.test(name)) return withRowsTiled(tensor, 1, shape);
  return /\.ssm_(a|dt\.bias|out\.weight)$/.test(name) ? withColumnsTiled(tensor, shape) : tensor;
}

function readHeads(config: Settings): Pick<ModelConfig, "recurrent"> {
  const recurrent = {
    heads: config.count("linear_num_value_heads"),
    keyHeads: config.count("linear_num_key_heads"),
    keyDim: config.count("linear_key_head_dim", undefined, MAX_KEY_DIM),
    valueDim: config.count("linear_value_head_dim", undefined, MAX_HEAD_DIM),
  };
  return { recurrent };
}

function ggufKeys(config: ModelConfig, tensors: ReadonlyMap<string, Tensor>): MetadataValues {
  const attends = Array.from({ length: config.layers }, (_, layer) => tensors.has(`blk.${layer}.attn_q.weight`));
  const interval = attends.indexOf(true) + 1 || config.layers + 1;
  if (attends.some((does, layer) => does !== ((layer + 1) % interval === 0))) {
    const problem = "The model's attention layers are unevenly spaced, which llama.cpp cannot be told.";
    throw unsupported(problem, "run it from its safetensors, quantized as it loads.");
  }
  const pairs = config.rope?.frequencies.length ?? 0;
  return {
    ...ggufHeadKeys(recurrentOf(config), tensors),
    full_attention_interval: interval,
    // Time, height and width take turns over the pairs.
    "rope.dimension_sections": Int32Array.of(...[2, 1, 0].map((extra) => Math.floor((pairs + extra) / 3)), 0),
  };
}

const dialect: TransformersDialect = {
  defaults: {
    hidden_size: 4096,
    num_hidden_layers: 32,
    num_attention_heads: 16,
    num_key_value_heads: 4,
    head_dim: 256,
    max_position_embeddings: 32768,
    rms_norm_eps: 1e-6,
    partial_rotary_factor: 0.25,
    linear_key_head_dim: 128,
    linear_value_head_dim: 128,
    linear_num_key_heads: 16,
    linear_num_value_heads: 32,
  },
  only: { hidden_act: ["silu", "swish"], attn_output_gate: [true] },
  layerTypes: ["linear_attention", "full_attention"],
  modules: {
    ...qwen3.modelTypes.qwen3.modules,
    "layers.#.post_attention_layernorm": "blk.#.post_attention_norm",
    "layers.#.linear_attn.in_proj_qkv": "blk.#.attn_qkv",
    "layers.#.linear_attn.in_proj_z": "blk.#.attn_gate",
    "layers.#.linear_attn.in_proj_b": "blk.#.ssm_beta",
    "layers.#.linear_attn.in_proj_a": "blk.#.ssm_alpha",
    "layers.#.linear_attn.conv1d": "blk.#.ssm_conv1d",
    "layers.#.linear_attn.norm": "blk.#.ssm_norm",
    "layers.#.linear_attn.out_proj": "blk.#.ssm_out",
  },
  parameters: { "layers.#.linear_attn.A_log": "blk.#.ssm_a", "layers.#.linear_attn.dt_bias": "blk.#.ssm_dt.bias" },
  ignored: /^(model\.)?(visual|mtp)\.|rotary_emb\.(original_)?inv_freq$/,
  biased: (config) => ["ssm_dt", ...(config.flag("attention_bias") ? ATTENTION_MODULES : [])],
  convert,
  extras: readHeads,
};

export const qwen35: FamilyFormat = {
  name: "qwen35",
  ggufPairing: "half",
  ggufEpsilon: "attention.layer_norm_rms_epsilon",
  ggufExtras: readGgufHeads,
  ggufKeys,
  hasRopeSections: true,
  unpack: (tensor) => [asVector(tensor)],
  modelTypes: { qwen3_5: dialect, qwen3_5_text: dialect },
};

const moeDialect: TransformersDialect = {
  ...dialect,
  defaults: {
    ...dialect.defaults,
    hidden_size: 2048,
    num_hidden_layers: 40,
    num_key_value_heads: 2,
    num_experts: 256,
    num_experts_per_tok: 8,
  },
  modules: {
    ...dialect.modules,
    ...MIXTURE_MODULES,
    "layers.#.mlp.shared_expert.gate_proj": "blk.#.ffn_gate_shexp",
    "layers.#.mlp.shared_expert.up_proj": "blk.#.ffn_up_shexp",
    "layers.#.mlp.shared_expert.down_proj": "blk.#.ffn_down_shexp",
    "layers.#.mlp.shared_expert_gate": "blk.#.ffn_gate_inp_shexp",
  },
  extras: (config) => ({
    ...readHeads(config),
    ...routingOf(config, "num_experts", "num_experts_per_tok", { scoring: "softmax", renormalize: true, scale: 1 }),
  }),
};

export const qwen35moe: FamilyFormat = {
  ...qwen35,
  name: "qwen35moe",
  ggufExtras: (metadata) => ({ ...readGgufHeads(metadata), ...qwen3moe.ggufExtras?.(metadata) }),
  modelTypes: { qwen3_5_moe: moeDialect, qwen3_5_moe_text: moeDialect },
};
