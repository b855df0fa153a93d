import type { Group, Limits } from "../../plan/plan.js";
import type { Kernel } from "../../plan/target.js";
import type { Site } from "../worker/site.js";
import type { Phase } from "../worker/team.js";

/** The planner reads a kernel's declarations on the host; each worker binds it. */
export interface CpuKernel extends Kernel {
  /** The memory that each thread needs at `Bank.scratch`. */
  scratchBytes?(group: Group): number;
  /** The memory that the threads share at `Workspace.exchangeAt`. */
  exchangeBytes?(group: Group, limits: Limits): number;
  /** The phases that run the group. Threads meet between one and the next. */
  bind(group: Group, site: Site): Phase[];
}
