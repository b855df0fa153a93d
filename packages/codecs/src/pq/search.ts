import { type Codebooks, squaredDistance } from "./codebooks.js";

/** `l2` is the squared Euclidean distance. `dot` is the negated inner product, so that less is nearer for both. */
export type Metric = "l2" | "dot";

export interface Neighbour {
  readonly index: number;
  readonly distance: number;
}

function negatedDot(a: Float32Array, aStart: number, b: Float32Array, bStart: number, width: number): number {
  let sum = 0;
  for (let index = 0; index < width; index++) sum -= a[aStart + index] * b[bStart + index];
  return sum;
}

export function distanceTableOf(codebooks: Codebooks, query: Float32Array, metric: Metric): Float32Array {
  const { subspaces, width, centroids, values } = codebooks;
  const distance = metric === "l2" ? squaredDistance : negatedDot;
  const table = new Float32Array(subspaces * centroids);
  for (let entry = 0; entry < table.length; entry++) {
    table[entry] = distance(query, Math.floor(entry / centroids) * width, values, entry * width, width);
  }
  return table;
}

/** The `k` nearest, nearest first. Of equals, the earlier comes first. */
export function nearestOf(
  { subspaces, centroids }: Codebooks,
  table: Float32Array,
  codes: Uint8Array,
  k: number,
): Neighbour[] {
  const best = (found: Neighbour[]): Neighbour[] => found.sort((a, b) => a.distance - b.distance).slice(0, k);
  let found: Neighbour[] = [];
  let bar = Infinity;
  for (let index = 0, at = 0; at < codes.length; index++) {
    let distance = 0;
    for (let subspace = 0; subspace < subspaces; subspace++) distance += table[subspace * centroids + codes[at++]];
    if (distance >= bar) continue;
    // Sorting only when there are twice too many costs as little as a heap would.
    if (found.push({ index, distance }) < 2 * k) continue;
    found = best(found);
    bar = found[k - 1].distance;
  }
  return best(found);
}
