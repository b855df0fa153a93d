// Turns a matrix's inputs into error feedback, by a Cholesky factor of their second moments, as GPTQ does.
import type { Crew } from "./crew.js";
import { type Feedback, roundingOrder, SPAN, sharesFrom, sharesLength } from "./feedback.js";
import { factorLines, type Product, type View, viewAt } from "./kernels.js";
import { addProductOnCascade, addProductOnCpu } from "./products.js";

export interface Samples {
  /** Finite rows that the matrix multiplies, side by side. */
  readonly inputs: Float32Array;
  /** A multiple of 32. */
  readonly columns: number;
  /** How many rows each counts as; 1 by default. */
  readonly emphasis?: Float32Array;
}

/** Lines of the factor that are finished at once. */
const BAND = 128;
/**
 * Moments of few samples fit those samples alone. So each column's square is raised by a share of itself, and by as
 * much of the mean square. The share is `perColumn` times the columns for each sample, within these limits.
 */
const DAMPING = { perColumn: 1.5, least: 0.05, most: 4 };

/** Rows that are looked at to find which columns matter, besides those with emphasis. */
const GLANCE = 2048;

/** What makes a row count as its emphasis says, whatever its size: a few tokens' activations would drown the rest. */
function weightOf({ inputs, columns, emphasis }: Samples, row: number): number {
  let [even, odd] = [0, 0];
  for (let at = row * columns, end = at + columns; at < end; at += 2) {
    even += inputs[at] * inputs[at];
    odd += inputs[at + 1] * inputs[at + 1];
  }
  return even + odd === 0 ? 0 : (emphasis?.[row] ?? 1) / (even + odd);
}

/** An estimate of the moments' diagonal. */
export function columnSquares(samples: Samples): Float64Array {
  const { inputs, columns, emphasis } = samples;
  const step = Math.ceil(inputs.length / columns / GLANCE);
  const squares = new Float64Array(columns);
  for (let row = 0, start = 0; start < inputs.length; row++, start += columns) {
    const isPlain = (emphasis?.[row] ?? 1) === 1;
    if (isPlain && row % step !== 0) continue;
    const weight = weightOf(samples, row) * (isPlain ? step : 1);
    for (let column = 0; column < columns; column++) {
      squares[column] += inputs[start + column] * inputs[start + column] * weight;
    }
  }
  return squares;
}

/** Inputs that are copied at once. */
const RUN = 2048;

/** The upper half of the moments, with the last column to be rounded first; and how many inputs are not zero. */
async function momentsOf(crew: Crew, samples: Samples, places: Uint32Array): Promise<{ moments: View; count: number }> {
  const { inputs, columns } = samples;
  const rows = inputs.length / columns;
  const reversed = Int32Array.from(places).reverse();
  const moments = { values: crew.floats(columns * columns), stride: columns };
  const run = { values: crew.floats(Math.min(RUN, rows) * columns), stride: columns };
  let count = 0;
  for (let first = 0; first < rows; first += RUN) {
    const depth = Math.min(RUN, rows - first);
    for (let line = 0; line < depth; line++) {
      const scale = Math.sqrt(weightOf(samples, first + line));
      if (scale > 0) count++;
      gather(run.values.subarray(line * columns), inputs.subarray((first + line) * columns), reversed, scale);
    }
    const shape = { depth, rows: columns, columns, sign: 1, coarse: true, upper: true } as const;
    await addProductOnCascade(crew, "input moments", { to: moments, a: run, b: run, ...shape });
  }
  return { moments, count: Math.max(1, count) };
}

function gather(to: Float32Array, from: Float32Array, places: Int32Array, scale: number): void {
  for (let index = 0; index < places.length; index++) to[index] = scale * from[places[index]];
}

/** The upper factor R, in place. A span of lines loses the products of all earlier spans at once; then band by band. */
async function factor(crew: Crew, matrix: View, size: number): Promise<void> {
  const update = (first: number, height: number, from: number): Product => {
    const above = viewAt(matrix, from, first);
    const shape = { depth: first - from, rows: Math.min(height, size - first), columns: size - first };
    return { to: viewAt(matrix, first, first), a: above, b: above, ...shape, sign: -1, coarse: false, upper: true };
  };
  for (let first = 0; first < size; first += BAND) {
    const span = first - (first % SPAN);
    if (first === span) await addProductOnCascade(crew, "Cholesky update", update(span, SPAN, 0));
    const band = update(first, BAND, span);
    await addProductOnCpu(crew, band);
    factorLines(band.to, band.rows, band.columns);
  }
}

/** A line of R runs from a column to those that are rounded before it. */
function feedbackOf(crew: Crew, { values, stride }: View, places: Uint32Array): Feedback {
  const size = places.length;
  const weights = new Float32Array(size);
  const shares = crew.floats(sharesLength(size));
  for (let column = 0; column < size; column++) {
    const diagonal = (size - 1 - column) * (stride + 1);
    const inverse = 1 / values[diagonal];
    const own = sharesFrom({ places, weights, shares }, column);
    weights[column] = values[diagonal] ** 2;
    for (let earlier = 0; earlier < column; earlier++) {
      own.values[earlier * own.stride] = values[diagonal + column - earlier] * inverse;
    }
  }
  const greatest = weights.reduce((a, b) => Math.max(a, b));
  return { places, weights: weights.map((weight) => weight / greatest), shares };
}

export async function fitFeedback(samples: Samples, crew: Crew): Promise<Feedback> {
  const { columns } = samples;
  const places = roundingOrder(columnSquares(samples));
  const { moments, count } = await momentsOf(crew, samples, places);
  const share = Math.min(DAMPING.most, Math.max(DAMPING.least, (DAMPING.perColumn * columns) / count));
  for (let at = 0; at < columns * columns; at += columns + 1) {
    moments.values[at] += share * (moments.values[at] + count / columns);
  }
  await factor(crew, moments, columns);
  return feedbackOf(crew, moments, places);
}
