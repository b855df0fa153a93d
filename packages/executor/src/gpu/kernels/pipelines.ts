import { checkpointFormat, isOp, type Node } from "@plumbline/ir";
import {
  CACHE_FORMATS,
  embedPipeline,
  type Format,
  type Pipeline,
  pipelineOf,
  productPipeline,
  STATE_FORMATS,
} from "@plumbline/vocab";

export const PRODUCTS = ["linear", "lm_head", "router", "expert_gate_up", "expert_down"] as const;

/**
 * What the GPU's kernels do, op by op. All arithmetic is f32, bar a product's operands, which take each format of
 * `activations`; a conversion to any of those formats is declared too.
 */
export function declared(node: Node, activations: readonly Format[] = []): Pipeline[] {
  const { op } = node;
  if (isOp(node, ...PRODUCTS)) return activations.map((act) => productPipeline(op, act, checkpointFormat(node.weight)));
  if (isOp(node, "act_quant")) return activations.map((output) => pipelineOf(op, { compute: "f32", output }));
  if (isOp(node, "embed")) return [embedPipeline(checkpointFormat(node.weight))];
  switch (op) {
    case "kv_write":
      return CACHE_FORMATS.map((cache) => pipelineOf(op, { cache }));
    case "paged_attention":
      return CACHE_FORMATS.map((cache) => pipelineOf(op, { cache, scores: "f32", softmax: "f32", accumulate: "f32" }));
    case "top_k":
      return [pipelineOf(op, { score: "f32" })];
    case "blend":
      return [pipelineOf(op, { scatter: "f32", combine: node.inputs.length > 2 ? "f32" : "none" })];
    case "ep_reduce":
      return [pipelineOf(op, { reduce: "f32" })];
    case "state_snapshot":
      return STATE_FORMATS.map((state) => pipelineOf(op, { state }));
    case "conv1d_update":
    case "gdn_recurrence":
    case "ssm_update":
      return STATE_FORMATS.map((state) => pipelineOf(op, { state, compute: "f32" }));
    case "copy":
    case "receive":
    case "split":
    case "concat":
      return [pipelineOf(op, { move: "f32" })];
    case "sample":
      return [pipelineOf(op, { softmax: "f32", compare: "f32", output: "i32" })];
    case "argmax":
      return [pipelineOf(op, { compare: "f32", output: "i32" })];
    default:
      return [pipelineOf(op, { compute: "f32" })];
  }
}
