import { misspelt } from "./errors.js";
import { type Format, isOneOf, parseFormat } from "./formats.js";
import type { Step } from "./steps.js";

export const ROLES = [
  "q",
  "k",
  "v",
  "o",
  "qkvz",
  "ba",
  "gdn_out",
  "gate_up",
  "down",
  "shared_gate_up",
  "shared_down",
  "shared_gate",
  "shared_up",
  "mtp_fc",
  "mamba_in",
  "mamba_out",
  "moe_latent_in",
  "moe_latent_out",
  // Any other, such as a layer of a network that is no language model.
  "dense",
] as const;
export type Role = (typeof ROLES)[number];

const MATMUL = ["act", "weight", "mma", "accumulate", "scale"] as const;
const COMPUTE = ["compute"] as const;
const MOVE = ["move"] as const;
const RECURRENT = ["state", "compute"] as const;

/** An op exists by having a row here, so none can lack its steps. */
const STEPS_BY_OP = {
  linear: MATMUL,
  lm_head: MATMUL,
  router: MATMUL,
  expert_down: MATMUL,
  expert_gate_up: ["gather", ...MATMUL],
  embed: ["gather"],
  rms_norm: COMPUTE,
  final_norm: COMPUTE,
  qk_norm: COMPUTE,
  gated_rms_norm: COMPUTE,
  l2_norm: COMPUTE,
  residual_add: COMPUTE,
  silu_mul: COMPUTE,
  relu2: COMPUTE,
  sigmoid_gate_mul: COMPUTE,
  gdn_gates: COMPUTE,
  rope: COMPUTE,
  act_quant: COMPUTE,
  copy: MOVE,
  concat: MOVE,
  split: MOVE,
  kv_write: ["cache"],
  paged_attention: ["cache", "scores", "softmax", "accumulate"],
  conv1d_update: RECURRENT,
  gdn_recurrence: RECURRENT,
  ssm_update: RECURRENT,
  state_snapshot: ["state"],
  top_k: ["score"],
  blend: ["scatter", "combine"],
  ep_reduce: ["reduce"],
  argmax: ["compare"],
  // What GPT-2, BERT, Gemma, gpt-oss, LFM2, sampling and divided experts need beyond the 31 above.
  layer_norm: COMPUTE,
  gelu: COMPUTE,
  gelu_mul: COMPUTE,
  mul: COMPUTE,
  softcap: COMPUTE,
  clamped_swiglu: COMPUTE,
  scale: COMPUTE,
  receive: MOVE,
  pool: COMPUTE,
  sample: ["softmax", "compare"],
  // For gates by head, hyper-connections and sparse attention.
  repeat: MOVE,
  silu: COMPUTE,
  relu: COMPUTE,
  grouped_rms_norm: COMPUTE,
  stream_mix: COMPUTE,
  stream_add: COMPUTE,
  stream_gate: COMPUTE,
  index_scores: ["cache", "scores"],
  index_select: ["score"],
  // For vision towers.
  merge: COMPUTE,
  clamp: COMPUTE,
} as const satisfies Record<string, readonly Step[]>;

/** An op's name without its role or format. */
export type BaseOp = keyof typeof STEPS_BY_OP;
export const BASE_OPS = Object.keys(STEPS_BY_OP) as readonly BaseOp[];

export type Op = Exclude<BaseOp, "linear" | "act_quant"> | `linear:${Role}` | `act_quant:${Format}`;

export function baseOf(op: Op): BaseOp {
  const colon = op.indexOf(":");
  return (colon < 0 ? op : op.slice(0, colon)) as BaseOp;
}

export function parseOp(text: string): Op {
  if (text.startsWith("act_quant:")) return `act_quant:${parseFormat(text.slice("act_quant:".length))}`;
  if (text.startsWith("linear:") && isOneOf(ROLES, text.slice("linear:".length))) return text as Op;
  const bare = BASE_OPS.filter((op) => op !== "linear" && op !== "act_quant");
  if (isOneOf(bare, text)) return text;
  throw misspelt("an op", text, [`linear:(${ROLES.join("|")})`, "act_quant:<format>", ...bare]);
}

export function stepsOf(op: Op): readonly Step[] {
  return STEPS_BY_OP[baseOf(parseOp(op))];
}

export function stepsForBase(base: string): readonly Step[] | undefined {
  return isOneOf(BASE_OPS, base) ? STEPS_BY_OP[base] : undefined;
}
