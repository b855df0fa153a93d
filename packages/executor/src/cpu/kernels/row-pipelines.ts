// What the ops of row-ops.ts declare. Only the host needs this, and only a worker needs that.
import type { Node, NodeOf } from "@plumbline/ir";
import { forElementwise } from "@plumbline/ir/internal";
import { type Pipeline, pipelineOf } from "@plumbline/vocab";
import { type BaseOp, baseOf, CACHE_FORMATS } from "@plumbline/vocab/internal";
import { declareEmbed } from "../../backend/declare.js";
import { declareActQuant } from "./act-quant.js";

type Declare<N extends Node = Node> = (node: N) => Pipeline[];

const inF32: Declare = ({ op }) => [pipelineOf(op, { compute: "f32" })];
const moving: Declare = ({ op }) => [pipelineOf(op, { move: "f32" })];
const scoring: Declare = ({ op }) => [pipelineOf(op, { score: "f32" })];

const DECLARATIONS = {
  ...forElementwise(inF32),
  ep_reduce: () => [pipelineOf("ep_reduce", { reduce: "f32" })],
  rms_norm: inF32,
  final_norm: inF32,
  qk_norm: inF32,
  layer_norm: inF32,
  scale: inF32,
  clamp: inF32,
  act_quant: declareActQuant,
  top_k: scoring,
  blend: ({ inputs }) => [pipelineOf("blend", { scatter: "f32", combine: inputs.length > 2 ? "f32" : "none" })],
  receive: moving,
  copy: moving,
  pool: inF32,
  merge: inF32,
  embed: declareEmbed,
  rope: inF32,
  split: moving,
  concat: moving,
  repeat: moving,
  index_select: scoring,
  grouped_rms_norm: inF32,
  stream_mix: inF32,
  stream_add: inF32,
  stream_gate: inF32,
  gdn_gates: inF32,
  l2_norm: inF32,
  gated_rms_norm: inF32,
  kv_write: () => CACHE_FORMATS.map((cache) => pipelineOf("kv_write", { cache })),
} satisfies { [Op in BaseOp]?: Declare<NodeOf<Op>> };

export type RowOp = keyof typeof DECLARATIONS;

export const ROW_OPS = Object.keys(DECLARATIONS) as BaseOp[];

export function declareRowOp(node: Node): Pipeline[] {
  return (DECLARATIONS as Partial<Record<BaseOp, Declare>>)[baseOf(node.op)]?.(node) ?? [];
}
