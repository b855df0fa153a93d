// What each op is. Planners, backends and checks ask here, so none lists ops or guesses from a node's fields.
import { type BaseOp, baseOf } from "@plumbline/vocab/internal";
import { forElementwise } from "./elementwise.js";
import type { Node, NodeOf, Weight } from "./graph.js";

export type Trait =
  /** It multiplies its first operand by its matrix. A matmul is also either `dense` or `routed`. */
  | "matmul"
  | "dense"
  /** Its second operand is routes, which choose the experts' shares of its matrix. */
  | "routed"
  | "elementwise"
  /** A row's result depends on its token, its position or its sequence, and not only on that row's operands. */
  | "positional"
  /** It holds or updates a recurrent state, which passes from token to token. */
  | "stateful"
  /** Its result is a step's tokens, which are read and fed back apart from the other values. */
  | "sampler";

/** Kernels read a `matrix` in its stored format, by row. A `vector` is decoded to f32 when it is loaded. */
export type WeightUse = "matrix" | "vector";

type WeightField<N> = { [Key in keyof N]-?: NonNullable<N[Key]> extends Weight ? Key : never }[keyof N];

interface Entry<N> {
  /** Every field of the node that holds a weight. */
  readonly weights: { readonly [Field in WeightField<N>]: WeightUse };
  readonly traits: readonly Trait[];
}

const PLAIN = { weights: {}, traits: [] } as const;
const DENSE = { weights: { weight: "matrix", bias: "vector" }, traits: ["matmul", "dense"] } as const;
const ROUTED = { weights: { weight: "matrix", bias: "vector" }, traits: ["matmul", "routed"] } as const;
const NORM = { weights: { weight: "vector" }, traits: [] } as const;
const POSITIONAL = { weights: {}, traits: ["positional"] } as const;
const SAMPLER = { weights: {}, traits: ["positional", "sampler"] } as const;
const STATEFUL = ["positional", "stateful"] as const;

/** It does not compile while an op, or one of an op's weights, is missing. */
const OPS = {
  ...forElementwise({ weights: {}, traits: ["elementwise"] } as const),
  embed: { weights: { weight: "matrix" }, traits: ["positional"] },
  linear: DENSE,
  lm_head: DENSE,
  router: DENSE,
  expert_gate_up: ROUTED,
  expert_down: ROUTED,
  top_k: { weights: { bias: "vector", scales: "vector" }, traits: [] },
  blend: PLAIN,
  act_quant: { weights: { scales: "vector" }, traits: [] },
  rms_norm: NORM,
  final_norm: NORM,
  qk_norm: NORM,
  gated_rms_norm: NORM,
  layer_norm: { weights: { weight: "vector", bias: "vector" }, traits: [] },
  l2_norm: PLAIN,
  scale: { weights: { weight: "vector" }, traits: [] },
  clamp: { weights: { limits: "vector" }, traits: [] },
  rope: POSITIONAL,
  kv_write: POSITIONAL,
  paged_attention: { ...POSITIONAL, weights: { sinks: "vector", relativeBias: "vector" } },
  state_snapshot: { weights: {}, traits: STATEFUL },
  conv1d_update: { weights: { taps: "vector", bias: "vector" }, traits: STATEFUL },
  gdn_gates: { weights: { rates: "vector", bias: "vector" }, traits: [] },
  gdn_recurrence: { weights: {}, traits: STATEFUL },
  ssm_update: { weights: { rates: "vector", skips: "vector", bias: "vector" }, traits: STATEFUL },
  split: PLAIN,
  concat: PLAIN,
  repeat: PLAIN,
  grouped_rms_norm: NORM,
  stream_mix: PLAIN,
  stream_add: PLAIN,
  stream_gate: PLAIN,
  index_scores: POSITIONAL,
  index_select: POSITIONAL,
  copy: PLAIN,
  pool: POSITIONAL,
  merge: POSITIONAL,
  receive: PLAIN,
  sample: SAMPLER,
  argmax: SAMPLER,
} as const satisfies { readonly [Op in BaseOp]: Entry<NodeOf<Op>> };

/** The ops that have a trait. */
export type OpWith<T extends Trait> = {
  [Op in BaseOp]: T extends (typeof OPS)[Op]["traits"][number] ? Op : never;
}[BaseOp];

export function opsWith<T extends Trait>(trait: T): OpWith<T>[] {
  return Object.entries<Entry<unknown>>(OPS).flatMap(([op, { traits }]) =>
    traits.includes(trait) ? [op as OpWith<T>] : [],
  );
}

export function hasTrait<N extends Node, T extends Trait>(node: N, trait: T): node is N & NodeOf<OpWith<T>> {
  return (OPS[baseOf(node.op)].traits as readonly Trait[]).includes(trait);
}

export function yieldsTokens<N extends Node>(node: N): node is N & NodeOf<OpWith<"sampler">> {
  return hasTrait(node, "sampler");
}

/** The distinct weights that these nodes read, in order of first use: all, or those that they put to one use. */
export function weightsOf(nodes: readonly Node[], use?: WeightUse): Weight[] {
  const used = nodes.flatMap((node) =>
    Object.entries(OPS[baseOf(node.op)].weights)
      .filter(([, own]) => !use || own === use)
      .flatMap(([field]): Weight[] => Reflect.get(node, field) ?? []),
  );
  return [...new Map(used.map((weight) => [weight.name, weight])).values()];
}

/** A matmul's matrix, or the table of an `embed`. */
export function matrixOf(node: Node): Weight | undefined {
  return weightsOf([node], "matrix")[0];
}
