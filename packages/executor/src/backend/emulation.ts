// Activation formats that no kernel here has arithmetic for. `act_quant` rounds to them and keeps the result as f32,
// and an f32 matmul takes that: the values are the format's, and only the registers differ.

import { isOp, type Node, type NodeOf, type Weight } from "@plumbline/ir";
import { checkpointFormat } from "@plumbline/ir/internal";
import { type Format, matmulPipeline, type Pipeline, pipelineOf } from "@plumbline/vocab";

/** The values that a code can have: signed floats, evenly spaced below `smallestNormal`, and saturating. */
export interface Grid {
  readonly mantissaBits: number;
  readonly smallestNormal: number;
  readonly largest: number;
}

export const E4M3: Grid = { mantissaBits: 3, smallestNormal: 2 ** -6, largest: 448 };

/**
 * What multiplies a group's codes. `f32` puts its greatest magnitude on the largest code; `e4m3` is that, rounded to
 * E4M3 times the run's own scale; `e8m0` is the power of two that gives both the same exponent.
 */
export const SCALE_KINDS = ["none", "f32", "e4m3", "e8m0"] as const;

export interface Emulation {
  readonly grid: Grid;
  readonly scale: (typeof SCALE_KINDS)[number];
  /** Values that share a scale. A run's last group may be shorter. */
  readonly group: number;
}

const E2M1: Grid = { mantissaBits: 1, smallestNormal: 1, largest: 6 };

const FAMILIES: Readonly<Record<string, Omit<Emulation, "group">>> = {
  fp8: { grid: E4M3, scale: "f32" },
  nvfp4: { grid: E2M1, scale: "e4m3" },
  mxfp4: { grid: E2M1, scale: "e8m0" },
  int8: { grid: { mantissaBits: 7, smallestNormal: 128, largest: 127 }, scale: "f32" },
  bf16: { grid: { mantissaBits: 7, smallestNormal: 0, largest: (2 - 2 ** -7) * 2 ** 127 }, scale: "none" },
};

/** What any matmul may be asked for. One whose checkpoint declares another group size takes that too. */
const FORMATS: readonly Format[] = [
  "fp8/tensor",
  "fp8/token",
  "fp8/g32",
  "fp8/g64",
  "fp8/g128",
  "nvfp4/g16",
  "mxfp4/g32",
  "int8/tensor",
  "int8/token",
];

export function isEmulated(format: string): boolean {
  return format !== "int8/g32" && Object.hasOwn(FAMILIES, format.split("/")[0]);
}

/** How a node rounds, if it is an `act_quant` to one of these formats. */
export function emulationOf(node: Node): Emulation | undefined {
  const format = node.op.slice("act_quant:".length);
  if (!isOp(node, "act_quant") || !isEmulated(format)) return undefined;
  const [family, granularity] = format.split("/");
  const group = granularity?.startsWith("g") ? Number(granularity.slice("g".length)) : node.length;
  return { ...FAMILIES[family], group };
}

export function declareEmulation(node: Node): Pipeline[] {
  const output = node.op.slice("act_quant:".length);
  return emulationOf(node) ? [pipelineOf(node.op, { compute: "f32", output })] : [];
}

/** Planning asks for these thousands of times, and a model has only a few kinds of matmul. */
const known = new Map<string, Pipeline[]>();

/** What a kernel that multiplies f32 activations by exact weights can declare besides. */
export function emulatedMatmuls({ op, weight }: Node & { readonly weight: Weight }): Pipeline[] {
  const stored = checkpointFormat(weight);
  const own = weight.activations ? [weight.activations.format] : [];
  const key = [op, stored, ...own].join();
  if (!known.has(key)) {
    // `bf16*bf16` would round any weight whose unscaled value is not a bf16 already.
    const unscaled: Format[] = /^(bf16|fp8|nvfp4|mxfp4)/.test(stored) ? ["bf16"] : [];
    const formats = new Set([...own, ...FORMATS, ...unscaled].filter(isEmulated));
    known.set(
      key,
      [...formats].map((act) => matmulPipeline(op, act, stored)),
    );
  }
  return known.get(key) as Pipeline[];
}

/** Whether an `act_quant` has routes, and a scale for each expert. */
export function scalesByExpert({ inputs }: NodeOf<"act_quant">): boolean {
  return inputs.length > 1;
}
