import { hasTrait, isOp, type Node, weightsOf } from "@plumbline/ir";
import { reachOf } from "@plumbline/ir/internal";
import type { Span } from "../backend/backend.js";
import { positionBytes, readsCache } from "../backend/cache-format.js";
import { sequenceBytes, stateName } from "../backend/recurrence.js";
import { storedBytes } from "../backend/weight-bytes.js";
import type { Group, Plan, PlannedNode, Stage } from "../plan/plan.js";

function sum(numbers: readonly number[]): number {
  return numbers.reduce((a, b) => a + b, 0);
}

/** The share of a node's weights that this many rows read. Experts are taken to be chosen evenly. */
function weightShare(node: Node, rows: number): number {
  if (isOp(node, "embed")) return Math.min(1, rows / node.weight.rows);
  return hasTrait(node, "routed") ? 1 - (1 - node.used / node.experts) ** rows : 1;
}

/** How many keys a node reads of those before a span. */
function earlierKeys(node: Node, position: number): number {
  if (node.op === "index_scores") return Math.floor(position / node.block);
  if (node.op !== "paged_attention") return 0;
  const { mask, selection } = node;
  return Math.min(position, selection ? selection.count * selection.block : reachOf(mask).before);
}

/** What a node reads and writes of a cache or a recurrent state. */
function keptBytes(node: Node, span: Span, plan: Plan, nodes: ReadonlyMap<string, PlannedNode>): number {
  const { tokens, position } = span;
  const cache = nodes.get(readsCache(node) ? node.inputs[1] : node.name);
  if (cache?.op === "kv_write") {
    return (tokens.length + earlierKeys(node, position)) * positionBytes(cache);
  }
  const state = node.op !== "state_snapshot" && stateName(node);
  return state ? 2 * sequenceBytes([nodes.get(state) as Node], plan.policy.state) : 0;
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
