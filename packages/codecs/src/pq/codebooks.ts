/** A vector is cut into `subspaces` parts of `width` values, each with `centroids` centroids of its own. */
export interface Shape {
  readonly subspaces: number;
  readonly width: number;
  readonly centroids: number;
}

export interface Codebooks extends Shape {
  /** By subspace, then centroid, then dimension. */
  readonly values: Float32Array;
}

/** The input of an assignment step: find each vector's nearest centroid in each subspace. */
export interface Assignment {
  readonly vectors: Float32Array;
  readonly codebooks: Codebooks;
}

export function squaredDistance(
  a: Float32Array,
  aStart: number,
  b: Float32Array,
  bStart: number,
  width: number,
): number {
  let sum = 0;
  for (let index = 0; index < width; index++) {
    const difference = a[aStart + index] - b[bStart + index];
    sum += difference * difference;
  }
  return sum;
}

/** Cuts an assignment into runs of whole vectors, of about `values` values, each with the part of `codes` it fills. */
export function* batchesOf(
  { vectors, codebooks: { subspaces, width } }: Assignment,
  codes: Uint8Array,
  values: number,
): Generator<{ vectors: Float32Array; codes: Uint8Array }> {
  const step = subspaces * Math.ceil(values / (subspaces * width));
  for (let start = 0; start < codes.length; start += step) {
    yield {
      vectors: vectors.subarray(start * width, (start + step) * width),
      codes: codes.subarray(start, start + step),
    };
  }
}
