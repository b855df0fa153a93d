import { distanceFrom, dotOf, type Metric } from "../vectors/metrics.js";
import type { Scanner } from "../vectors/scan.js";
import { type Codebooks, squaredDistance } from "./codebooks.js";

function negatedDot(a: Float32Array, aStart: number, b: Float32Array, bStart: number, width: number): number {
  let sum = 0;
  for (let index = 0; index < width; index++) sum -= a[aStart + index] * b[bStart + index];
  return sum;
}

/** Each subspace has `stride` entries, of which any past its centroids are infinite. */
export function distanceTableOf(
  codebooks: Codebooks,
  query: Float32Array,
  metric: "l2" | "dot",
  stride: number,
): Float32Array {
  const { subspaces, width, centroids, values } = codebooks;
  const distance = metric === "l2" ? squaredDistance : negatedDot;
  const table = new Float32Array(subspaces * stride).fill(Number.POSITIVE_INFINITY);
  for (let subspace = 0, at = 0; subspace < subspaces; subspace++) {
    for (let centroid = 0; centroid < centroids; centroid++, at += width) {
      table[subspace * stride + centroid] = distance(query, subspace * width, values, at, width);
    }
  }
  return table;
}

export function productScanner(codebooks: Codebooks, query: Float32Array, metric: Metric): Scanner {
  const { subspaces, centroids } = codebooks;
  const table = distanceTableOf(codebooks, query, metric === "l2" ? "l2" : "dot", centroids);
  const run: Scanner["run"] = ({ lookUp }, { codes, count, first }) =>
    lookUp(0, 4 * centroids, codes, subspaces, count, first);
  if (metric !== "cosine") return { query: table, run };

  // A decoded vector's squared length is its distance from zero, which is a sum over a table too.
  const tables = new Float32Array(2 * table.length);
  tables.set(table);
  tables.set(distanceTableOf(codebooks, new Float32Array(query.length), "l2", centroids), table.length);
  const square = dotOf(query, query);
  return {
    query: tables,
    run(kernels, batch) {
      run(kernels, batch);
      kernels.lookUp(table.byteLength, 4 * centroids, batch.codes, subspaces, batch.count, batch.second);
    },
    finish(results, squares) {
      for (let at = 0; at < results.length; at++) results[at] = distanceFrom(metric, -results[at], square, squares[at]);
    },
  };
}
