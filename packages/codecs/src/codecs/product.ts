import type { Codec, CodecDefinition } from "../contract/codec.js";
import { DefinedCodec } from "../contract/define.js";
import { floatsFrom } from "../contract/saved-floats.js";
import { checkPosition } from "../contract/storage.js";
import { CodecError, checkCodes, checkMagnitudes, wholeCount } from "../errors.js";
import { badOption, checkChoice, checkCount } from "../options.js";
import { assignOnCpu } from "../pq/assign-cpu.js";
import { backendSlot } from "../pq/backend.js";
import type { Codebooks, Shape } from "../pq/codebooks.js";
import { trainCodebooks } from "../pq/k-means.js";
import { distanceTableOf, type Metric, type Neighbour, nearestOf } from "../pq/search.js";

export interface ProductOptions {
  /** The length of a vector, at most 65,536. */
  readonly dimensions: number;
  /** How many parts a vector is cut into, which is the number of bytes in its code. It must divide `dimensions`. */
  readonly subspaces: number;
  /** For each part; 256 by default, and at most. */
  readonly centroids?: number;
  /** Of k-means, at most; 25 by default. */
  readonly iterations?: number;
  readonly seed?: number;
}

/** Vectors laid end to end, to their codes laid end to end. It trains through the `backend` slot, if that is bound. */
export interface ProductQuantizer extends Codec<"tensor.f32", "tensor.u8"> {
  /** From each part of `query` to each centroid, at `subspace × centroids + code`. A vector's distance is their sum. */
  distanceTable(query: Float32Array, metric?: Metric): Float32Array;
  /** The `k` encoded vectors nearest to `query`, nearest first. */
  search(query: Float32Array, codes: Uint8Array, k: number, metric?: Metric): Neighbour[];
}

const NAME = "pq";
const MOST_DIMENSIONS = 65536;
/** Squared distances between larger values could overflow an f32. */
const LIMIT = 1e16;

function countVectors({ subspaces, width }: Shape, vectors: Float32Array): number {
  checkMagnitudes(NAME, vectors, LIMIT);
  return wholeCount(NAME, vectors.length, subspaces * width, "values");
}

function checkEncoded({ subspaces, centroids }: Shape, codes: Uint8Array): void {
  wholeCount(NAME, codes.length, subspaces, "bytes");
  checkCodes(NAME, codes, centroids);
}

function reconstruct({ subspaces, width, centroids, values }: Codebooks, codes: Uint8Array): Float32Array {
  const vectors = new Float32Array(codes.length * width);
  for (let part = 0; part < codes.length; part++) {
    const from = ((part % subspaces) * centroids + codes[part]) * width;
    for (let index = 0; index < width; index++) vectors[part * width + index] = values[from + index];
  }
  return vectors;
}

function shapeOf(options: ProductOptions): Shape {
  const dimensions = checkCount(NAME, "dimensions", options.dimensions, MOST_DIMENSIONS);
  const subspaces = checkCount(NAME, "subspaces", options.subspaces, dimensions);
  if (dimensions % subspaces !== 0) throw badOption(NAME, "subspaces", subspaces, `a divisor of ${dimensions}`);
  const centroids = checkCount(NAME, "centroids", options.centroids ?? 256, 256);
  return { subspaces, width: dimensions / subspaces, centroids };
}

type Declared = { backend: typeof backendSlot };

function definitionOf(options: ProductOptions): CodecDefinition<"tensor.f32", "tensor.u8", Codebooks, Declared> {
  const shape = shapeOf(options);
  const iterations = checkCount(NAME, "iterations", options.iterations ?? 25);
  return {
    name: NAME,
    input: "tensor.f32",
    output: "tensor.u8",
    slots: { backend: backendSlot },
    training: {
      fit(samples, { dependency, signal }) {
        const count = countVectors(shape, samples);
        if (count < shape.centroids) {
          const problem = `found ${count} vectors to train on; expected at least ${shape.centroids}, one a centroid.`;
          throw new CodecError(NAME, "bad-length", problem, "give more vectors, or ask for fewer centroids.");
        }
        return trainCodebooks(samples, shape, {
          iterations,
          seed: options.seed ?? 0,
          backend: dependency("backend"),
          signal,
        });
      },
      save: (codebooks) => ({ ...codebooks, values: Array.from(codebooks.values) }),
      restore(saved) {
        const { subspaces, width, centroids, values: list } = Object(saved);
        const values = floatsFrom(list);
        const fits = subspaces === shape.subspaces && width === shape.width && centroids === shape.centroids;
        return fits && values?.length === subspaces * width * centroids ? { ...shape, values } : undefined;
      },
    },
    encode(vectors, { state: codebooks }) {
      countVectors(shape, vectors);
      return assignOnCpu({ vectors, codebooks });
    },
    decode(codes, { state: codebooks }) {
      checkEncoded(shape, codes);
      return reconstruct(codebooks, codes);
    },
  };
}

class ProductCodec extends DefinedCodec<"tensor.f32", "tensor.u8", Codebooks, Declared> implements ProductQuantizer {
  distanceTable(query: Float32Array, metric: Metric = "l2"): Float32Array {
    const codebooks = this.state();
    checkPosition(NAME, this.input, query);
    checkMagnitudes(NAME, query, LIMIT);
    const dimensions = codebooks.subspaces * codebooks.width;
    if (query.length !== dimensions) {
      const problem = `found a query of ${query.length} values; expected ${dimensions}.`;
      throw new CodecError(NAME, "bad-length", problem, "search with one vector at a time.");
    }
    return distanceTableOf(codebooks, query, checkChoice(NAME, "metric", metric, ["l2", "dot"]));
  }

  search(query: Float32Array, codes: Uint8Array, k: number, metric?: Metric): Neighbour[] {
    const table = this.distanceTable(query, metric);
    checkPosition(NAME, this.output, codes);
    checkEncoded(this.state(), codes);
    return nearestOf(this.state(), table, codes, checkCount(NAME, "k", k));
  }
}

export function productCodec(options: ProductOptions): ProductQuantizer {
  return new ProductCodec(definitionOf(options));
}
