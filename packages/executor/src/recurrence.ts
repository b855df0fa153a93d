import { isOp, type Node, type NodeOf } from "@plumbline/ir";

/** The delta rule and Mamba2's scan both do H ← decay·H + k⊗u and read H with a query, so they share their kernels. */
export type Recurrence = NodeOf<"gdn_recurrence" | "ssm_update">;

/** Where a recurrence's first operand has its queries, keys and values. Head h takes key ⌊h / run⌋ mod `keyHeads`. */
export interface Sections {
  readonly queries: number;
  readonly keys: number;
  readonly values: number;
  readonly run: number;
}

export function sectionsOf({ op, heads, keyHeads, keyDim, valueDim }: Recurrence): Sections {
  const [keys, values] = [keyHeads * keyDim, heads * valueDim];
  if (op === "gdn_recurrence") return { queries: 0, keys, values: 2 * keys, run: 1 };
  return { values: 0, keys: values, queries: values + keys, run: heads / keyHeads };
}

export type State = NodeOf<"state_snapshot">;

/** The values of one sequence's state. */
export function stateValues({ matrices, height, columns }: State): number {
  return matrices * height * columns;
}

/** The name of the state that a node holds or updates, if it has one. */
export function stateName(node: Node): string | undefined {
  if (node.op === "state_snapshot") return node.name;
  return isOp(node, "conv1d_update", "gdn_recurrence", "ssm_update") ? node.inputs.at(-1) : undefined;
}

/** The bytes of all the states of one sequence; 0 unless the model is recurrent. */
export function sequenceBytes(nodes: readonly Node[]): number {
  return nodes.reduce((sum, node) => sum + (node.op === "state_snapshot" ? 4 * stateValues(node) : 0), 0);
}
