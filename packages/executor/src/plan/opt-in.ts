import type { PlannedNode } from "./plan.js";

/** What each `differs` fusion makes of a node that it takes. One that changes no node of a chain does not match it. */
export const OPT_IN = {
  /** A matmul's GELU in the tanh form, as llama.cpp computes it. It is up to 4.8e-4 from the erf form. */
  tanh_gelu: (node) => (node.op === "gelu" && node.form === "erf" ? { ...node, form: "tanh" } : node),
} satisfies Record<string, (node: PlannedNode) => PlannedNode>;

export type OptIn = keyof typeof OPT_IN;
