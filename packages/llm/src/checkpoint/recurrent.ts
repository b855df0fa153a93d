// What the recurrent families' checkpoints have in common.
import type { RecurrentHeads } from "@plumbline/ir";
import type { MetadataValues } from "../formats/gguf/writer.js";
import { outputsOf, recomputed, type Tensor } from "../formats/tensor.js";
import { corrupt } from "../hub/files.js";
import type { ModelConfig } from "./checkpoint.js";
import { MAX_HEAD_DIM, type Settings } from "./settings.js";

/** The GPU keeps a column of a head's state in registers. */
export const MAX_KEY_DIM = 512;

/** Stands for no limit, since a graph and a GPU kernel hold only finite numbers. */
export const LONGEST_STEP = 1e38;

const CONVOLUTION = /\.(ssm_conv1d|shortconv\.conv)\.weight$/;

/** The config of a family that always has them. */
export function recurrentOf({ recurrent }: ModelConfig): NonNullable<ModelConfig["recurrent"]> {
  return recurrent as NonNullable<ModelConfig["recurrent"]>;
}

/** GGUF names the heads after Mamba's settings, whatever the recurrence. */
export function readGgufHeads(metadata: Settings): Pick<ModelConfig, "recurrent"> {
  const heads = metadata.count("ssm.time_step_rank");
  const valueDim = metadata.count("ssm.inner_size", undefined, heads * MAX_HEAD_DIM) / heads;
  if (!Number.isInteger(valueDim)) throw metadata.invalid("ssm.inner_size", `a multiple of its ${heads} heads`);
  const keyDim = metadata.count("ssm.state_size", undefined, MAX_KEY_DIM);
  return { recurrent: { heads, keyHeads: metadata.count("ssm.group_count"), keyDim, valueDim } };
}

export function tapsOf(tensors: ReadonlyMap<string, Tensor>): number | undefined {
  return [...tensors.values()].find(({ name }) => CONVOLUTION.test(name))?.columns;
}

/** llama.cpp tells which layers of a hybrid model attend by their having key heads. */
export function kvHeadsByLayer({ layers, kvHeads }: ModelConfig, tensors: ReadonlyMap<string, Tensor>): Int32Array {
  return Int32Array.from({ length: layers }, (_, layer) => (tensors.has(`blk.${layer}.attn_k.weight`) ? kvHeads : 0));
}

export function ggufHeadKeys(shape: RecurrentHeads, tensors: ReadonlyMap<string, Tensor>): MetadataValues {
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

/** Parts a projection, or its bias, by its outputs: `ssm_in.weight` gives `ssm_in_z.weight` and so on. */
export function inParts(tensor: Tensor, sizes: Readonly<Record<string, number>>): Tensor[] {
  const outputs = tensor.rows > 1 ? tensor.rows : tensor.columns;
  const needed = Object.values(sizes).reduce((sum, size) => sum + size);
  if (outputs !== needed) throw corrupt({ label: tensor.name }, `has ${outputs} outputs; the config needs ${needed}.`);
  let end = 0;
  return Object.entries(sizes).map(([part, size]) => {
    end += size;
    return outputsOf(tensor, tensor.name.replace(/(?=\.\w+$)/, `_${part}`), end - size, size);
  });
}
