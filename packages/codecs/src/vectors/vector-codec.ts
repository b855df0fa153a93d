// What the codecs of embeddings share: they take lists of vectors, and search their own codes.
import type { Answer } from "../contract/answer.js";
import type { CallOptions, Codec, CodecDefinition, Slots } from "../contract/codec.js";
import { DefinedCodec } from "../contract/define.js";
import { checkPosition } from "../contract/storage.js";
import { CodecError, checkMagnitudes, wholeCount } from "../errors.js";
import { badOption, checkChoice, checkCount } from "../options.js";
import { distanceBetween, dotOf, METRICS, type Metric } from "./metrics.js";
import { type Scanner, scan } from "./scan.js";

export const MOST_DIMENSIONS = 65536;
/** Squared distances between larger values could overflow an f32. */
const LIMIT = 1e16;
const CANDIDATES_PER_RESULT = 10;
const SEARCH_OPTIONS = ["metric", "filter", "rescore", "candidates"];

/** A list of vectors, as `model.embed` gives, or vectors laid end to end. */
export type Vectors = readonly Float32Array[] | Float32Array;

export interface Neighbour {
  /** The vector's place among those that were encoded. */
  readonly index: number;
  readonly distance: number;
}

export interface SearchOptions {
  /** By default `l2`. */
  readonly metric?: Metric;
  /** Leaves out each vector for which it is false. It is asked only about those that are near enough to matter. */
  readonly filter?: (index: number) => boolean;
  /** The original vectors, or a function that gives one. The nearest `candidates` are then measured again, exactly. */
  readonly rescore?: Vectors | ((index: number) => Float32Array);
  /** By default 10 times `k`. */
  readonly candidates?: number;
}

/** Vectors to their codes, which are laid end to end. So the codes of two batches can be joined. */
export type VectorCodec = Codec<"tensor.f32", "tensor.u8"> & {
  encode(vectors: Vectors, options?: CallOptions): Answer<Uint8Array>;
  train(vectors: Vectors, options?: CallOptions): Answer<void>;
  /** The `k` vectors nearest to `query`, nearest first. Without `rescore`, a distance is to the decoded vector. */
  search(query: Float32Array, codes: Uint8Array, k: number, options?: Metric | SearchOptions): Neighbour[];
};

export function countVectors(codec: string, dimensions: number, vectors: Float32Array): number {
  checkMagnitudes(codec, vectors, LIMIT);
  return wholeCount(codec, vectors.length, dimensions, "values");
}

/** Of equals, the earlier comes first. */
function nearest(found: Neighbour[], k: number): Neighbour[] {
  return found.sort((a, b) => a.distance - b.distance || a.index - b.index).slice(0, k);
}

export abstract class SearchingCodec<State, Declared extends Slots>
  extends DefinedCodec<"tensor.f32", "tensor.u8", State, Declared>
  implements VectorCodec
{
  constructor(
    definition: CodecDefinition<"tensor.f32", "tensor.u8", State, Declared>,
    protected readonly dimensions: number,
    private readonly codeBytes: number,
  ) {
    super(definition);
  }

  /** The query has been checked, and the codes are whole. */
  protected abstract scannerOf(query: Float32Array, metric: Metric, codes: Uint8Array): Scanner;

  /** Where a scan's distances are not the metric's, what gives the vectors to measure the candidates by. */
  protected defaultRescore(_codes: Uint8Array): SearchOptions["rescore"] {
    return undefined;
  }

  override encode(vectors: Vectors, options?: CallOptions): Answer<Uint8Array> {
    return super.encode(this.#joined(vectors), options);
  }

  override train(vectors: Vectors, options?: CallOptions): Answer<void> {
    return super.train(this.#joined(vectors), options);
  }

  search(query: Float32Array, codes: Uint8Array, k: number, given: Metric | SearchOptions = {}): Neighbour[] {
    const { name } = this;
    const options = typeof given === "object" && given !== null ? given : { metric: given };
    for (const key of Object.keys(options)) checkChoice(name, "name", key, SEARCH_OPTIONS);
    this.checkVector(query, "a query");
    checkPosition(name, this.output, codes);
    const count = wholeCount(name, codes.length, this.codeBytes, "bytes");
    checkCount(name, "k", k);
    const { metric = "l2", filter, rescore = this.defaultRescore(codes) } = options;
    checkChoice(name, "metric", metric, METRICS);
    if (filter !== undefined && typeof filter !== "function") throw badOption(name, "filter", filter, "a function");
    const scanner = this.scannerOf(query, metric, codes);
    if (rescore === undefined) return this.#scan(scanner, codes, k, filter);

    const vectorAt = this.#lookUp(rescore, count);
    const candidates = checkCount(
      name,
      "candidates",
      options.candidates ?? Math.min(CANDIDATES_PER_RESULT * k, count || 1),
    );
    const square = dotOf(query, query);
    const measured = this.#scan(scanner, codes, Math.max(k, candidates), filter).map(({ index }) => {
      const vector = vectorAt(index);
      const fits = vector instanceof Float32Array && vector.length === query.length;
      const distance = fits ? distanceBetween(metric, query, square, vector) : Number.NaN;
      if (Number.isFinite(distance)) return { index, distance };
      return {
        index,
        distance: distanceBetween(metric, query, square, this.checkVector(vector, `vector ${index} to rescore`)),
      };
    });
    return nearest(measured, k);
  }

  protected checkVector(vector: Float32Array, what: string): Float32Array {
    checkPosition(this.name, this.input, vector);
    checkMagnitudes(this.name, vector, LIMIT);
    if (vector.length === this.dimensions) return vector;
    const problem = `found ${what} of ${vector.length} values; expected ${this.dimensions}.`;
    throw new CodecError(this.name, "bad-length", problem, "give one vector, of the codec's `dimensions`.");
  }

  #joined(vectors: Vectors): Float32Array {
    if (!Array.isArray(vectors)) return vectors as Float32Array;
    const joined = new Float32Array(vectors.length * this.dimensions);
    for (const [index, each] of vectors.entries())
      joined.set(this.checkVector(each, `vector ${index}`), index * this.dimensions);
    return joined;
  }

  #lookUp(vectors: NonNullable<SearchOptions["rescore"]>, count: number): (index: number) => Float32Array {
    if (typeof vectors === "function") return vectors;
    const { dimensions } = this;
    if (Array.isArray(vectors) && vectors.length === count) return (index) => vectors[index];
    if (vectors instanceof Float32Array && vectors.length === count * dimensions) {
      return (index) => vectors.subarray(index * dimensions, (index + 1) * dimensions);
    }
    throw badOption(this.name, "rescore", "something else", `the ${count} vectors that were encoded, or a function`);
  }

  #scan(scanner: Scanner, codes: Uint8Array, k: number, filter: SearchOptions["filter"]): Neighbour[] {
    let found: Neighbour[] = [];
    let bar = Number.POSITIVE_INFINITY;
    scan(scanner, codes, this.codeBytes, (index, distance) => {
      // Sorting only when there are twice too many costs as little as a heap would.
      if ((filter && !filter(index)) || found.push({ index, distance }) < 2 * k) return bar;
      found = nearest(found, k);
      bar = found[k - 1].distance;
      return bar;
    });
    return nearest(found, k);
  }
}
