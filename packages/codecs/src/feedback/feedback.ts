import type { View } from "./kernels.js";

/**
 * What rounding with error feedback knows of a matrix's inputs. With e for a row's errors, the error of its output is
 * Σⱼ weightⱼ·(eⱼ + Σᵢ shareᵢⱼ·eᵢ)², over the columns i that are rounded before j. Columns are in that order here.
 */
export interface Feedback {
  /** Where each column lies in a row. The columns of a block, and of a group, stay together. */
  readonly places: Uint32Array;
  readonly weights: Float32Array;
  /** Span after span of columns. Each has a line of its shares for every column up to its own last. */
  readonly shares: Float32Array;
}

/** The largest block of any format. */
export const PANEL = 256;
/** Columns whose products with all earlier ones are taken at once: a GPU needs that much work for what it is sent. */
export const SPAN = 1024;
/** The inputs' moments take 4 GB at this width. */
export const MAX_FEEDBACK_COLUMNS = 32768;

function spanStart(first: number): number {
  return (first * (first + SPAN)) / 2;
}

export function sharesLength(columns: number): number {
  const rest = columns % SPAN;
  return spanStart(columns - rest) + columns * rest;
}

/** The shares of this column, and of the rest of its span: a line for each column whose error they share. */
export function sharesFrom({ places, shares }: Feedback, column: number): View {
  const first = column - (column % SPAN);
  return { values: shares.subarray(spanStart(first) + column - first), stride: Math.min(SPAN, places.length - first) };
}

/** The sizes of every format's blocks and groups, so that one order serves them all. */
const RUNS = [PANEL, 64, 32, 16, 1];

/** The columns that matter most go first, since they leave the most others to make up for their errors. */
export function roundingOrder(importance: Float64Array): Uint32Array {
  let starts = [0];
  let length = importance.length;
  for (const size of RUNS.filter((run) => importance.length % run === 0)) {
    const totals = new Float64Array(importance.length / size);
    for (const [column, value] of importance.entries()) totals[Math.floor(column / size)] += value;
    const count = length / size;
    starts = starts.flatMap((start) =>
      Array.from({ length: count }, (_, index) => start + index * size).sort(
        (a, b) => totals[b / size] - totals[a / size],
      ),
    );
    length = size;
  }
  return Uint32Array.from(starts);
}

/** Whether this has each column once, with the columns of each run together. */
export function isRoundingOrder(places: Float32Array): boolean {
  const staysTogether = (size: number): boolean =>
    places.every((place, index) => Math.floor(place / size) === Math.floor(places[index - (index % size)] / size));
  const hasAll = places.toSorted().every((place, index) => place === index);
  return hasAll && RUNS.every((size) => places.length % size !== 0 || staysTogether(size));
}
