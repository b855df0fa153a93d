import type { ComputeBackend } from "../compute/backend.js";
import { assignOnCpu } from "./assign-cpu.js";
import { assignOnGpu } from "./assign-gpu.js";
import { type Codebooks, type Shape, squaredDistance } from "./codebooks.js";
import { compacted, type StoredCodebooks } from "./saved.js";

/** Samples past this many for each centroid hardly move it, so they are left out. */
const MOST_SAMPLES_PER_CENTROID = 256;
/** Seeding is sequential, so it looks at fewer. */
const SEEDING_SAMPLES_PER_CENTROID = 8;

/** The two paths agree, except that rounding may order two centroids differently if they are equally near. */
export const assignment = { name: "pq_assign", gpu: assignOnGpu, cpu: assignOnCpu };

type Random = () => number;

/** Uniform from 0 up to 1: a counter through MurmurHash3's finalizer. */
function randomFrom(seed: number): Random {
  let counter = seed | 0;
  return () => {
    counter = (counter + 0x9e3779b9) | 0;
    let mixed = Math.imul(counter ^ (counter >>> 16), 0x85ebca6b);
    mixed = Math.imul(mixed ^ (mixed >>> 13), 0xc2b2ae35);
    return ((mixed ^ (mixed >>> 16)) >>> 0) / 2 ** 32;
  };
}

/** A copy of at most `most` of the vectors, each as likely as any other. */
function sampleOf(vectors: Float32Array, dimensions: number, most: number, random: Random): Float32Array {
  const count = vectors.length / dimensions;
  const wanted = Math.min(most, count);
  const sample = new Float32Array(wanted * dimensions);
  for (let index = 0, taken = 0; taken < wanted; index++) {
    if (random() * (count - index) >= wanted - taken) continue;
    sample.set(vectors.subarray(index * dimensions, (index + 1) * dimensions), dimensions * taken++);
  }
  return sample;
}

/** An index drawn in proportion to its weight. */
function draw(weights: Float64Array, total: number, random: Random): number {
  let remaining = random() * total;
  for (let index = 0; index < weights.length; index++) {
    remaining -= weights[index];
    if (remaining < 0) return index;
  }
  return weights.length - 1;
}

/** k-means++: each next centroid is a sample, drawn by its squared distance from the nearest centroid so far. */
function seedCodebooks(vectors: Float32Array, shape: Shape, random: Random): Codebooks {
  const { subspaces, width, centroids } = shape;
  const dimensions = subspaces * width;
  const values = new Float32Array(centroids * dimensions);
  const distances = new Float64Array(vectors.length / dimensions);
  for (let subspace = 0; subspace < subspaces; subspace++) {
    distances.fill(Infinity);
    let chosen = Math.floor(random() * distances.length);
    for (let centroid = 0; centroid < centroids; centroid++) {
      const from = chosen * dimensions + subspace * width;
      values.set(vectors.subarray(from, from + width), (subspace * centroids + centroid) * width);
      let total = 0;
      for (let index = 0; index < distances.length; index++) {
        const distance = squaredDistance(vectors, index * dimensions + subspace * width, vectors, from, width);
        distances[index] = Math.min(distances[index], distance);
        total += distances[index];
      }
      chosen = draw(distances, total, random);
    }
  }
  return { ...shape, values };
}

/** Moves each centroid to the mean of its samples. One that has none takes the place of the worst-fitted sample. */
function recentred(vectors: Float32Array, codes: Uint8Array, codebooks: Codebooks): Codebooks {
  const { subspaces, width, centroids } = codebooks;
  const sums = new Float64Array(codebooks.values.length);
  const sizes = new Uint32Array(subspaces * centroids);
  for (let part = 0; part < codes.length; part++) {
    const cluster = (part % subspaces) * centroids + codes[part];
    sizes[cluster]++;
    for (let index = 0; index < width; index++) sums[cluster * width + index] += vectors[part * width + index];
  }
  const values = Float32Array.from(sums, (sum, index) => sum / (sizes[Math.floor(index / width)] || 1));

  for (let subspace = 0; subspace < subspaces; subspace++) {
    const empty = sizes.subarray(subspace * centroids, (subspace + 1) * centroids).indexOf(0);
    if (empty < 0) continue;
    let worst = { part: subspace, distance: 0 };
    for (let part = subspace; part < codes.length; part += subspaces) {
      const distance = squaredDistance(
        vectors,
        part * width,
        values,
        (subspace * centroids + codes[part]) * width,
        width,
      );
      if (distance > worst.distance) worst = { part, distance };
    }
    values.set(vectors.subarray(worst.part * width, (worst.part + 1) * width), (subspace * centroids + empty) * width);
  }
  return { ...codebooks, values };
}

export interface KMeansOptions {
  readonly iterations: number;
  readonly seed: number;
  readonly backend: ComputeBackend;
  readonly signal?: AbortSignal;
}

/** The mean squared difference between a value and its centroid's. */
function errorOf(vectors: Float32Array, codebooks: Codebooks): number {
  const { subspaces, width, centroids, values } = codebooks;
  const total = assignOnCpu({ vectors, codebooks }).reduce(
    (sum, code, part) =>
      sum + squaredDistance(vectors, part * width, values, ((part % subspaces) * centroids + code) * width, width),
    0,
  );
  return total / vectors.length;
}

/** Runs k-means in every subspace at once. */
export async function trainCodebooks(
  samples: Float32Array,
  shape: Shape,
  options: KMeansOptions,
): Promise<StoredCodebooks> {
  const random = randomFrom(options.seed);
  const dimensions = shape.subspaces * shape.width;
  const vectors = sampleOf(samples, dimensions, MOST_SAMPLES_PER_CENTROID * shape.centroids, random);
  const seeds = sampleOf(vectors, dimensions, SEEDING_SAMPLES_PER_CENTROID * shape.centroids, random);
  let codebooks = seedCodebooks(seeds, shape, random);
  for (let iteration = 0; iteration < options.iterations; iteration++) {
    // A turn of the event loop, in which an abort can arrive.
    await new Promise((resolve) => setTimeout(resolve));
    options.signal?.throwIfAborted();
    const previous = codebooks.values;
    codebooks = recentred(vectors, await options.backend.run(assignment, { vectors, codebooks }), codebooks);
    if (codebooks.values.every((value, index) => value === previous[index])) break;
  }
  return compacted(codebooks, errorOf(seeds, codebooks));
}
