import type { Codec } from "../contract/codec.js";
import { DefinedCodec } from "../contract/define.js";
import { type Stored, typeNameOf } from "../contract/storage.js";
import { corrupt } from "../errors.js";

// A version byte, a byte for the array's type and a u32 count of elements; then gzip of the elements' first bytes,
// their second bytes, and so on. Exponents are nearly alike and mantissas are noise, so they compress better apart.

type Tensor = Stored["tensor"];

const VERSION = 1;
const HEADER_BYTES = 6;
const ARRAY_TYPES = [Float32Array, Uint16Array, Uint8Array, Int8Array, Int32Array] as const;
/** Deflate cannot expand data by more than this, so a header that claims more is false. */
const GREATEST_RATIO = 1032;

/** Turned left by one bit, an f32 has its whole exponent in its top byte. */
function rotate(floats: ArrayBuffer, left: number): void {
  const words = new Int32Array(floats);
  for (let index = 0; index < words.length; index++)
    words[index] = (words[index] << left) | (words[index] >>> (32 - left));
}

function transposed(bytes: Uint8Array, rows: number, columns: number): Uint8Array<ArrayBuffer> {
  const result = new Uint8Array(bytes.length);
  for (let row = 0; row < rows; row++) {
    for (let column = 0; column < columns; column++) result[column * rows + row] = bytes[row * columns + column];
  }
  return result;
}

async function compress(tensor: Tensor, signal?: AbortSignal): Promise<Uint8Array> {
  const type = ARRAY_TYPES.findIndex(({ name }) => name === typeNameOf(tensor));
  const bytes = new Uint8Array(tensor.buffer, tensor.byteOffset, tensor.byteLength).slice();
  if (ARRAY_TYPES[type] === Float32Array) rotate(bytes.buffer, 1);
  const header = Uint8Array.of(VERSION, type, 0, 0, 0, 0);
  new DataView(header.buffer).setUint32(2, tensor.length, true);

  const planes = new Blob([transposed(bytes, tensor.length, tensor.BYTES_PER_ELEMENT)]);
  const body = await new Response(planes.stream().pipeThrough(new CompressionStream("gzip"), { signal })).blob();
  return new Uint8Array(await new Blob([header, body]).arrayBuffer());
}

/** Exactly `length` bytes. It stops as soon as there are more. */
async function inflate(body: Uint8Array, length: number, signal?: AbortSignal): Promise<Uint8Array> {
  const bytes = new Uint8Array(length);
  let filled = 0;
  const fill = new WritableStream<Uint8Array>({
    write(chunk) {
      bytes.set(chunk, filled);
      filled += chunk.length;
    },
  });
  await new Blob([new Uint8Array(body)]).stream().pipeThrough(new DecompressionStream("gzip")).pipeTo(fill, { signal });
  if (filled < length) throw new RangeError(`It ended after ${filled} bytes.`);
  return bytes;
}

async function decompress(codec: string, encoded: Uint8Array, signal?: AbortSignal): Promise<Tensor> {
  const ArrayType = ARRAY_TYPES.at(encoded[1]);
  if (encoded.length < HEADER_BYTES || encoded[0] !== VERSION || !ArrayType) {
    throw corrupt(codec, `found ${encoded.length} bytes that do not start with a header of version ${VERSION}.`);
  }
  const count = new DataView(encoded.buffer, encoded.byteOffset).getUint32(2, true);
  const length = count * ArrayType.BYTES_PER_ELEMENT;
  const problem = `found ${encoded.length} bytes that do not hold the ${count} values that their header claims.`;
  if (length > encoded.length * GREATEST_RATIO) throw corrupt(codec, problem);

  const planes = await inflate(encoded.subarray(HEADER_BYTES), length, signal).catch((cause) => {
    throw corrupt(codec, problem, { cause });
  });
  const { buffer } = transposed(planes, ArrayType.BYTES_PER_ELEMENT, count);
  if (ArrayType === Float32Array) rotate(buffer, 31);
  return new ArrayType(buffer);
}

/** Every bit pattern comes back, NaN payloads too. It always answers later. */
export function losslessCodec<In extends "tensor" | "tensor.f32">(name: string, input: In): Codec<In, "bytes"> {
  return new DefinedCodec({
    name,
    input,
    output: "bytes",
    encode: (tensor, { signal }) => compress(tensor, signal),
    decode: (encoded, { signal }) => decompress(name, encoded, signal) as Promise<Stored[In]>,
  });
}
