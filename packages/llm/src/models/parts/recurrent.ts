// What the recurrent families have in common.
import { conv1dUpdate, type RecurrentHeads, type Value, windowState } from "@plumbline/ir";
import type { MetadataValues } from "../../formats/gguf/writer.js";
import type { Settings } from "../../formats/settings.js";
import { recomputed, type Tensor, type Tensors } from "../../formats/tensor.js";
import { MAX_HEAD_DIM, type ModelConfig } from "./config.js";
import type { Weights } from "./weights.js";

/** The GPU keeps a column of a head's state in registers. */
export const MAX_KEY_DIM = 512;

const CONVOLUTION = /\.(ssm_conv1d|shortconv\.conv)\.weight$/;

export interface RecurrentConfig extends ModelConfig {
  readonly recurrent: RecurrentHeads;
}

/** GGUF names the heads after Mamba's settings, whatever the recurrence. */
export function readGgufHeads(metadata: Settings): RecurrentHeads {
  const heads = metadata.count("ssm.time_step_rank");
  const valueDim = metadata.count("ssm.inner_size", undefined, heads * MAX_HEAD_DIM) / heads;
  if (!Number.isInteger(valueDim)) throw metadata.invalid("ssm.inner_size", `a multiple of its ${heads} heads`);
  const keyDim = metadata.count("ssm.state_size", undefined, MAX_KEY_DIM);
  return { heads, keyHeads: metadata.count("ssm.group_count"), keyDim, valueDim };
}

export function tapsOf(tensors: Tensors): number | undefined {
  return [...tensors.values()].find(({ name }) => CONVOLUTION.test(name))?.columns;
}

/** llama.cpp tells which layers of a hybrid model attend by their having key heads. */
export function kvHeadsByLayer({ layers }: ModelConfig, tensors: Tensors): Int32Array {
  return Int32Array.from(layers, ({ kvHeads }, layer) => (tensors.has(`blk.${layer}.attn_k.weight`) ? kvHeads : 0));
}

export function ggufHeadKeys(shape: RecurrentHeads, tensors: Tensors): MetadataValues {
  return {
    "ssm.conv_kernel": tapsOf(tensors),
    "ssm.state_size": shape.keyDim,
    "ssm.group_count": shape.keyHeads,
    "ssm.time_step_rank": shape.heads,
    "ssm.inner_size": shape.heads * shape.valueDim,
  };
}

/** Turns transformers' `A_log` into the rates that a GGUF stores, and leaves any other tensor alone. */
export function withRates(tensor: Tensor): Tensor {
  if (!tensor.name.endsWith(".ssm_a")) return tensor;
  return recomputed(tensor, (logs) => logs.map((log) => -Math.exp(log)));
}

/** Makes one row of each small table that an op takes as a vector. A convolution's goes tap by tap. */
export function asVector(tensor: Tensor): Tensor {
  const { name, rows, columns } = tensor;
  if (/\.ssm_(a|d|norm\.weight)$/.test(name)) return recomputed(tensor, (values) => values, 1);
  if (!CONVOLUTION.test(name)) return tensor;
  return recomputed(tensor, (taps) => taps.map((_, i) => taps[(i % rows) * columns + Math.floor(i / rows)]), 1);
}

/** A short convolution over `channels`, with the state that keeps its last inputs. */
export function convolution(
  input: Value,
  layer: Weights,
  module: string,
  channels: number,
  silu = true,
): (x: Value) => Value {
  const weights = { taps: layer.get(`${module}.weight`), bias: layer.bias(module), silu };
  const window = windowState(input.graph, channels, weights.taps.columns / channels).named("window");
  return (x) => conv1dUpdate(x, window, weights);
}
