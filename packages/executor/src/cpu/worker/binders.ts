// Kept apart from the kernels' declarations, so that a page does not fetch this code twice: only a worker runs it.
import type { Group } from "../../plan/plan.js";
import type { Site } from "../context/site.js";
import type { Phase } from "../context/team.js";
import { bindAttention } from "../kernels/attention.js";
import { expertsPhase } from "../kernels/experts.js";
import { bindIndexer } from "../kernels/indexer.js";
import { bindProject } from "../kernels/project.js";
import { bindRecurrent } from "../kernels/recurrent.js";
import { rowsPhase } from "../kernels/rows.js";
import { bindSample } from "../kernels/sample.js";

/** By a kernel's id, the phases that run a group. Threads meet between one and the next. */
export const BINDERS: Readonly<Record<string, (group: Group, site: Site) => Phase[]>> = {
  project: bindProject,
  experts: (group, site) => [expertsPhase(group, site)],
  attention: bindAttention,
  indexer: bindIndexer,
  recurrent: bindRecurrent,
  sample: bindSample,
  rows: (group, site) => [rowsPhase(group.nodes, site)],
};
