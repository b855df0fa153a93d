import { checkpointFormat, type Node } from "@plumbline/ir";
import type { NodeFacts } from "@plumbline/vocab";

/** What a node's required pipeline depends on, beside its op and the policy. */
export function factsOf(node: Node): NodeFacts {
  if (node.op === "blend") return { sharedExpert: node.inputs.length > 2 };
  if (!("weight" in node)) return {};
  return { weight: checkpointFormat(node.weight), activations: node.weight.activations?.format };
}
