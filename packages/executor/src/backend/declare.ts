// How a kernel states its pipelines. Nothing here has a default, or looks at what a policy requires.

import { type Node, type NodeOf, opsWith } from "@plumbline/ir";
import { checkpointFormat, type OpWith } from "@plumbline/ir/internal";
import { type Format, type Pipeline, pipelineOf, stepsOf } from "@plumbline/vocab";
import { type BaseOp, baseOf, embedPipeline, isQuantized, type Precision } from "@plumbline/vocab/internal";
import { emulatedMatmuls } from "./emulation.js";
import { hasIntegerLevels } from "./weight-bytes.js";

/** A value for each step of an op. */
type Spellings = Parameters<typeof pipelineOf>[1];

/** For each op that a kernel runs, alone or fused: its pipeline, its variants' pipelines, or what gives them. */
export type Declarations = {
  readonly [Op in BaseOp]?: Spellings | readonly Spellings[] | ((node: NodeOf<Op>) => readonly Pipeline[]);
};

/** A kernel's `declare`. An op that the table lacks has no pipeline, so the planner never gives it to the kernel. */
export function declaring(table: Declarations): (node: Node) => readonly Pipeline[] {
  return (node) => {
    const entry = table[baseOf(node.op)] ?? [];
    return typeof entry === "function" ? entry(node as never) : [entry].flat().map((each) => pipelineOf(node.op, each));
  };
}

export function declareEmbed(node: NodeOf<"embed">): Pipeline[] {
  return [embedPipeline(checkpointFormat(node.weight))];
}

/** One way in which a kernel multiplies: the activations that it takes, what it makes of the weights, and its sums. */
interface MatmulVariant {
  readonly act: Format;
  readonly operand: Precision;
  readonly accumulate: Precision;
}

/** Every matmul in these variants, best first. Scales are applied in f32. */
export function matmulsIn(...variants: MatmulVariant[]): Declarations {
  const declare = (node: NodeOf<OpWith<"matmul">>): Pipeline[] => {
    const stored = checkpointFormat(node.weight);
    return variants.flatMap(({ act, operand, accumulate }) => {
      if (operand.startsWith("i") && !hasIntegerLevels(node.weight)) return [];
      const own = pipelineOf(node.op, {
        input: act,
        ...(stepsOf(node.op).includes("gather") && { gather: act }),
        act,
        weight: `${stored}->${operand}`,
        mma: `${operand}*${operand}`,
        accumulate,
        scale: isQuantized(act) || isQuantized(stored) ? "f32" : "none",
      });
      // An emulated format is kept as f32, so whatever multiplies and sums in f32 takes it too.
      return act === "f32" && accumulate === "f32" ? [own, ...emulatedMatmuls(node)] : [own];
    });
  };
  return Object.fromEntries(opsWith("matmul").map((op) => [op, declare]));
}
