import type { Slots } from "../contract/codec.js";
import { wholeCount } from "../errors.js";
import { checkCount } from "../options.js";
import type { Scanner } from "../vectors/scan.js";
import { countVectors, MOST_DIMENSIONS, SearchingCodec, type VectorCodec } from "../vectors/vector-codec.js";

export interface EmbeddingOptions {
  /** The length of a vector, at most 65,536. */
  readonly dimensions: number;
}

const NAME = "binary-embedding";

/** A bit for each value that is above zero, from a byte's highest bit, as NumPy's `packbits` orders them. */
function pack(vectors: Float32Array, dimensions: number): Uint8Array {
  const codeBytes = Math.ceil(dimensions / 8);
  const count = countVectors(NAME, dimensions, vectors);
  const codes = new Uint8Array(count * codeBytes);
  for (let vector = 0, at = 0; vector < count; vector++) {
    for (let bit = 0; bit < dimensions; bit++) {
      codes[vector * codeBytes + (bit >> 3)] |= Number(vectors[at++] > 0) << (7 - (bit & 7));
    }
  }
  return codes;
}

/** For each byte, the eight values that it stands for in a vector of length 1, as embeddings are. */
function valuesByByte(dimensions: number): Float32Array {
  return new Float32Array(256 * 8).map((_, at) => (((at >> 3) << (at & 7)) & 128 ? 1 : -1) * dimensions ** -0.5);
}

function unpackInto(vector: Float32Array, codes: Uint8Array, start: number, values: Float32Array): Float32Array {
  for (let at = 0; at < vector.length; at++) vector[at] = values[8 * codes[start + (at >> 3)] + (at & 7)];
  return vector;
}

function unpack(codes: Uint8Array, dimensions: number): Float32Array {
  const codeBytes = Math.ceil(dimensions / 8);
  const count = wholeCount(NAME, codes.length, codeBytes, "bytes");
  const [vectors, values] = [new Float32Array(count * dimensions), valuesByByte(dimensions)];
  for (let index = 0; index < count; index++) {
    unpackInto(vectors.subarray(index * dimensions, (index + 1) * dimensions), codes, index * codeBytes, values);
  }
  return vectors;
}

/** It finds candidates by Hamming distance, and then measures those against the query's own floats. */
class BinaryCodec extends SearchingCodec<undefined, Slots> {
  readonly #values = valuesByByte(this.dimensions);

  protected scannerOf(query: Float32Array): Scanner {
    const bits = pack(query, this.dimensions);
    return { query: bits, run: ({ hamming }, { codes, count, first }) => hamming(0, codes, bits.length, count, first) };
  }

  protected override defaultRescore(codes: Uint8Array): (index: number) => Float32Array {
    const codeBytes = Math.ceil(this.dimensions / 8);
    const vector = new Float32Array(this.dimensions);
    return (index) => unpackInto(vector, codes, index * codeBytes, this.#values);
  }
}

export function binaryEmbeddingCodec(options: EmbeddingOptions): VectorCodec {
  const dimensions = checkCount(NAME, "dimensions", options.dimensions, MOST_DIMENSIONS);
  const encode = (vectors: Float32Array): Uint8Array => pack(vectors, dimensions);
  const decode = (codes: Uint8Array): Float32Array => unpack(codes, dimensions);
  const definition = { name: NAME, input: "tensor.f32", output: "tensor.u8", encode, decode } as const;
  return new BinaryCodec(definition, dimensions, Math.ceil(dimensions / 8));
}
