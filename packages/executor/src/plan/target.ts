import type { Node } from "@plumbline/ir";
import type { Format, Pipeline } from "@plumbline/vocab";
import type { BaseOp } from "@plumbline/vocab/internal";
import type { OptIn } from "./opt-in.js";
import type { FusionClass, Group } from "./plan.js";

/** Row counts, both ends included. */
export type RowRange = readonly [min: number, max: number];

export interface Kernel {
  readonly id: string;
  /** The ops that it can run as a group of one. Through a fusion rule it may run others. */
  readonly ops: readonly BaseOp[];
  /** Any row count, if absent. */
  readonly rows?: RowRange;
  /**
   * The pipelines in which it can run this node, best first: more than one only if it has a variant for each
   * (say, each cache format). They state what the kernel does, and are never derived from the policy.
   */
  declare(node: Node): readonly Pipeline[];
  /** Whether it can run these nodes as they are wired and shaped. Yes, if absent. */
  accepts?(group: Group): boolean;
}

/** One place in a chain: an op, or a choice of ops. */
export type Link = BaseOp | { readonly oneOf: readonly BaseOp[]; readonly optional?: boolean };

export function maybe(...oneOf: BaseOp[]): Link {
  return { oneOf, optional: true };
}

export type FusionRule = Pattern &
  ({ readonly class: Exclude<FusionClass, "differs"> } | { readonly class: "differs"; readonly optIn: OptIn });

interface Pattern {
  readonly id: string;
  /**
   * The ops in the order in which the kernel runs them. Each node feeds a later one, or works beside it: on the same
   * input, or for the same reader. Where they stand in the graph's list does not matter.
   */
  readonly chain: readonly Link[];
  readonly kernel: string;
  readonly rows?: RowRange;
  /** Higher priorities take their nodes first. */
  readonly priority: number;
}

/** All that the planner knows about a backend. */
export interface Target {
  readonly name: string;
  /** Best first. */
  readonly kernels: readonly Kernel[];
  readonly rules: readonly FusionRule[];
  /** Whether to leave out the last layer's work for rows whose result is not wanted, at the price of a copy more. */
  readonly takesWantedRowsEarly?: boolean;
  /** The size of an `act_quant` node's result, whose layout is the backend's own. */
  activationBytes(format: Format, rows: number, width: number): number;
}
