// The reference with an error bound for every value, derived from each node's pipeline and WGSL's stated accuracy.
// Inputs carry bounds too, so the bound of a chain, fused or not, is the composition of its nodes'.
import type { Node, NodeOf } from "@plumbline/ir";
import { type BaseOp, baseOf } from "@plumbline/vocab";
import type { Span, Step } from "../backend/backend.js";
import { type Plan, type PlannedNode, stagesFor } from "../plan/plan.js";
import { type Bounded, exact } from "./bounds-arithmetic.js";
import * as mixture from "./bounds-experts.js";
import * as bounds from "./bounds-ops.js";
import * as recurrent from "./bounds-recurrent.js";
import { argmax, attention, sample } from "./bounds-softmax.js";
import { kvWrite, roundState } from "./bounds-storage.js";
import { tableRow, type WeightRows } from "./ops.js";
import { stateSnapshot } from "./recurrent-ops.js";
import { cacheIndex, visibleKeys } from "./runner.js";
import type { StateWriter } from "./storage.js";

export { type Bounded, exact, firstViolation } from "./bounds-arithmetic.js";
export type { BoundedEntry } from "./bounds-ops.js";

export interface BoundedRow {
  readonly span: Span;
  readonly token: number;
  readonly position: number;
  readonly isOutput: boolean;
  /** By name: the inputs that the caller gives, and each node's result. A doubtful token has an infinite error. */
  readonly values: Map<string, Bounded>;
}

export interface Evaluation {
  readonly weights: WeightRows;
  /** For each `kv_write`, its entries by `cacheIndex`. Pass the same map from step to step. */
  readonly caches: Map<string, bounds.BoundedEntry[]>;
  /** For each `state_snapshot`, its states by sequence. Likewise. */
  readonly states: Map<string, Bounded[]>;
  readonly given?: Step["given"];
  /** The weight rows to evaluate in a product; all, if absent. The other outputs get an infinite error. */
  chosen?(node: NodeOf<"linear" | "lm_head" | "router">): readonly number[];
  /** Likewise, the query heads to evaluate in attention. */
  chosenHeads?(node: NodeOf<"paged_attention">): readonly number[];
}

type BaseOf<Op> = Op extends `${infer Base}:${string}` ? Base : Op;
type Planned<Op extends string> = NodeOf<Op> & PlannedNode;
/** Yields the node's value for each row, or none if it has no width. */
type Rule<Op extends string> = (node: Planned<Op>, rows: readonly BoundedRow[], evaluation: Evaluation) => Bounded[];

function operands({ inputs }: Node, row: BoundedRow): Bounded[] {
  return inputs.map((name) => row.values.get(name) as Bounded);
}

function rowByRow<Op extends string>(
  compute: (node: Planned<Op>, inputs: Bounded[], row: BoundedRow, evaluation: Evaluation) => Bounded,
): Rule<Op> {
  return (node, rows, evaluation) => rows.map((row) => compute(node, operands(node, row), row, evaluation));
}

function updating<Op extends "conv1d_update" | "gdn_recurrence" | "ssm_update">(
  update: (node: Planned<Op>, inputs: Bounded[], state: Bounded, weights: WeightRows) => Bounded,
): Rule<Op> {
  return rowByRow<Op>((node, inputs, { span }, { states, weights }) => {
    const state = (states.get(node.inputs[node.inputs.length - 1]) as Bounded[])[span.sequence];
    const result = update(node, inputs, state, weights);
    roundState(node as StateWriter, state);
    return result;
  });
}

const product: Rule<"linear" | "lm_head" | "router"> = (node, rows, { weights, chosen }) => {
  const xs = rows.map((row) => operands(node, row)[0]);
  return bounds.product(node, node.pipeline, xs, weights, chosen?.(node));
};

const expertProduct = rowByRow<"expert_gate_up" | "expert_down">((node, inputs, _row, { weights, chosen }) =>
  mixture.expertProduct(node, node.pipeline, inputs, weights, chosen),
);

const rmsNorm = rowByRow<"rms_norm" | "final_norm" | "qk_norm">((node, [x], _row, { weights }) =>
  bounds.rmsNorm(node, x, weights),
);

/** A new op does not compile until it has an entry. */
const RULES: { [Op in BaseOf<Node["op"]>]: Rule<Op> } = {
  embed: rowByRow<"embed">((node, _inputs, row, { weights }) => bounds.embed(node, tableRow(node, row), weights)),
  linear: product,
  lm_head: product,
  router: product,
  top_k: rowByRow<"top_k">((node, [logits], _row, { weights }) => mixture.topK(node, logits, weights)),
  expert_gate_up: expertProduct,
  expert_down: expertProduct,
  blend: rowByRow<"blend">(mixture.blend),
  ep_reduce: rowByRow<"ep_reduce">((_node, [a, b]) => bounds.residualAdd(a, b)),
  receive: ({ name, width }, rows, { given = {} }) =>
    rows.map((_, index) => exact(given[name].subarray(index * width, (index + 1) * width))),
  act_quant: rowByRow<"act_quant">((node, inputs, _row, { weights }) => bounds.actQuant(node, inputs, weights)),
  rms_norm: rmsNorm,
  final_norm: rmsNorm,
  qk_norm: rmsNorm,
  layer_norm: rowByRow<"layer_norm">((node, [x], _row, { weights }) => bounds.layerNorm(node, x, weights)),
  residual_add: rowByRow<"residual_add">((_node, [a, b]) => bounds.residualAdd(a, b)),
  silu_mul: rowByRow<"silu_mul">((_node, [gate, up]) => bounds.siluMul(gate, up)),
  gelu_mul: rowByRow<"gelu_mul">((_node, [gate, up]) => bounds.geluMul(gate, up)),
  gelu: rowByRow<"gelu">((node, [x]) => bounds.gelu(x, node.form)),
  rope: rowByRow<"rope">((node, [x], { position }) => bounds.rope(node, x, position)),
  copy: rowByRow<"copy">((_node, [x]) => x),
  sample: rowByRow<"sample">((_node, [logits], { span, position }) => sample(logits, span.sampling, position)),
  argmax: rowByRow<"argmax">((_node, [logits]) => argmax(logits)),
  paged_attention: rowByRow<"paged_attention">((node, [query], { span, position }, { caches, chosenHeads }) => {
    const cache = caches.get(node.inputs[1]) ?? [];
    const history = visibleKeys(node, span, position).map((index) => cache[index]);
    return attention(node, query, history, chosenHeads?.(node));
  }),
  conv1d_update: updating<"conv1d_update">((node, [x], state, weights) =>
    recurrent.conv1dUpdate(node, x, state, weights),
  ),
  gdn_gates: rowByRow<"gdn_gates">((node, [ba], _row, { weights }) => recurrent.gdnGates(node, ba, weights)),
  l2_norm: rowByRow<"l2_norm">((node, [x]) => recurrent.l2Norm(node, x)),
  gdn_recurrence: updating<"gdn_recurrence">((node, [qkv, gates], state) =>
    recurrent.gdnRecurrence(node, qkv, gates, state),
  ),
  ssm_update: updating<"ssm_update">((node, [xbc, dt], state, weights) =>
    recurrent.ssmUpdate(node, xbc, dt, state, weights),
  ),
  gated_rms_norm: rowByRow<"gated_rms_norm">((node, [x, z], _row, { weights }) =>
    recurrent.gatedRmsNorm(node, x, z, weights),
  ),
  sigmoid_gate_mul: rowByRow<"sigmoid_gate_mul">((_node, [x, gate]) => recurrent.sigmoidGateMul(x, gate)),
  mul: rowByRow<"mul">((_node, [a, b]) => recurrent.mul(a, b)),
  relu2: rowByRow<"relu2">((_node, [x]) => recurrent.relu2(x)),
  split: rowByRow<"split">((node, [x]) => recurrent.split(node, x)),
  concat: rowByRow<"concat">((_node, [a, b]) => recurrent.concat(a, b)),
  state_snapshot(node, rows, { states }) {
    const own = states.get(node.name) ?? [];
    states.set(node.name, own);
    stateSnapshot(node, new Set(rows.map((row) => row.span)), own, (length) => exact(new Float32Array(length)));
    return [];
  },
  kv_write(node, rows, { caches }) {
    const cache = caches.get(node.name) ?? [];
    caches.set(node.name, cache);
    for (const row of rows) {
      const [key, value] = operands(node, row);
      cache[cacheIndex(row.span, row.position)] = kvWrite(node, key, value);
    }
    return [];
  },
};

/** A step's token rows, with no values yet. The spans hold real tokens, never `LAST_SAMPLED`. */
export function rowsOf(spans: readonly Span[]): BoundedRow[] {
  return spans.flatMap((span) =>
    span.tokens.map((token, index) => ({
      span,
      token,
      position: span.position + index,
      isOutput: index >= span.tokens.length - span.outputs,
      values: new Map(),
    })),
  );
}

/** Adds each node's result to the rows that it runs on. They already hold any input that no node here computes. */
export function evaluateNodes(
  nodes: readonly PlannedNode[],
  rows: readonly BoundedRow[],
  evaluation: Evaluation,
): void {
  for (const node of nodes) {
    const own = node.rows === "tokens" ? rows : rows.filter((row) => row.isOutput);
    const rule = (RULES as Record<BaseOp, unknown>)[baseOf(node.op)] as Rule<Node["op"]>;
    for (const [index, result] of rule(node, own, evaluation).entries()) own[index].values.set(node.name, result);
  }
}

/** Runs a whole step of any backend's plan, in that plan's pipelines. */
export function evaluateStep(plan: Plan, spans: readonly Span[], evaluation: Evaluation): BoundedRow[] {
  const rows = rowsOf(spans);
  const stages = stagesFor(plan, { tokens: rows.length, outputs: rows.filter((row) => row.isOutput).length });
  const nodes = stages.flatMap((stage) => stage.groups.flatMap((group) => group.nodes));
  evaluateNodes(nodes, rows, evaluation);
  return rows;
}
