import { hasTrait, type Node, type NodeOf } from "@plumbline/ir";
import type { OpWith } from "@plumbline/ir/internal";
import {
  comparePipelines,
  type Format,
  formatDifference,
  formatPipeline,
  type Pipeline,
  type Policy,
  requiredPipelines,
  stepValue,
} from "@plumbline/vocab";
import { baseOf } from "@plumbline/vocab/internal";
import { factsOf } from "./facts.js";
import type { PlannedNode } from "./plan.js";
import type { Kernel } from "./target.js";

/** A node and the kernel that runs it unless a fusion rule takes it. */
export interface Choice {
  readonly node: PlannedNode;
  readonly kernel: string;
}

export interface Selection {
  readonly choices: readonly Choice[];
  /** One line for each node that no kernel can run. */
  readonly refusals: readonly string[];
}

const spellings = new WeakMap<Pipeline, string>();

function spelt(pipeline: Pipeline): string {
  if (!spellings.has(pipeline)) spellings.set(pipeline, formatPipeline(pipeline));
  return spellings.get(pipeline) as string;
}

export function samePipeline(a: Pipeline, b: Pipeline): boolean {
  return spelt(a) === spelt(b);
}

function explain(node: Node, required: readonly Pipeline[], kernels: readonly Kernel[]): string {
  const misses = kernels.flatMap((kernel) =>
    kernel
      .declare(node)
      .flatMap((declared) => required.map((wanted) => ({ kernel, differences: comparePipelines(wanted, declared) }))),
  );
  const [nearest] = misses.sort((a, b) => a.differences.length - b.differences.length);
  if (!nearest) return `${node.name} (${node.op}): no kernel`;
  const reason = nearest.differences.map(formatDifference).join("; ") || "cannot take its shape";
  return `${node.name} (${node.op}), kernel ${nearest.kernel.id}: ${reason}`;
}

/** The best kernel whose declared pipeline the policy allows, or why there is none. */
function choose(node: Node, kernels: readonly Kernel[], policy: Policy, rows: number): Choice | string {
  const required = requiredPipelines(policy, node.op, factsOf(node), rows);
  const candidates = kernels.filter((kernel) => kernel.ops.includes(baseOf(node.op)));
  for (const kernel of candidates) {
    for (const pipeline of kernel.declare(node)) {
      if (!required.some((wanted) => samePipeline(wanted, pipeline))) continue;
      const planned = { ...node, pipeline };
      const alone = {
        kernel: kernel.id,
        nodes: [planned],
        inputs: node.inputs,
        outputs: node.width > 0 ? [node.name] : [],
      };
      if (kernel.accepts?.(alone) ?? true) return { node: planned, kernel: kernel.id };
    }
  }
  return explain(node, required, candidates);
}

/** The `act_quant` that a matmul needs. Matmuls of one value share it, unless the checkpoint gives each a scale. */
function conversionFor(matmul: NodeOf<OpWith<"matmul">>, act: Format): NodeOf<"act_quant"> {
  const { columns: length, activations } = matmul.weight;
  const [source, routes] = matmul.inputs;
  const routed = hasTrait(matmul, "routed") ? matmul : undefined;
  const width = length * (routed?.perRoute ? routed.used : 1);
  const node: NodeOf<"act_quant"> = {
    op: `act_quant:${act}`,
    name: `${source}@${act}`,
    inputs: [source],
    rows: matmul.rows,
    width,
    length,
  };
  const scales = activations?.format === act ? activations.scales : undefined;
  if (!scales) return node;
  const calibrated = { ...node, name: `${matmul.name}_input@${act}`, scales };
  if (!routed || scales.columns === 1) return calibrated;
  return { ...calibrated, inputs: [source, routes], width: length * routed.used, share: !routed.perRoute };
}

/** Gives each node a kernel, and puts an `act_quant` before the first matmul to need a value in another format. */
export function selectKernels(
  nodes: readonly Node[],
  kernels: readonly Kernel[],
  policy: Policy,
  rows: number,
): Selection {
  const choices: Choice[] = [];
  const refusals: string[] = [];
  const converted = new Set<string>();
  const record = (outcome: Choice | string): void => {
    if (typeof outcome === "string") refusals.push(outcome);
    else choices.push(outcome);
  };
  const convertInput = ({ node, kernel }: Choice): Choice => {
    const act = stepValue(node.pipeline, "act")?.format ?? "f32";
    if (act === "f32" || !hasTrait(node, "matmul")) return { node, kernel };
    const conversion = conversionFor(node, act);
    if (!converted.has(conversion.name)) record(choose(conversion, kernels, policy, rows));
    converted.add(conversion.name);
    const inputs = [conversion.name, ...node.inputs.slice(1)];
    return { node: { ...node, inputs, ...(conversion.share && { perRoute: true }) }, kernel };
  };

  for (const node of nodes) {
    const outcome = choose(node, kernels, policy, rows);
    record(typeof outcome === "string" ? outcome : convertInput(outcome));
  }
  return { choices, refusals };
}
