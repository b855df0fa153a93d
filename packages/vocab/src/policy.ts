import { type ActivationRange, choiceFor } from "./activations.js";
import { misspelt } from "./errors.js";
import { type Format, isQuantized, operandPrecision, type Precision } from "./formats.js";
import { type Op, stepsOf } from "./ops.js";
import { type Pipeline, pipelineOf } from "./pipeline.js";
import type { StateFormat, Step } from "./steps.js";

/** The formats in which the backends keep keys and values. */
export const CACHE_FORMATS = ["f32", "f16", "q8_0", "fp8"] as const;
export type CacheFormat = (typeof CACHE_FORMATS)[number];

/** The numerics that a user asks for. With the checkpoint, it gives every node's required pipeline. */
export interface Policy {
  /**
   * The activation formats that a matmul may take where the choice is `adaptive`. `int15/g32` is for the head alone,
   * which then does not take `int8/g32`.
   */
  readonly activations: readonly Format[];
  /** The choice by row count and family; `adaptive` throughout, if absent. */
  readonly ranges?: readonly ActivationRange[];
  /** The fusions that change results and are wanted, by name. */
  readonly fuse?: readonly string[];
  readonly cache: string;
  readonly state: StateFormat;
}

const POLICIES = {
  exact: { activations: ["f32"], cache: "f32", state: "f32" },
  fast: { activations: ["int8/g32", "int15/g32", "f16", "f32"], cache: "f16", state: "f32" },
} as const satisfies Record<string, Policy>;

export type PolicyName = keyof typeof POLICIES;

export function policyNamed(name: PolicyName): Policy {
  if (!Object.hasOwn(POLICIES, name)) throw misspelt("a numerics policy", name, Object.keys(POLICIES));
  return POLICIES[name];
}

/** A vision tower has thousands of rows at once, so under `fast` it pays to round its float weights as they are used. */
export function towerPolicy(name: PolicyName): Policy {
  const named = policyNamed(name);
  return name === "fast" ? { ...named, activations: [...named.activations, "int13/g128"] } : named;
}

/** What the checkpoint says about one node. */
export interface NodeFacts {
  /** The stored format of its matrix or table. */
  readonly weight?: Format;
  /** The activation format that the checkpoint was made for; f32, if absent. */
  readonly activations?: Format;
  readonly sharedExpert?: boolean;
}

/** A matmul's pipeline: `mma`, `scale` and the operand of `weight` all follow from these two formats. */
export function matmulPipeline(op: Op, act: Format, weight: Format): Pipeline {
  const operand = operandPrecision(act);
  return pipelineOf(op, {
    input: act,
    ...(stepsOf(op).includes("gather") && { gather: act }),
    act,
    weight: `${weight}->${operand}`,
    mma: `${operand}*${operand}`,
    accumulate: "f32",
    scale: isQuantized(act) || isQuantized(weight) ? "f32" : "none",
  });
}

/** A gathered row is a token's: its channel's scale is that token's, and its part of a block is a group. */
export function embedPipeline(table: Format): Pipeline {
  const gather = table.replace("/channel", "/token").replace(/\/block\d+x/, "/g");
  return pipelineOf("embed", { input: "i32", gather });
}

/** Over an f16 cache, attention may multiply as the matmuls around it may, if that is in 16 bits. */
function attentionOperands({ cache, activations, ranges = [] }: Policy, rows: number): Precision[] {
  const choice = choiceFor(ranges, "linear:q", rows);
  const allowed = cache !== "f16" ? [] : choice === "adaptive" ? activations : [choice];
  return (["f16", "int13/g128"] as const).filter((format) => allowed.includes(format)).map(operandPrecision);
}

/** A head's input has outliers, which leave the rest of their groups few of 8 bits, and its errors are the logits'. */
function adaptiveFormats({ activations }: Policy, op: Op): readonly Format[] {
  if (!activations.includes("int15/g32")) return activations;
  return activations.filter((format) => format !== (op === "lm_head" ? "int8/g32" : "int15/g32"));
}

/** The pipelines that a policy allows for a node, in a step of `rows` rows. A kernel must declare exactly one of them. */
export function requiredPipelines(policy: Policy, op: Op, facts: NodeFacts = {}, rows = 1): Pipeline[] {
  const { weight = "f32", activations = "f32", sharedExpert = false } = facts;
  if (op === "embed") return [embedPipeline(weight)];
  const steps = stepsOf(op);
  if (steps.includes("mma")) {
    const choice = choiceFor(policy.ranges ?? [], op, rows);
    const allowed =
      choice === "adaptive" ? adaptiveFormats(policy, op) : [choice === "declared" ? activations : choice];
    return allowed.map((act) => matmulPipeline(op, act, weight));
  }

  const chosen: { [S in Step]?: string } = {
    cache: policy.cache,
    state: policy.state,
    combine: sharedExpert ? "f32" : "none",
  };
  const operands = op === "paged_attention" ? attentionOperands(policy, rows) : [];
  return [
    pipelineOf(op, {
      ...Object.fromEntries(steps.map((step) => [step, chosen[step] ?? "f32"])),
      ...(steps.includes("compare") && { output: "i32" }),
      ...(op.startsWith("act_quant:") && { output: op.slice("act_quant:".length) }),
    }),
    ...operands.map((operand) =>
      pipelineOf(op, { cache: "f16", scores: operand, softmax: operand, accumulate: "f32" }),
    ),
  ];
}
