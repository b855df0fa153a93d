// A vector's code is its scale and its decoded squared length, as little-endian f32, and then a signed byte for each value.
import type { Slots } from "../contract/codec.js";
import { corrupt, wholeCount } from "../errors.js";
import { checkCount } from "../options.js";
import { distanceFrom, dotOf, type Metric } from "../vectors/metrics.js";
import type { Scanner } from "../vectors/scan.js";
import { countVectors, MOST_DIMENSIONS, SearchingCodec, type VectorCodec } from "../vectors/vector-codec.js";
import type { EmbeddingOptions } from "./binary-embedding.js";

const NAME = "int8-embedding";
const HEADER_BYTES = 8;

/** Rounds a vector to multiples of a scale, of which the largest is `most`, and gives that scale. */
function roundInto(levels: Int8Array | Int16Array, vector: Float32Array, most: number): number {
  let largest = 0;
  for (const value of vector) largest = Math.max(largest, Math.abs(value));
  const scale = Math.fround(largest / most);
  // A scale that is subnormal has been rounded coarsely, perhaps down.
  for (let at = 0; scale > 0 && at < vector.length; at++)
    levels[at] = Math.max(-most, Math.min(most, Math.round(vector[at] / scale)));
  return scale;
}

function encode(vectors: Float32Array, dimensions: number): Uint8Array {
  const count = countVectors(NAME, dimensions, vectors);
  const view = new DataView(new ArrayBuffer(count * (HEADER_BYTES + dimensions)));
  for (let index = 0, at = 0; index < count; index++, at += HEADER_BYTES + dimensions) {
    const levels = new Int8Array(view.buffer, at + HEADER_BYTES, dimensions);
    const scale = roundInto(levels, vectors.subarray(index * dimensions, (index + 1) * dimensions), 127);
    view.setFloat32(at, scale, true);
    view.setFloat32(at + 4, scale ** 2 * levels.reduce((sum, level) => sum + level * level, 0), true);
  }
  return new Uint8Array(view.buffer);
}

function damaged(index: number): Error {
  return corrupt(NAME, `found a scale or a length that is not finite in vector ${index}.`, { index });
}

function decode(codes: Uint8Array, dimensions: number): Float32Array {
  const count = wholeCount(NAME, codes.length, HEADER_BYTES + dimensions, "bytes");
  const view = new DataView(codes.buffer, codes.byteOffset, codes.length);
  const vectors = new Float32Array(count * dimensions);
  for (let index = 0, at = 0; index < count; index++, at += HEADER_BYTES + dimensions) {
    const scale = view.getFloat32(at, true);
    if (!Number.isFinite(Math.fround(128 * scale))) throw damaged(index);
    for (let each = 0; each < dimensions; each++)
      vectors[index * dimensions + each] = scale * view.getInt8(at + HEADER_BYTES + each);
  }
  return vectors;
}

class Int8Codec extends SearchingCodec<undefined, Slots> {
  protected scannerOf(query: Float32Array, metric: Metric): Scanner {
    const { dimensions } = this;
    const levels = new Int16Array(dimensions);
    // As fine as 16 bits allow, unless a dot product could then overflow 32.
    const scale = roundInto(levels, query, Math.min(2 ** 15, Math.floor(2 ** 24 / dimensions)) - 1);
    const square = dotOf(query, query);
    let done = 0;
    return {
      query: levels,
      run: ({ dots }, { codes, count, first, second }) => dots(0, codes, dimensions, count, first, second),
      finish(results, squares) {
        for (let at = 0; at < results.length; at++) {
          if (!Number.isFinite(results[at] + squares[at])) throw damaged(done + at);
          results[at] = distanceFrom(metric, scale * results[at], square, squares[at]);
        }
        done += results.length;
      },
    };
  }
}

export function int8EmbeddingCodec(options: EmbeddingOptions): VectorCodec {
  const dimensions = checkCount(NAME, "dimensions", options.dimensions, MOST_DIMENSIONS);
  const definition = {
    name: NAME,
    input: "tensor.f32",
    output: "tensor.u8",
    encode: (vectors: Float32Array) => encode(vectors, dimensions),
    decode: (codes: Uint8Array) => decode(codes, dimensions),
  } as const;
  return new Int8Codec(definition, dimensions, HEADER_BYTES + dimensions);
}
