import type { Node } from "@plumbline/ir";
import type { RowSet } from "@plumbline/ir/internal";
import type { Pipeline, Policy } from "@plumbline/vocab";

/** A node with the pipeline that the policy required and its kernel declared. */
export type PlannedNode = Node & { readonly pipeline: Pipeline };

/** `bit_identical`: the unfused bytes. `reference`: within the chain's error bound. `differs`: opt-in. */
export type FusionClass = "bit_identical" | "reference" | "differs";

/** The nodes that one kernel runs, each after its inputs. */
export interface Group {
  readonly kernel: string;
  /** The fusion rule that formed it, if any. */
  readonly rule?: string;
  readonly class?: FusionClass;
  readonly nodes: readonly PlannedNode[];
  /** The values that it reads from earlier groups, in order of first use. Caches are not listed. */
  readonly inputs: readonly string[];
  /** The values that it must store. The rest never leave the kernel. */
  readonly outputs: readonly string[];
}

/**
 * Where a value lives: rows side by side with no padding, from `offset` (a multiple of 256). A group's outputs
 * share one buffer, which holds none of its inputs. A converted activation takes `Target.activationBytes`.
 */
export interface Slot {
  readonly buffer: number;
  readonly offset: number;
  readonly bytes: number;
  readonly width: number;
}

/** The segment that is a plan's MTP head. A step runs it alone, on one row from each span. */
export const MTP_SEGMENT = -1;

/** How one row set's nodes run when a step has from `minRows` to `maxRows` of those rows. */
export interface Stage {
  /** In the plan of one device of a partition, the segment that it belongs to. */
  readonly segment?: number;
  readonly rows: RowSet;
  readonly minRows: number;
  readonly maxRows: number;
  readonly groups: readonly Group[];
  /** Every value that the groups read or store. */
  readonly slots: Readonly<Record<string, Slot>>;
}

/** The most that one step, and one sequence, may hold. */
export interface Limits {
  readonly tokens: number;
  /** The most token rows in a step with no image, where `tokens` is higher for the sake of one that cannot be cut. */
  readonly chunk?: number;
  readonly outputs: number;
  readonly sequences: number;
  /** Positions in a sequence. */
  readonly context: number;
  /** Cache pages across all sequences. The cache grows toward this as pages are used. */
  readonly pages: number;
  /** Caches that keep only a window may have pools of their own: by the positions kept, the pages in each. */
  readonly windows?: Readonly<Record<number, number>>;
  /** How many windows such a pool is planned with, for each context's worth of `pages`. By default one. */
  readonly plannedWindows?: number;
  /** Set if no cache is read once the next has been written, so that all can lie in the same memory. */
  readonly overlaysCaches?: boolean;
}

export interface Plan {
  readonly version: 1;
  readonly backend: string;
  readonly policy: Policy;
  readonly limits: Limits;
  readonly stages: readonly Stage[];
  /** The size in bytes of each activation buffer. All stages share them. */
  readonly buffers: readonly number[];
  /** The values that can be read after a step. Each has the same slot in every stage. */
  readonly outputs: Readonly<Record<string, Slot & { readonly rows: RowSet }>>;
  /** If some experts or layers stay on the CPU, its plan for them. */
  readonly offloaded?: Plan;
  readonly digest: string;
}

/** The stages that a step runs, in order: one for its token rows, then one for its output rows if it has any. */
export function stagesFor(plan: Plan, counts: Readonly<Record<RowSet, number>>, segment?: number): Stage[] {
  return plan.stages.filter(
    (stage) => stage.segment === segment && stage.minRows <= counts[stage.rows] && counts[stage.rows] <= stage.maxRows,
  );
}

/** Every node of the plan, once for each stage that runs it. */
export function nodesOf(plan: Plan): PlannedNode[] {
  return plan.stages.flatMap((stage) => stage.groups.flatMap((group) => group.nodes));
}
