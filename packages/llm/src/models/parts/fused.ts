// Matrices that files store as one, and that a graph reads apart.
import { outputsOf, type Tensor } from "../../formats/tensor.js";
import { corrupt } from "../../hub/files.js";
import { layerOf, type ModelConfig } from "./config.js";

/** Parts a projection, or its bias, by its outputs. `sizes` is by the module that each part becomes. */
export function inParts(tensor: Tensor, sizes: Readonly<Record<string, number>>): Tensor[] {
  const outputs = tensor.rows > 1 ? tensor.rows : tensor.columns;
  const needed = Object.values(sizes).reduce((sum, size) => sum + size);
  if (outputs !== needed) throw corrupt({ label: tensor.name }, `has ${outputs} outputs; the config needs ${needed}.`);
  let end = 0;
  return Object.entries(sizes).map(([module, size]) => {
    end += size;
    return outputsOf(tensor, tensor.name.replace(/\w+(?=\.\w+$)/, module), end - size, size);
  });
}

/** Parts a fused `attn_qkv`, and leaves any other tensor alone. A gated query has `queryParts` of 2. */
export function unfused(tensor: Tensor, { layers }: ModelConfig, queryParts = 1): Tensor[] {
  const spec = tensor.name.includes(".attn_qkv.") && layers[layerOf(tensor)];
  if (!spec) return [tensor];
  const keys = spec.kvHeads * spec.headDim;
  return inParts(tensor, { attn_q: queryParts * spec.heads * spec.headDim, attn_k: keys, attn_v: keys });
}
