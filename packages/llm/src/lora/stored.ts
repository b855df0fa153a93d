import { quote } from "../base/errors.js";
import { unsupported } from "../formats/settings.js";
import type { Container } from "../formats/source.js";
import type { Tensor } from "../formats/tensor.js";
import { corrupt, type ModelFile } from "../hub/files.js";

const MAX_RANK = 1024;

/** What an adapter adds to one matrix: scale · left · right. For a matmul, `left` is LoRA's B and `right` its A. */
export interface Update {
  /** The matrix's canonical name. */
  readonly name: string;
  readonly left: Tensor;
  readonly right: Tensor;
  readonly scale: number;
  /** The matrix itself, where the adapter's file has a copy. */
  readonly copy?: Tensor;
}

/** An adapter's file, opened as far as its header. Its tensors are in the order that a GGUF has, but for rope's pairs. */
export interface StoredAdapter {
  readonly container: Container;
  readonly file: ModelFile;
  readonly updates: readonly Update[];
}

export const MERGE = "merge the adapter into its model, and load that.";

/** Gathers tensors by module and by part. `pattern` captures those two, and any tensor that it misses is refused. */
export function byModule(tensors: readonly Tensor[], pattern: RegExp): Map<string, Partial<Record<string, Tensor>>> {
  const modules = new Map<string, Record<string, Tensor>>();
  for (const tensor of tensors) {
    const [, module, part] = pattern.exec(tensor.name) ?? [];
    if (!module) throw unsupported(`The adapter's tensor ${quote(tensor.name)} is not one of LoRA's matrices.`, MERGE);
    if (modules.get(module)?.[part])
      throw unsupported(`The adapter has two of ${quote(tensor.name)}'s kind.`, "save one adapter to a file.");
    modules.set(module, { ...modules.get(module), [part]: tensor });
  }
  return modules;
}

export function factors(
  file: ModelFile,
  module: string,
  left?: Tensor,
  right?: Tensor,
): Pick<Update, "left" | "right"> {
  if (!left || !right) throw corrupt(file, `lacks one of the two matrices for ${quote(module)}.`);
  if (left.columns !== right.rows) {
    throw corrupt(file, `has matrices of the ranks ${left.columns} and ${right.rows} for ${quote(module)}.`);
  }
  if (right.rows <= MAX_RANK) return { left, right };
  throw unsupported(`The adapter has the rank ${right.rows} for ${quote(module)}; the limit is ${MAX_RANK}.`, MERGE);
}
