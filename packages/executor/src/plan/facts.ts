import type { Node } from "@plumbline/ir";
import { checkpointFormat, matrixOf } from "@plumbline/ir/internal";
import type { NodeFacts } from "@plumbline/vocab/internal";

/** What a node's required pipeline depends on, beside its op and the policy. */
export function factsOf(node: Node): NodeFacts {
  if (node.op === "blend") return { sharedExpert: node.inputs.length > 2 };
  const matrix = matrixOf(node);
  return matrix ? { weight: checkpointFormat(matrix), activations: matrix.activations?.format } : {};
}
