// Elementwise ops are parameters of three kernels. Each backend has one record of formulas, keyed by the names here.
import type { BaseOp } from "@plumbline/vocab/internal";

/**
 * `gelu_erf` is x·Φ(x), which `gelu_tanh` approximates. `relu2` is max(x, 0)². `softcap` is limit·tanh(x / limit).
 * `clamped_silu` is g·σ(alpha·g) for g = min(x, limit), and what it gates is clamped to ±limit and raised by 1.
 */
export const ACTIVATION_NAMES = [
  "silu",
  "sigmoid",
  "gelu_tanh",
  "gelu_erf",
  "relu",
  "relu2",
  "softcap",
  "clamped_silu",
] as const;
export type ActivationName = (typeof ACTIVATION_NAMES)[number];
export const OPERATOR_NAMES = ["add", "mul"] as const;
export type OperatorName = (typeof OPERATOR_NAMES)[number];

/** What the activations that have a limit are given. */
export interface ActivationConstants {
  readonly limit: number;
  readonly alpha: number;
}

export type Elementwise =
  /** (x) → activation(x). */
  | { readonly kernel: "unary"; readonly activation: ActivationName; readonly constants?: ActivationConstants }
  /** The activation of the operand numbered `gate`, times the other one. */
  | {
      readonly kernel: "gated";
      readonly activation: ActivationName;
      readonly gate: 0 | 1;
      readonly constants?: ActivationConstants;
    }
  | { readonly kernel: "binary"; readonly operator: OperatorName };

/** The constants here are the usual ones, which a node may replace. */
export const ELEMENTWISE = {
  gelu: { kernel: "unary", activation: "gelu_tanh" },
  relu: { kernel: "unary", activation: "relu" },
  relu2: { kernel: "unary", activation: "relu2" },
  softcap: { kernel: "unary", activation: "softcap", constants: { limit: 30, alpha: 1 } },
  silu: { kernel: "unary", activation: "silu" },
  silu_mul: { kernel: "gated", activation: "silu", gate: 0 },
  gelu_mul: { kernel: "gated", activation: "gelu_tanh", gate: 0 },
  clamped_swiglu: { kernel: "gated", activation: "clamped_silu", gate: 0, constants: { limit: 7, alpha: 1.702 } },
  sigmoid_gate_mul: { kernel: "gated", activation: "sigmoid", gate: 1 },
  residual_add: { kernel: "binary", operator: "add" },
  /** The blends of two executors that each hold some of the experts. */
  ep_reduce: { kernel: "binary", operator: "add" },
  mul: { kernel: "binary", operator: "mul" },
} as const satisfies { readonly [Op in BaseOp]?: Elementwise };

export type ElementwiseOp = keyof typeof ELEMENTWISE;

export type ElementwiseOperation =
  | { readonly op: Exclude<ElementwiseOp, "gelu" | "gelu_mul" | "softcap" | "clamped_swiglu"> }
  /** By default in the tanh form. */
  | { readonly op: "gelu_mul"; readonly form?: "erf" }
  | { readonly op: "gelu"; readonly form: "tanh" | "erf" }
  | { readonly op: "softcap" | "clamped_swiglu"; readonly constants?: ActivationConstants };

/** The kernel and the formula that an elementwise node asks for. */
export function formulaOf(node: ElementwiseOperation): Elementwise {
  if (node.op === "gelu") return { kernel: "unary", activation: `gelu_${node.form}` };
  if (node.op === "gelu_mul" && node.form) return { ...ELEMENTWISE.gelu_mul, activation: "gelu_erf" };
  return "constants" in node && node.constants
    ? { ...ELEMENTWISE[node.op], constants: node.constants }
    : ELEMENTWISE[node.op];
}

/** An activation that has no constants reads none of these. */
export function activationConstants({ constants }: { readonly constants?: ActivationConstants }): ActivationConstants {
  return constants ?? { limit: Infinity, alpha: 1 };
}

/** The ops that one of the three kernels runs. */
export function elementwiseOps(kernel: Elementwise["kernel"]): ElementwiseOp[] {
  return (Object.keys(ELEMENTWISE) as ElementwiseOp[]).filter((op) => ELEMENTWISE[op].kernel === kernel);
}

/** An entry for every elementwise op, for a table that must have one for each op. */
export function forElementwise<Entry>(entry: Entry): Record<ElementwiseOp, Entry> {
  return Object.fromEntries(Object.keys(ELEMENTWISE).map((op) => [op, entry])) as Record<ElementwiseOp, Entry>;
}
