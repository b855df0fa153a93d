export const METRICS = ["l2", "dot", "cosine"] as const;

/**
 * Less is nearer under each. `l2` is the squared Euclidean distance, `dot` is the inner product negated, and `cosine` is 1
 * minus the cosine: 0 for the same direction, 1 at a right angle or for a zero vector, and 2 for the opposite.
 */
export type Metric = (typeof METRICS)[number];

export function dotOf(a: Float32Array, b: Float32Array): number {
  let sum = 0;
  for (let index = 0; index < a.length; index++) sum += a[index] * b[index];
  return sum;
}

/** A metric's distance, from two vectors' inner product and their squared lengths. */
export function distanceFrom(metric: Metric, dot: number, square: number, otherSquare: number): number {
  if (metric === "dot") return -dot;
  if (metric === "l2") return Math.max(0, square - 2 * dot + otherSquare);
  const lengths = Math.sqrt(square * otherSquare);
  return lengths > 0 ? Math.min(2, Math.max(0, 1 - dot / lengths)) : 1;
}

/** `square` is the query's squared length. The result is NaN if the vector has a value that is not finite. */
export function distanceBetween(metric: Metric, query: Float32Array, square: number, vector: Float32Array): number {
  let dot = 0;
  let otherSquare = 0;
  for (let at = 0; at < vector.length; at++) {
    dot += query[at] * vector[at];
    otherSquare += vector[at] * vector[at];
  }
  return Number.isFinite(otherSquare) ? distanceFrom(metric, dot, square, otherSquare) : Number.NaN;
}
