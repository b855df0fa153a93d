// What the recurrent families' checkpoints have in common.
import type { RecurrentHeads } from "@plumbline/ir";
import type { ModelConfig } from "./checkpoint.js";
import type { MetadataValues } from "./gguf/writer.js";
import { MAX_HEAD_DIM, type Settings } from "./settings.js";
import { recomputed, type Tensor } from "./tensor.js";

/** The GPU keeps a column of a head's state in registers. */
export const MAX_KEY_DIM = 512;

/** Stands for no limit, since a graph and a GPU kernel hold only finite numbers. */
export const LONGEST_STEP = 1e38;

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

export function ggufHeadKeys(shape: RecurrentHeads, tensors: ReadonlyMap<string, Tensor>): MetadataValues {
  return {
    "ssm.conv_kernel": [...tensors.values()].find(({ name }) => name.endsWith(".ssm_conv1d.weight"))?.columns,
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
  if (!name.endsWith(".ssm_conv1d.weight")) return tensor;
  return recomputed(tensor, (taps) => taps.map((_, i) => taps[(i % rows) * columns + Math.floor(i / rows)]), 1);
}
