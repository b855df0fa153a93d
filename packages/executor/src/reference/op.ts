// What the reference has for each op: its value in f64, and that value with a bound on a right kernel's error.

import type { Node, NodeOf, Weight } from "@plumbline/ir";
import type { OpWith } from "@plumbline/ir/internal";
import type { Span, Step } from "../backend/backend.js";
import type { PlannedNode } from "../plan/plan.js";
import type { Bounded } from "./bounded.js";

/** Yields one row of a weight, decoded. */
export type WeightRows = (weight: Weight, row: number) => Float32Array;

/** What a KV cache holds for one position. */
export interface CacheEntry<Value = Float32Array> {
  readonly key: Value;
  readonly value: Value;
}

/** One token of a step. `Value` is a plain row of numbers, or a `Bounded` one. */
export interface Row<Value> {
  readonly span: Span;
  readonly token: number;
  readonly position: number;
  readonly isOutput: boolean;
  /** By name: the inputs that the caller gives, and each node's result. A doubtful token has an infinite error. */
  readonly values: Map<string, Value>;
  /** The `values` of each row of its span. */
  readonly spanValues: readonly Map<string, Value>[];
}

export interface Context<Value> {
  readonly weights: WeightRows;
  /** For each `kv_write`, its entries by `cacheIndex`. Pass the same map from step to step. */
  readonly caches: Map<string, CacheEntry<Value>[]>;
  /** For each `state_snapshot`, its states by sequence. Likewise. */
  readonly states: Map<string, Value[]>;
  readonly given?: Step["given"];
  /** The weight rows to bound in a matmul; all, if absent. The other outputs get an infinite error. */
  chosen?(node: NodeOf<DenseMatmul>): readonly number[];
  /** Likewise, the query heads to bound in attention. */
  chosenHeads?(node: NodeOf<"paged_attention">): readonly number[];
}

export type DenseMatmul = OpWith<"dense">;

/** Yields the node's value for each row, or none if it has no width. */
export type Rule<Op extends string, Value> = (
  node: NodeOf<Op> & PlannedNode,
  rows: readonly Row<Value>[],
  context: Context<Value>,
) => Value[];

export interface ReferenceOp<Op extends string> {
  /** Arithmetic is f64; storing into a Float32Array is the rounding. */
  readonly compute: Rule<Op, Float32Array>;
  /** What the inputs' errors become, plus the kernel's own roundings and the reference's last one. */
  readonly bound: Rule<Op, Bounded>;
}

/** Those of a step's rows that a node has. */
export function rowsFor<Value>(node: Node, rows: readonly Row<Value>[]): readonly Row<Value>[] {
  return node.rows === "tokens" ? rows : rows.filter((row) => row.isOutput);
}

export function operands<Value>({ inputs }: Node, row: Row<Value>): Value[] {
  return inputs.map((name) => row.values.get(name) as Value);
}

/** `Op` follows from where the rule is put: to infer it from a union of nodes takes the compiler seconds a call. */
export function rowByRow<Op extends string, Value>(
  compute: (
    node: NoInfer<NodeOf<Op> & PlannedNode>,
    inputs: Value[],
    context: Context<Value>,
    row: Row<Value>,
  ) => Value,
): Rule<Op, Value> {
  return (node, rows, context) => rows.map((row) => compute(node, operands(node, row), context, row));
}

/** A step's token rows, with any values that are `known`. The spans hold real tokens, never `LAST_SAMPLED`. */
export function rowsOf<Value = Bounded>(
  spans: readonly Span[],
  known: readonly Map<string, Value>[] = [],
): Row<Value>[] {
  let row = 0;
  return spans.flatMap((span) => {
    const spanValues = span.tokens.map(() => known[row++] ?? new Map());
    return span.tokens.map((token, index) => ({
      span,
      token,
      position: span.position + index,
      isOutput: index >= span.tokens.length - span.outputs,
      values: spanValues[index],
      spanValues,
    }));
  });
}
