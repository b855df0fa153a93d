import { elementwiseOps } from "@plumbline/ir/internal";
import { type FusionRule, type Link, maybe } from "../plan/target.js";

function rule(id: string, kernel: string, priority: number, chain: Link[], rows?: FusionRule["rows"]): FusionRule {
  return { id: `${kernel}.${id}`, kernel, priority, chain, class: "reference", ...(rows && { rows }) };
}

const ONE_ROW = [1, 1] as const;
const NORMED = ["rms_norm", maybe("act_quant")] satisfies Link[];
/** Gemma normalizes what a block adds to the residual stream, and then the sum for the next block. */
const POST_NORMED = ["rms_norm", "residual_add", maybe("scale"), ...NORMED] satisfies Link[];
const MOVED = { oneOf: ["split", "repeat"] } satisfies Link;
const QKV = ["linear", "linear", "linear"] satisfies Link[];
const GATED_EXPERTS = ["expert_gate_up", "expert_gate_up", { oneOf: elementwiseOps("gated") }] satisfies Link[];
const GATED = ["linear", "linear", { oneOf: elementwiseOps("gated") }] satisfies Link[];
const ACTIVATED = ["linear", { oneOf: elementwiseOps("unary") }] satisfies Link[];
/** Gemma 4 gates each layer's own columns of an input that holds every layer's. */
const SLICE_GATED = ["linear", "split", { oneOf: elementwiseOps("gated") }] satisfies Link[];
const HEAD_NORMS = [maybe("qk_norm"), maybe("qk_norm"), maybe("qk_norm")];
const HEADS = [...HEAD_NORMS, maybe("rope"), maybe("rope"), "kv_write"] satisfies Link[];

/** What every matmul kernel can do after, or beside, a matmul. */
function matmulRules(kernel: string): FusionRule[] {
  return [
    rule("qkv", kernel, 19, [...QKV, maybe("linear")]),
    rule("gated", kernel, 20, GATED),
    rule("slice_gated", kernel, 20, SLICE_GATED),
    rule("unary", kernel, 20, ACTIVATED),
    { ...rule("tanh_gelu", kernel, 21, ["linear", "gelu"]), class: "differs", optIn: "tanh_gelu" },
    rule("residual", kernel, 20, ["linear", "residual_add"]),
  ];
}

/**
 * With one row, a layer is five dispatches: norm with q, k and v; attention; o with the residual; norm with gate and
 * up; down with the residual. With more rows, each workgroup would repeat too much of a norm, so norms run apart.
 */
export const GPU_RULES: readonly FusionRule[] = [
  rule("post_norm_gated", "gemv", 42, [...POST_NORMED, ...GATED, maybe("act_quant")], ONE_ROW),
  // A fourth matmul would take a ninth binding, which is past WebGPU's default limit. Gemma 4's layers may lack v, or k too.
  rule("post_norm_qkv", "gemv", 42, [...POST_NORMED, "linear", maybe("linear"), maybe("linear")], ONE_ROW),
  rule(
    "post_norm_slice_gated",
    "gemv",
    42,
    ["rms_norm", "residual_add", maybe("act_quant"), ...SLICE_GATED, maybe("act_quant")],
    ONE_ROW,
  ),
  rule("norm_gated_quant", "gemv", 41, [...NORMED, ...GATED, "act_quant"], ONE_ROW),
  rule("norm_gated", "gemv", 40, [...NORMED, ...GATED], ONE_ROW),
  rule("norm_qkv", "gemv", 40, [...NORMED, ...QKV, maybe("linear")], ONE_ROW),
  rule("norm_unary", "gemv", 40, [...NORMED, ...ACTIVATED], ONE_ROW),
  {
    ...rule("norm_tanh_gelu", "gemv", 41, [...NORMED, "linear", "gelu"], ONE_ROW),
    class: "differs",
    optIn: "tanh_gelu",
  },
  rule(
    "norm_head",
    "gemv",
    40,
    [maybe("copy"), "final_norm", maybe("act_quant"), "lm_head", maybe("softcap")],
    ONE_ROW,
  ),
  rule("norm_router", "gemv", 39, ["rms_norm", "act_quant", "router", maybe("router")], ONE_ROW),
  rule("heads_quant", "attention_row", 31, [...HEADS, "paged_attention", "act_quant"]),
  rule("heads", "attention_row", 30, [...HEADS, "paged_attention"]),
  rule("shared_cache", "attention_row", 29, ["qk_norm", "rope", "paged_attention", maybe("act_quant")]),
  rule("quant", "attention_row", 25, ["paged_attention", "act_quant"]),
  ...["gemv", "matrix_tile", "subgroup_tile", "tile"].flatMap(matmulRules),
  rule("lora_a", "gemv", 18, ["expert_gate_up", "expert_gate_up", maybe("expert_gate_up")]),
  rule("blended", "gemv", 21, ["expert_down", "blend", maybe("residual_add")]),
  rule("chosen_experts", "gemv", 22, ["top_k", ...GATED_EXPERTS, maybe("act_quant")], ONE_ROW),
  rule("experts_gated_quant", "gemv", 21, [...GATED_EXPERTS, "act_quant"]),
  ...["gemv", "matrix_tile", "subgroup_tile", "tile"].map((kernel) => rule("experts_gated", kernel, 20, GATED_EXPERTS)),
  rule("residual", "blend", 20, ["blend", "residual_add"]),
  rule("delta", "recurrence", 10, ["l2_norm", maybe("concat"), "gdn_gates", "gdn_recurrence"]),
  rule("quant", "run_norm", 10, ["gated_rms_norm", "act_quant"]),
  rule("quant", "gates", 11, [MOVED, "sigmoid_gate_mul", "act_quant"], ONE_ROW),
  rule("split", "gates", 10, [MOVED, "sigmoid_gate_mul"]),
  rule("joined", "gates", 9, ["split", "concat"]),
  rule("residual", "row", 11, ["rms_norm", "residual_add", maybe("scale")]),
  rule("write", "heads", 10, HEADS),
  rule("query", "heads", 9, ["qk_norm", "rope"]),
  rule("quant", "row", 10, [maybe("copy"), { oneOf: ["rms_norm", "final_norm", "layer_norm"] }, maybe("act_quant")]),
];
