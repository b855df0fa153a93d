// GPT-2's last norm gives a few columns 500 times the size of the rest. A runtime that rounds the head's inputs to 8 bits,
// as llama.cpp does, then loses the rest.
import type { Node } from "@plumbline/ir";
import { withRows } from "../../formats/rescaled.js";
import { readValues, rowRuns, type Tensor } from "../../formats/tensor.js";
import type { Trials } from "../trials.js";
import { divideColumns, type Factors, medianOf, type Rescaling } from "./rescaling.js";

/** A column of up to this many times the median size does no harm. */
const HARMLESS = 16;
/** A tied head is the token table too. Its squared change may be this share of its squares: what q6_k's rounding costs. */
const MOST_CHANGE = 3e-4;

/** For each column, the mean and the mean square of all rows. */
class Moments {
  readonly means: Float64Array;
  readonly squares: Float64Array;

  constructor(
    private readonly rows: number,
    columns: number,
  ) {
    this.means = new Float64Array(columns);
    this.squares = new Float64Array(columns);
  }

  add(values: Float32Array): this {
    const { means, squares, rows } = this;
    for (let start = 0; start < values.length; start += means.length) {
      for (let column = 0; column < means.length; column++) {
        means[column] += values[start + column] / rows;
        squares[column] += values[start + column] ** 2 / rows;
      }
    }
    return this;
  }
}

/** What to divide each input by, so that the largest are as small as the head's `variances` allow. */
function factorsFor(sizes: Float64Array, variances: Float64Array): Factors {
  const allowed = MOST_CHANGE * variances.reduce((sum, variance) => sum + variance);
  const [largest, harmless] = [sizes.reduce((a, b) => Math.max(a, b)), HARMLESS * medianOf(sizes)];
  let best: [column: number, factor: number][] = [];
  for (let ceiling = largest / 2; ceiling > harmless && harmless > 0; ceiling *= 0.9) {
    const factors: typeof best = [...sizes.entries()].flatMap(([at, size]) =>
      size > ceiling ? [[at, size / ceiling]] : [],
    );
    if (factors.reduce((sum, [at, factor]) => sum + (factor - 1) ** 2 * variances[at], 0) > allowed) break;
    best = factors;
  }
  return new Map(best);
}

/**
 * A head that predicts the same from smaller inputs, if `node` is one and needs it. Each column is stretched about its
 * mean: that shifts all of a token's logits alike, and hardly moves a column that is nearly constant, as GPT-2's are.
 */
export async function balancedHead(
  { tensors, options }: Trials,
  node: Node,
  norm: Node,
  inputs: Float32Array,
): Promise<Rescaling | undefined> {
  if (node.op !== "lm_head" || node.name !== "logits" || norm.op !== "layer_norm") return;
  const head = tensors.get(node.weight.name) as Tensor;
  const { rows, columns } = head;
  const sizes = new Moments(inputs.length / columns, columns).add(inputs).squares.map(Math.sqrt);
  const own = new Moments(rows, columns);
  for (const run of rowRuns(head, 0, rows)) own.add(await readValues(head, ...run));
  const { means, squares } = own;
  const factors = factorsFor(
    sizes,
    squares.map((square, column) => square - means[column] ** 2),
  );
  if (factors.size === 0) return;

  options.onNotice?.(
    `${norm.weight.name} gives outliers that 8-bit activations cannot hold: moving their scale into ${head.name}.`,
  );
  const stretched = withRows(head, (values) => {
    for (const [at, factor] of factors) values[at] = means[at] + factor * (values[at] - means[at]);
  });
  const shrunk = (norm.bias ? [norm.weight, norm.bias] : [norm.weight]).map(({ name }) =>
    withRows(tensors.get(name) as Tensor, (values) => divideColumns(values, columns, factors)),
  );
  // An adapter has this name for the head, tied or not.
  return { factors, tensors: [stretched, ...shrunk], move: ["output.weight", [...factors]] };
}
