// Turns a matrix's inputs into error feedback, by a Cholesky factor of their second moments, as GPTQ does.
import { addProductOnCpu, type Crew, tilesOf } from "./crew.js";
import { type Feedback, PANEL, panelStart, roundingOrder, sharesLength } from "./feedback.js";
import { copyView, factorLines, type Product, type View, viewAt } from "./kernels.js";
import { GPU_SIDE, productOnGpu } from "./product-gpu.js";

export interface Samples {
  /** Finite rows that the matrix multiplies, side by side. */
  readonly inputs: Float32Array;
  /** A multiple of 32. */
  readonly columns: number;
}

/** Lines of the factor that are finished at once. */
const BAND = 128;
/**
 * Moments of few samples fit those samples alone. So each column's square is raised by a share of itself, and by as
 * much of the mean square. The share is `perColumn` times the columns for each sample, within these limits.
 */
const DAMPING = { perColumn: 0.3, least: 0.02, most: 2 };

/** Every row counts the same: a few tokens have activations so large that they would drown the rest. */
function weigh({ inputs, columns }: Samples): { scales: Float64Array; squares: Float64Array } {
  const scales = new Float64Array(inputs.length / columns);
  const squares = new Float64Array(columns);
  for (let row = 0, start = 0; row < scales.length; row++, start += columns) {
    let sum = 0;
    for (let at = start; at < start + columns; at++) sum += inputs[at] * inputs[at];
    if (sum === 0) continue;
    const inverse = 1 / sum;
    scales[row] = Math.sqrt(inverse);
    for (let column = 0; column < columns; column++) {
      squares[column] += inputs[start + column] * inputs[start + column] * inverse;
    }
  }
  return { scales, squares };
}

/** Each input, scaled, and with the last column to be rounded first. */
function arrange(to: View, { inputs, columns }: Samples, scales: Float64Array, places: Uint32Array): void {
  const { values, stride } = to;
  for (let row = 0; row < scales.length; row++) {
    const [scale, from, end] = [scales[row], row * columns, row * stride + columns];
    for (let index = 0; index < columns; index++) values[end - 1 - index] = scale * inputs[from + places[index]];
  }
}

/** `to` starts as zeros. */
async function multiplyOnCascade(crew: Crew, product: Product): Promise<void> {
  const op = {
    name: "input moments",
    gpu: productOnGpu,
    cpu: async (tile: Product): Promise<Float32Array | undefined> => void (await addProductOnCpu(crew, tile)),
  };
  for (const tile of tilesOf(product, GPU_SIDE)) {
    const values = await crew.backend.run(op, tile);
    if (values) copyView(tile.to, { values, stride: tile.columns }, tile.rows, tile.columns);
  }
}

/** The upper factor R, in place. */
async function factor(crew: Crew, matrix: View, size: number): Promise<void> {
  for (let first = 0; first < size; first += BAND) {
    const [rows, columns] = [Math.min(BAND, size - first), size - first];
    const [to, above] = [viewAt(matrix, first, first), viewAt(matrix, 0, first)];
    const shape = { depth: first, rows, columns, sign: -1, coarse: false, upper: true } as const;
    if (first > 0) await addProductOnCpu(crew, { to, a: above, b: above, ...shape });
    factorLines(to, rows, columns);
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
    const start = panelStart(column - (column % PANEL)) + (column % PANEL);
    weights[column] = values[diagonal] ** 2;
    for (let earlier = 0; earlier < column; earlier++) {
      shares[start + earlier * PANEL] = values[diagonal + column - earlier] * inverse;
    }
  }
  const greatest = weights.reduce((a, b) => Math.max(a, b));
  return { places, weights: weights.map((weight) => weight / greatest), shares };
}

export async function fitFeedback(samples: Samples, crew: Crew): Promise<Feedback> {
  const { columns } = samples;
  const { scales, squares } = weigh(samples);
  const places = roundingOrder(squares);
  const stride = columns;
  const arranged = { values: crew.floats(scales.length * stride), stride };
  arrange(arranged, samples, scales, places);

  const moments = { values: crew.floats(columns * stride), stride };
  const shape = { depth: scales.length, rows: columns, columns, sign: 1, coarse: true, upper: true } as const;
  await multiplyOnCascade(crew, { to: moments, a: arranged, b: arranged, ...shape });

  const count = Math.max(1, scales.filter((scale) => scale > 0).length);
  const share = Math.min(DAMPING.most, Math.max(DAMPING.least, (DAMPING.perColumn * columns) / count));
  for (let at = 0; at < columns * stride; at += stride + 1) {
    moments.values[at] += share * (moments.values[at] + count / columns);
  }
  await factor(crew, moments, columns);
  return feedbackOf(crew, moments, places);
}
