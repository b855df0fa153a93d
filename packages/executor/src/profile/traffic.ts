import { isOp, type Node, weightsOf, windowOf } from "@plumbline/ir";
import { PAGE_TOKENS, type Span } from "../backend/backend.js";
import { stateName } from "../backend/recurrence.js";
import { storedBytes } from "../backend/weight-bytes.js";
import { memoryOf } from "../cascade/sizing.js";
import type { Group, Plan, PlannedNode, Stage } from "../plan/plan.js";

function sum(numbers: readonly number[]): number {
  return numbers.reduce((a, b) => a + b, 0);
}

/** The share of a node's weights that this many rows read. Experts are taken to be chosen evenly. */
function weightShare(node: Node, rows: number): number {
  if (isOp(node, "embed")) return Math.min(1, rows / node.weight.rows);
  return isOp(node, "expert_gate_up", "expert_down") ? 1 - (1 - node.used / node.experts) ** rows : 1;
}

/** What a node reads and writes of a cache or a recurrent state. */
function keptBytes(node: Node, span: Span, plan: Plan, nodes: ReadonlyMap<string, PlannedNode>): number {
  const memoryFor = (name: string): Readonly<Record<string, number>> =>
    memoryOf({ nodes: [nodes.get(name) as Node], outputs: [] }, plan);
  const positionBytes = (name: string): number => memoryFor(name).cache / (plan.limits.pages * PAGE_TOKENS);
  const { tokens, position } = span;
  if (node.op === "kv_write") return tokens.length * positionBytes(node.name);
  if (node.op === "paged_attention") {
    return (tokens.length + Math.min(position, windowOf(node.mask) - 1)) * positionBytes(node.inputs[1]);
  }
  const state = node.op !== "state_snapshot" && stateName(node);
  return state ? (2 * (memoryFor(state).state ?? 0)) / plan.limits.sequences : 0;
}

/** The least that a group must move in a step of one span: each weight, input, output and cache entry once. */
export function bytesMoved(
  group: Group,
  stage: Stage,
  span: Span,
  plan: Plan,
  nodes: ReadonlyMap<string, PlannedNode>,
): number {
  const rows = stage.rows === "tokens" ? span.tokens.length : span.outputs;
  const valueBytes = (name: string): number => {
    const { bytes, width } = stage.slots[name];
    return isOp(nodes.get(name) as Node, "act_quant") ? bytes / stage.maxRows : 4 * width;
  };
  const own = group.nodes.map(
    (node) => weightShare(node, rows) * sum(weightsOf([node]).map(storedBytes)) + keptBytes(node, span, plan, nodes),
  );
  return Math.round(sum(own) + rows * sum([...group.inputs, ...group.outputs].map(valueBytes)));
}
