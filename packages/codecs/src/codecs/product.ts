import { backendSlot } from "../compute/backend.js";
import type { CodecDefinition } from "../contract/codec.js";
import { CodecError, checkCodes, wholeCount } from "../errors.js";
import { badOption, checkChoice, checkCount } from "../options.js";
import { assignOnCpu } from "../pq/assign-cpu.js";
import type { Codebooks, Shape } from "../pq/codebooks.js";
import { trainCodebooks } from "../pq/k-means.js";
import { restoreCodebooks, type StoredCodebooks, saveCodebooks } from "../pq/saved.js";
import { distanceTableOf, productScanner } from "../pq/search.js";
import type { Metric } from "../vectors/metrics.js";
import type { Scanner } from "../vectors/scan.js";
import { countVectors, MOST_DIMENSIONS, SearchingCodec, type VectorCodec } from "../vectors/vector-codec.js";

export interface ProductOptions {
  /** The length of a vector, at most 65,536. */
  readonly dimensions: number;
  /** How many parts a vector is cut into, which is the number of bytes in its code. It must divide `dimensions`. */
  readonly subspaces: number;
  /** For each part; at most 256. By default 256, of which no more are used than half the vectors that it trains on. */
  readonly centroids?: number;
  /** Of k-means, at most; 25 by default. */
  readonly iterations?: number;
  readonly seed?: number;
}

/** It trains through the `backend` slot, if that is bound. */
export type ProductQuantizer = VectorCodec & {
  /** From each part of `query` to each centroid, at `subspace × centroids + code`. A vector's distance is their sum. */
  distanceTable(query: Float32Array, metric?: "l2" | "dot"): Float32Array;
};

const NAME = "pq";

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

function definitionOf(
  options: ProductOptions,
  shape: Shape,
): CodecDefinition<"tensor.f32", "tensor.u8", StoredCodebooks, Declared> {
  const iterations = checkCount(NAME, "iterations", options.iterations ?? 25);
  return {
    name: NAME,
    input: "tensor.f32",
    output: "tensor.u8",
    slots: { backend: backendSlot },
    training: {
      fit(samples, { dependency, signal }) {
        const count = countVectors(NAME, options.dimensions, samples);
        // With a centroid for each vector, the codebooks would be a copy of the vectors.
        const centroids = options.centroids ?? Math.min(shape.centroids, Math.ceil(count / 2) || 1);
        if (count < centroids) {
          const problem = `found ${count} vectors to train on; expected at least ${centroids}, one a centroid.`;
          throw new CodecError(NAME, "bad-length", problem, "give more vectors, or leave out `centroids`.");
        }
        return trainCodebooks(
          samples,
          { ...shape, centroids },
          {
            iterations,
            seed: options.seed ?? 0,
            backend: dependency("backend"),
            signal,
          },
        );
      },
      version: 2,
      save: saveCodebooks,
      restore(saved, version) {
        const codebooks = restoreCodebooks(saved, version, shape);
        return codebooks?.centroids === (options.centroids ?? codebooks?.centroids) ? codebooks : undefined;
      },
    },
    encode(vectors, { state: codebooks }) {
      countVectors(NAME, options.dimensions, vectors);
      return assignOnCpu({ vectors, codebooks });
    },
    decode(codes, { state: codebooks }) {
      checkEncoded(codebooks, codes);
      return reconstruct(codebooks, codes);
    },
  };
}

class ProductCodec extends SearchingCodec<StoredCodebooks, Declared> implements ProductQuantizer {
  constructor(
    options: ProductOptions,
    private readonly shape: Shape,
  ) {
    super(definitionOf(options, shape), options.dimensions, shape.subspaces);
  }

  distanceTable(query: Float32Array, metric: "l2" | "dot" = "l2"): Float32Array {
    const codebooks = this.state();
    checkChoice(NAME, "metric", metric, ["l2", "dot"]);
    return distanceTableOf(codebooks, this.checkVector(query, "a query"), metric, this.shape.centroids);
  }

  protected scannerOf(query: Float32Array, metric: Metric, codes: Uint8Array): Scanner {
    checkEncoded(this.state(), codes);
    return productScanner(this.state(), query, metric);
  }
}

export function productCodec(options: ProductOptions): ProductQuantizer {
  return new ProductCodec(options, shapeOf(options));
}
