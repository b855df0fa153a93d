// Ops that move values, and add no error.

import type { NodeOf } from "@plumbline/ir";
import { embeddingAt } from "../../backend/rows.js";
import { type Bounded, exact } from "../bounded.js";
import { type ReferenceOp, type Rule, rowByRow } from "../op.js";

/** Which of its input's values a split keeps. */
function isKept({ first, size, stride }: NodeOf<"split">): (value: number, index: number) => boolean {
  return (_, index) => index % stride >= first && index % stride < first + size;
}

function concat(a: Float32Array, b: Float32Array): Float32Array {
  return Float32Array.from([...a, ...b]);
}

export function concatBound(a: Bounded, b: Bounded): Bounded {
  return { values: concat(a.values, b.values), errors: Float64Array.from([...a.errors, ...b.errors]) };
}

export const splitOp: ReferenceOp<"split"> = {
  compute: rowByRow((node, [x]) => x.filter(isKept(node))),
  bound: rowByRow((node, [{ values, errors }]) => ({
    values: values.filter(isKept(node)),
    errors: errors.filter(isKept(node)),
  })),
};

/** An op whose result has, in each place, the value that `sourceOf` numbers among its operands side by side. */
function gathering<Op extends "concat" | "repeat">(
  sourceOf: (node: NodeOf<Op>, index: number) => number,
): ReferenceOp<Op> {
  const gathered = (node: NodeOf<Op> & { width: number }, operands: readonly Iterable<number>[]): number[] => {
    const all = operands.flatMap((operand) => [...operand]);
    return Array.from({ length: node.width }, (_, index) => all[sourceOf(node, index)]);
  };
  return {
    compute: rowByRow((node, inputs) => Float32Array.from(gathered(node, inputs))),
    bound: rowByRow((node, inputs) => ({
      values: Float32Array.from(
        gathered(
          node,
          inputs.map(({ values }) => values),
        ),
      ),
      errors: Float64Array.from(
        gathered(
          node,
          inputs.map(({ errors }) => errors),
        ),
      ),
    })),
  };
}

export const concatOp = gathering<"concat">(({ seam, runs = 1, width }, index) => {
  const size = width / runs;
  const [run, place] = [Math.floor(index / size), index % size];
  return place < seam ? run * seam + place : runs * seam + run * (size - seam) + place - seam;
});

export const repeatOp = gathering<"repeat">(
  ({ size, times }, index) => Math.floor(index / (size * times)) * size + (index % size),
);

/** A copy is of the row itself, which is in both row sets. */
export const copyOp: ReferenceOp<"copy"> = { compute: rowByRow((_, [x]) => x), bound: rowByRow((_, [x]) => x) };

function receiving<Value>(from: (row: Float32Array) => Value): Rule<"receive", Value> {
  return (node, rows, { given = {} }) =>
    rows.map(({ span, position }, index) =>
      from(
        embeddingAt(node, span, position) ?? given[node.name].subarray(index * node.width, (index + 1) * node.width),
      ),
    );
}

export const receiveOp: ReferenceOp<"receive"> = { compute: receiving((row) => row), bound: receiving(exact) };
