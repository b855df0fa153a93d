import { isOp, type Node } from "@plumbline/ir";
import type { Tensor } from "../../formats/tensor.js";
import type { Batch } from "../batches.js";
import type { Trials, Values } from "../trials.js";
import { balancedFeedForward } from "./feed-forward.js";
import { balancedHead } from "./head.js";
import { divideColumns, type Rescaling } from "./rescaling.js";

/** Rescales the outliers among the batches' inputs. It changes `values` to match. */
export async function balance(
  trials: Trials,
  nodes: readonly Node[],
  batches: readonly Batch[],
  values: Values,
  emphasis: Float32Array,
): Promise<Rescaling[]> {
  /** A value can be rescaled only if nothing else reads it. */
  const ownInput = (node: Node, index: number): Node | undefined => {
    const isShared = nodes.some((other) => other !== node && other.inputs.includes(node.inputs[index]));
    return isShared ? undefined : nodes.find(({ name }) => name === node.inputs[index]);
  };
  /** The matrix of a plain matmul, if it is about to be rounded and is not part of a fused one. */
  const matrixOf = (node: Node | undefined): Tensor | undefined => {
    if (!node || !isOp(node, "linear") || node.bias) return;
    const { name, rows } = node.weight;
    return batches.flatMap(({ matrices }) => matrices).find((each) => each.name === name && each.rows === rows);
  };

  const rescalings: Rescaling[] = [];
  for (const { node } of batches) {
    const source = ownInput(node, 0);
    if (!source) continue;
    const [inputs, columns] = [values.get(source.name) as Float32Array, source.width];
    const [up, down] = isOp(source, "silu_mul", "gelu_mul") ? [ownInput(source, 1), node].map(matrixOf) : [];
    const found = await (up && down
      ? balancedFeedForward(up, down, { inputs, columns, emphasis })
      : balancedHead(trials, node, source, inputs));
    if (!found) continue;
    divideColumns(inputs, columns, found.factors);
    rescalings.push(found);
  }
  return rescalings;
}
