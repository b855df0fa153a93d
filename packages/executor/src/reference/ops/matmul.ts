import type { Node, NodeOf } from "@plumbline/ir";
import { type Pipeline, stepValue } from "@plumbline/vocab";
import { asInt8, type Bounded, exact, reach, roundings, storedError, TINY, unknown } from "../bounded.js";
import { dot, nonZeros } from "../math.js";
import { type DenseMatmul, operands, type ReferenceOp, type Row, type WeightRows } from "../op.js";
import { INT13, roundToF16, roundToInt8 } from "../rounding.js";
import { offsetReach, weightError } from "../weight-error.js";

/** Roundings in a matmul beside its sum's: the scales of both operands, the bias, and the reference's own. */
const TERM_ROUNDINGS = 6;

/** `int13/g128` activations meet weights that are rounded as they are. */
function isInt13(pipeline: Pipeline): boolean {
  return stepValue(pipeline, "act")?.format === "int13/g128";
}

/** A row of weights as the pipeline multiplies it. */
function operandOf(pipeline: Pipeline, decoded: Float32Array): Float32Array {
  if (isInt13(pipeline)) return roundToInt8(decoded, ...INT13);
  return stepValue(pipeline, "weight")?.operand === "f16" ? decoded.map(roundToF16) : decoded;
}

/**
 * Each row of `xs` times the chosen rows of the matrix, by default all. It takes many rows so that a weight is decoded
 * once. `xs` is already rounded to the pipeline's activation format, by `actQuant`.
 */
export function matmul(
  node: NodeOf<DenseMatmul>,
  pipeline: Pipeline,
  xs: readonly Float32Array[],
  weights: WeightRows,
  chosen: readonly number[] = Array.from({ length: node.weight.rows }, (_, row) => row),
): Float32Array[] {
  const bias = node.bias && weights(node.bias, 0);
  const outs = xs.map(() => new Float32Array(chosen.length));
  for (const [column, row] of chosen.entries()) {
    const w = operandOf(pipeline, weights(node.weight, row));
    for (let i = 0; i < xs.length; i++) outs[i][column] = dot(xs[i], w) + (bias?.[row] ?? 0);
  }
  return outs;
}

/** Only non-zero terms round. The outputs of weight rows that are not chosen get an infinite error. */
export function matmulBound(
  node: NodeOf<DenseMatmul>,
  pipeline: Pipeline,
  xs: readonly Bounded[],
  weights: WeightRows,
  chosen: readonly number[] = Array.from({ length: node.weight.rows }, (_, row) => row),
): Bounded[] {
  const inF16 = stepValue(pipeline, "weight")?.operand === "f16";
  const bias = node.bias && weights(node.bias, 0);
  const terms = xs.map(nonZeros);
  // The reference is spared the columns in which every row has a zero.
  const used = [...new Set(terms.flat())].sort((a, b) => a - b);
  const gathered = (row: Float32Array): Float32Array => new Float32Array(used.map((i) => row[i]));
  const inputs = xs.map((x) => gathered(x.values));
  const outs = xs.map(() => unknown(node.width));
  for (const row of chosen) {
    const w = weights(node.weight, row);
    const offset = offsetReach(node.weight, w);
    const operand = operandOf(pipeline, w);
    const doubts = isInt13(pipeline) ? asInt8(exact(w), operand, ...INT13).errors : undefined;
    const usedOperand = gathered(operand);
    for (const [index, x] of xs.entries()) {
      let magnitude = Math.abs(bias?.[row] ?? 0);
      let whole = Number.isInteger(magnitude);
      let inherited = 0;
      let count = 0;
      for (const i of terms[index]) {
        const size = Math.abs(operand[i]);
        if (size + offset === 0 && !doubts?.[i]) continue;
        const error = doubts?.[i] ?? weightError(node.weight, w[i], offset, inF16);
        inherited += x.errors[i] * size + reach(x, i) * error;
        magnitude += reach(x, i) * (size + error + offset);
        whole &&= Number.isInteger(x.values[i]) && Number.isInteger(size);
        count += offset > 0 ? 2 : 1;
      }
      const isExact = count === 0 || (whole && inherited === 0 && magnitude <= 2 ** 24);
      const own = roundings(count + TERM_ROUNDINGS) * magnitude + (count + 1) * TINY;
      outs[index].values[row] = dot(inputs[index], usedOperand) + (bias?.[row] ?? 0);
      outs[index].errors[row] = storedError(outs[index].values[row], isExact ? 0 : inherited + own);
    }
  }
  return outs;
}

function firstOperands<Value>(node: Node, rows: readonly Row<Value>[]): Value[] {
  return rows.map((row) => operands(node, row)[0]);
}

export const matmulOp: ReferenceOp<DenseMatmul> = {
  compute: (node, rows, { weights }) => matmul(node, node.pipeline, firstOperands(node, rows), weights),
  bound: (node, rows, { weights, chosen }) =>
    matmulBound(node, node.pipeline, firstOperands(node, rows), weights, chosen?.(node)),
};
