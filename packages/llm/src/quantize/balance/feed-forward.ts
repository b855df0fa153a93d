// In most Llamas, a neuron or two of an early layer give a passage's first token a value in the thousands. Their column of
// the down matrix is tiny but for a few rows, so it rounds to zero at any scale that suits its neighbours.
import { columnSquares, type Samples } from "@plumbline/codecs/internal/feedback";
import { withColumnsMultiplied, withRowsDivided } from "../../formats/rescaled.js";
import { readValues, rowRuns, type Tensor } from "../../formats/tensor.js";
import { medianOf, type Rescaling } from "./rescaling.js";

/** A column is an outlier if its inputs have this many times the mean square. */
const OUTLIER = 32;
/** This leaves a 64th of the squared error. More would only coarsen the blocks of the few large weights. */
const MOST_FACTOR = 8;

/** The median magnitude of each of these columns, and that of a sample of all weights. */
async function magnitudesOf(matrix: Tensor, chosen: readonly number[]): Promise<{ own: number[]; usual: number }> {
  const { rows, columns } = matrix;
  const own = chosen.map(() => new Float32Array(rows));
  const diagonal = new Float32Array(rows);
  for (const [first, count] of rowRuns(matrix, 0, rows)) {
    const values = await readValues(matrix, first, count);
    for (let row = first, start = 0; row < first + count; row++, start += columns) {
      for (const [index, column] of chosen.entries()) own[index][row] = Math.abs(values[start + column]);
      diagonal[row] = Math.abs(values[start + (row % columns)]);
    }
  }
  return { own: own.map(medianOf), usual: medianOf(diagonal) };
}

/** Raises each such column of `down` toward the usual size, and lowers its row of `up`: by a power of two, which is exact. */
export async function balancedFeedForward(up: Tensor, down: Tensor, samples: Samples): Promise<Rescaling | undefined> {
  const squares = columnSquares(samples);
  const least = (OUTLIER * squares.reduce((sum, square) => sum + square)) / squares.length;
  const outliers = [...squares.keys()].filter((column) => squares[column] > least);
  if (outliers.length === 0) return;
  const { own, usual } = await magnitudesOf(down, outliers);
  const factors = new Map<number, number>();
  for (const [index, column] of outliers.entries()) {
    const factor = Math.min(MOST_FACTOR, 2 ** Math.floor(Math.log2(usual / own[index])));
    if (factor > 1) factors.set(column, factor);
  }
  if (factors.size === 0) return;

  const listed = [...factors];
  const tensors = [withRowsDivided(up, listed), withColumnsMultiplied(down, listed)];
  return { factors, tensors, move: [down.name, listed, up.name] };
}
