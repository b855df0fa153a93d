import { checkpointFormat } from "@plumbline/ir/internal";
import type { MetadataValues } from "../../formats/gguf/writer.js";
import { recomputed, type Tensor, tensorBytes } from "../../formats/tensor.js";
import { corrupt } from "../../hub/files.js";
import type { Mixture, ModelConfig } from "./config.js";

// A layer's experts are one tensor, expert after expert, as in GGUF. transformers stores them in other ways.

/** A run of a tensor's rows. */
interface Run {
  readonly tensor: Tensor;
  readonly first: number;
}

/** A tensor made of runs of `rows` rows each. */
function stacked(name: string, runs: readonly Run[], rows: number): Tensor {
  const weight = { ...runs[0].tensor, name, rows: runs.length * rows };
  async function read(firstRow: number, rowCount: number): Promise<Uint8Array> {
    const bytes = new Uint8Array(tensorBytes({ ...weight, rows: rowCount }));
    for (let done = 0; done < rowCount; ) {
      const { tensor, first } = runs[Math.floor((firstRow + done) / rows)];
      const row = (firstRow + done) % rows;
      const count = Math.min(rows - row, rowCount - done);
      bytes.set(await tensor.read(first + row, count), tensorBytes({ ...weight, rows: done }));
      done += count;
    }
    return bytes;
  }
  return { ...weight, read };
}

/** Tensors of one shape, one after another. */
export function stackedWhole(name: string, tensors: readonly Tensor[]): Tensor {
  return stacked(
    name,
    tensors.map((tensor) => ({ tensor, first: 0 })),
    tensors[0].rows,
  );
}

/** All in which a layer's experts must be alike. */
function outline(tensor: Tensor): string {
  const { rows, columns, activations } = tensor;
  const inputs = activations ? ` with ${activations.scales ? "calibrated " : ""}${activations.format} inputs` : "";
  return `${rows}×${columns} ${checkpointFormat(tensor)} matrix${inputs}`;
}

const ONE_EXPERT = /^(.+_exps)\.(\d+)\.weight$/;

/** Joins tensors named `….ffn_up_exps.7.weight`, one for each expert. */
function joined(tensors: readonly Tensor[], experts: number): Tensor[] {
  const owners = new Map<string, Tensor[]>();
  for (const tensor of tensors) {
    const [, module, expert] = tensor.name.match(ONE_EXPERT) ?? [];
    if (!module) continue;
    if (Number(expert) >= experts) throw corrupt({ label: tensor.name }, `is past the config's ${experts} experts.`);
    if (!owners.has(module)) owners.set(module, []);
    (owners.get(module) as Tensor[])[Number(expert)] = tensor;
  }
  const stacks = [...owners].map(([module, each]) => {
    const last = each[each.length - 1];
    for (let expert = 0; expert < experts; expert++) {
      if (each[expert] && outline(each[expert]) === outline(last)) continue;
      throw corrupt({ label: module }, `lacks a ${outline(last)} for expert ${expert} of ${experts}.`);
    }
    const whole = stackedWhole(`${module}.weight`, each);
    if (!last.activations?.scales) return whole;
    const own = each.map(({ activations }) => activations?.scales as Tensor);
    const scales = recomputed(stackedWhole(`${module}.input_scale`, own), (values) => values, 1);
    return { ...whole, activations: { ...last.activations, scales } };
  });
  return [...tensors.filter(({ name }) => !ONE_EXPERT.test(name)), ...stacks];
}

/** Parts `ffn_gate_up_exps`, which has each expert's gate rows and then its up rows. */
export function partedExperts(tensor: Tensor, { routing }: ModelConfig): Tensor[] {
  if (!routing || !tensor.name.includes(".ffn_gate_up_exps.")) return [tensor];
  const { experts } = routing;
  const rows = tensor.rows / (2 * experts);
  if (!Number.isInteger(rows))
    throw corrupt({ label: tensor.name }, `has ${tensor.rows} rows, which ${experts} experts cannot share.`);
  return ["gate", "up"].map((half, index) => {
    const runs = Array.from({ length: experts }, (_, expert) => ({ tensor, first: (2 * expert + index) * rows }));
    return stacked(tensor.name.replace("gate_up", half), runs, rows);
  });
}

export function withStackedExperts(tensors: readonly Tensor[], config: ModelConfig): readonly Tensor[] {
  if (!config.routing) return tensors;
  return joined(tensors, config.routing.experts).flatMap((tensor) => partedExperts(tensor, config));
}

/** What a GGUF says about a mixture whose experts are stacked. */
export function expertKeys(routing: Mixture, tensors: readonly Tensor[]): MetadataValues {
  const hiddenOf = (module: string): number | undefined =>
    tensors.find(({ name }) => name.endsWith(`.${module}.weight`))?.columns;
  return {
    expert_count: routing.experts,
    expert_used_count: routing.used,
    expert_feed_forward_length: hiddenOf("ffn_down_exps"),
    expert_shared_feed_forward_length: hiddenOf("ffn_down_shexp"),
    expert_weights_norm: routing.renormalize,
    expert_weights_scale: { f32: routing.scale },
  };
}

/** A GGUF gives stacked experts an axis of their own. */
export function expertsShape({ name, rows, columns }: Tensor, { routing }: ModelConfig): number[] | undefined {
  return routing && name.endsWith("_exps.weight") ? [routing.experts, rows / routing.experts, columns] : undefined;
}
