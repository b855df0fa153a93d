// The reference with an error bound for every value, derived from each node's pipeline and WGSL's stated accuracy.
// Inputs carry bounds too, so the bound of a chain, fused or not, is the composition of its nodes'.

import type { Span } from "../backend/backend.js";
import { type Plan, type PlannedNode, stagesFor } from "../plan/plan.js";
import type { Bounded } from "./bounded.js";
import { type CacheEntry, type Context, type Row, rowsFor, rowsOf } from "./op.js";
import { referenceOf } from "./ops/index.js";

export { type Bounded, exact, firstViolation } from "./bounded.js";
export { rowsOf } from "./op.js";

export type BoundedRow = Row<Bounded>;
export type BoundedEntry = CacheEntry<Bounded>;
export type Evaluation = Context<Bounded>;

/** Adds each node's result to the rows that it runs on. They already hold any input that no node here computes. */
export function evaluateNodes(
  nodes: readonly PlannedNode[],
  rows: readonly BoundedRow[],
  evaluation: Evaluation,
): void {
  for (const node of nodes) {
    const own = rowsFor(node, rows);
    for (const [index, result] of referenceOf(node).bound(node, own, evaluation).entries())
      own[index].values.set(node.name, result);
  }
}

/** Runs a whole step of any backend's plan, in that plan's pipelines. */
export function evaluateStep(plan: Plan, spans: readonly Span[], evaluation: Evaluation): BoundedRow[] {
  const rows = rowsOf(spans);
  const stages = stagesFor(plan, { tokens: rows.length, outputs: rows.filter((row) => row.isOutput).length });
  const nodes = stages.flatMap((stage) => stage.groups.flatMap((group) => group.nodes));
  evaluateNodes(nodes, rows, evaluation);
  return rows;
}
