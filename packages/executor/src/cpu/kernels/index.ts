import { opsWith } from "@plumbline/ir";
import { elementwiseOps } from "@plumbline/ir/internal";
import { type FusionRule, maybe } from "../../plan/target.js";
import { attention } from "./attention.js";
import { experts } from "./experts.js";
import { indexer } from "./indexer.js";
import type { CpuKernel } from "./kernel.js";
import { project } from "./project.js";
import { recurrent } from "./recurrent.js";
import { rows } from "./rows.js";
import { sample } from "./sample.js";

export const KERNELS: readonly CpuKernel[] = [project, experts, attention, indexer, recurrent, sample, rows];

export function kernelNamed(id: string): CpuKernel {
  return KERNELS.find((kernel) => kernel.id === id) as CpuKernel;
}

const ACTIVATED = [...elementwiseOps("unary"), ...elementwiseOps("gated")];
const PROLOGUE = [
  maybe("rms_norm", "final_norm", "layer_norm", "gated_rms_norm", "sigmoid_gate_mul", "mul"),
  maybe("act_quant"),
];
const MATMULS = [...PROLOGUE, { oneOf: opsWith("dense") }, maybe("linear"), maybe("linear"), maybe("linear")];

/** With these, threads meet five times in a layer as it decodes. */
export const RULES: readonly FusionRule[] = [
  // An epilogue comes first, or a matmul beside its own would take them from it.
  {
    id: "project.epilogue",
    kernel: project.id,
    chain: [...MATMULS, { oneOf: ["residual_add", ...ACTIVATED] }],
    priority: 2,
    class: "bit_identical",
  },
  { id: "project", kernel: project.id, chain: MATMULS, priority: 1, class: "bit_identical" },
  {
    id: "project.tanh_gelu",
    kernel: project.id,
    chain: [...PROLOGUE, "linear", "gelu"],
    priority: 3,
    class: "differs",
    optIn: "tanh_gelu",
  },
  {
    id: "experts",
    kernel: experts.id,
    chain: ["expert_gate_up", maybe("expert_gate_up"), maybe(...ACTIVATED)],
    priority: 1,
    class: "bit_identical",
  },
  {
    id: "post_norm",
    kernel: rows.id,
    chain: ["rms_norm", "residual_add", maybe("scale")],
    priority: 0,
    class: "bit_identical",
  },
  {
    id: "delta",
    kernel: recurrent.id,
    chain: ["l2_norm", maybe("concat"), "gdn_gates", "gdn_recurrence"],
    priority: 1,
    class: "bit_identical",
  },
  {
    id: "attend",
    kernel: attention.id,
    chain: [
      maybe("qk_norm"),
      maybe("qk_norm"),
      maybe("qk_norm"),
      maybe("rope"),
      maybe("rope"),
      "kv_write",
      "paged_attention",
    ],
    priority: 1,
    class: "bit_identical",
  },
  {
    id: "attend.shared_cache",
    kernel: attention.id,
    chain: ["qk_norm", "rope", "paged_attention"],
    priority: 0,
    class: "bit_identical",
  },
];
