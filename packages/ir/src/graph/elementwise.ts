// Elementwise ops are parameters of three kernels. Each backend has one record of formulas, keyed by the names here.
import type { BaseOp } from "@plumbline/vocab/internal";

/** `gelu_erf` is x·Φ(x), which `gelu_tanh` approximates. `relu2` is max(x, 0)². */
export const ACTIVATION_NAMES = ["silu", "sigmoid", "gelu_tanh", "gelu_erf", "relu2"] as const;
export type ActivationName = (typeof ACTIVATION_NAMES)[number];
export const OPERATOR_NAMES = ["add", "mul"] as const;
export type OperatorName = (typeof OPERATOR_NAMES)[number];

export type Elementwise =
  /** (x) → activation(x). */
  | { readonly kernel: "unary"; readonly activation: ActivationName }
  /** The activation of the operand numbered `gate`, times the other one. */
  | { readonly kernel: "gated"; readonly activation: ActivationName; readonly gate: 0 | 1 }
  | { readonly kernel: "binary"; readonly operator: OperatorName };

export const ELEMENTWISE = {
  gelu: { kernel: "unary", activation: "gelu_tanh" },
  relu2: { kernel: "unary", activation: "relu2" },
  silu_mul: { kernel: "gated", activation: "silu", gate: 0 },
  gelu_mul: { kernel: "gated", activation: "gelu_tanh", gate: 0 },
  sigmoid_gate_mul: { kernel: "gated", activation: "sigmoid", gate: 1 },
  residual_add: { kernel: "binary", operator: "add" },
  /** The blends of two executors that each hold some of the experts. */
  ep_reduce: { kernel: "binary", operator: "add" },
  mul: { kernel: "binary", operator: "mul" },
} as const satisfies { readonly [Op in BaseOp]?: Elementwise };

export type ElementwiseOp = keyof typeof ELEMENTWISE;

export type ElementwiseOperation =
  { readonly op: Exclude<ElementwiseOp, "gelu"> } | { readonly op: "gelu"; readonly form: "tanh" | "erf" };

/** The kernel and the formula that an elementwise node asks for. */
export function formulaOf(node: ElementwiseOperation): Elementwise {
  return node.op === "gelu" ? { kernel: "unary", activation: `gelu_${node.form}` } : ELEMENTWISE[node.op];
}

/** The ops that one of the three kernels runs. */
export function elementwiseOps(kernel: Elementwise["kernel"]): ElementwiseOp[] {
  return (Object.keys(ELEMENTWISE) as ElementwiseOp[]).filter((op) => ELEMENTWISE[op].kernel === kernel);
}

/** An entry for every elementwise op, for a table that must have one for each op. */
export function forElementwise<Entry>(entry: Entry): Record<ElementwiseOp, Entry> {
  return Object.fromEntries(Object.keys(ELEMENTWISE).map((op) => [op, entry])) as Record<ElementwiseOp, Entry>;
}
