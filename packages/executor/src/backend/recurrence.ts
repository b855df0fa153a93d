import { hasTrait, type Node, type NodeOf } from "@plumbline/ir";
import { type Pipeline, stepValue } from "@plumbline/vocab";
import type { StateFormat } from "@plumbline/vocab/internal";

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

export const VALUE_BYTES: Readonly<Record<StateFormat, number>> = { f32: 4, f16: 2, bf16: 2, fp8: 1 };

/** The format of the state that a planned node holds or updates. */
export function stateFormatOf({ pipeline }: { readonly pipeline: Pipeline }): StateFormat {
  return stepValue(pipeline, "state")?.format as StateFormat;
}

/** In fp8, each column of a head has an f32 scale. A window has none: it would outweigh a channel's few values. */
export function hasScales({ of }: Pick<State, "of">, format: StateFormat): boolean {
  return format === "fp8" && of === "heads";
}

/** The words that hold one column of a state, and then any scale. */
export function columnWords(state: Pick<State, "of" | "height">, format: StateFormat): number {
  return Math.ceil((state.height * VALUE_BYTES[format]) / 4) + Number(hasScales(state, format));
}

/** The words of one sequence's state. */
export function stateWords(state: State, format: StateFormat): number {
  return state.matrices * state.columns * columnWords(state, format);
}

/** The name of the state that a node holds or updates, if it has one. */
export function stateName(node: Node): string | undefined {
  if (node.op === "state_snapshot") return node.name;
  return hasTrait(node, "stateful") ? node.inputs.at(-1) : undefined;
}

/** The bytes of all the states of one sequence; 0 unless the model is recurrent. */
export function sequenceBytes(nodes: readonly Node[], format: StateFormat): number {
  return nodes.reduce((sum, node) => sum + (node.op === "state_snapshot" ? 4 * stateWords(node, format) : 0), 0);
}
