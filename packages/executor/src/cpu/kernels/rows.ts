import type { PlannedNode } from "../../plan/plan.js";
import type { Site } from "../context/site.js";
import type { Phase } from "../context/team.js";
import type { CpuKernel } from "./kernel.js";
import { bindRowOps } from "./row-ops.js";
import { declareRowOp, ROW_OPS } from "./row-pipelines.js";

/** Shares out rows, or equal parts of rows, and runs all of `nodes` on each. */
export function rowsPhase(nodes: readonly PlannedNode[], site: Site, parts = 1): Phase {
  const run = bindRowOps(nodes, site, parts);
  return {
    items: (batch) => (nodes.length === 0 ? 0 : batch[nodes[0].rows].length * parts),
    run(batch, first, end) {
      for (let item = first; item < end; item++) run(batch, Math.floor(item / parts), item % parts);
    },
  };
}

/** Any op that works on a row at a time. */
export const rows: CpuKernel = {
  id: "rows",
  ops: ROW_OPS,
  declare: declareRowOp,
};
