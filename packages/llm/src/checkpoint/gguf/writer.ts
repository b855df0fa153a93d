import { storageOf } from "@plumbline/codecs";
import { rowRuns, type Tensor, tensorBytes } from "../tensor.js";
import { alignUp, DEFAULT_ALIGNMENT, STRING, UINT32 } from "./types.js";

const VERSION = 3;

/** A number is written as a u32. */
export type MetadataValue = string | number;

function u32(value: number): Uint8Array {
  return new Uint8Array(Uint32Array.of(value).buffer);
}

function u64(value: number): Uint8Array {
  return new Uint8Array(BigUint64Array.of(BigInt(value)).buffer);
}

function string(text: string): Uint8Array[] {
  const bytes = new TextEncoder().encode(text);
  return [u64(bytes.length), bytes];
}

function header(metadata: Readonly<Record<string, MetadataValue>>, tensors: readonly Tensor[]): Uint8Array {
  const pairs = Object.entries(metadata);
  const parts = [new TextEncoder().encode("GGUF"), u32(VERSION), u64(tensors.length), u64(pairs.length)];
  for (const [key, value] of pairs) {
    const typed = typeof value === "string" ? [u32(STRING), ...string(value)] : [u32(UINT32), u32(value)];
    parts.push(...string(key), ...typed);
  }
  let offset = 0;
  for (const tensor of tensors) {
    const shape = tensor.rows === 1 ? [tensor.columns] : [tensor.columns, tensor.rows];
    parts.push(...string(tensor.name), u32(shape.length), ...shape.map(u64));
    parts.push(u32(storageOf(tensor.format).ggmlType), u64(offset));
    offset += alignUp(tensorBytes(tensor), DEFAULT_ALIGNMENT);
  }

  const length = parts.reduce((sum, part) => sum + part.length, 0);
  const bytes = new Uint8Array(alignUp(length, DEFAULT_ALIGNMENT));
  let at = 0;
  for (const part of parts) {
    bytes.set(part, at);
    at += part.length;
  }
  return bytes;
}

/** The bytes of a GGUF file, a few rows at a time. `onBytes` counts those of the tensors. */
export async function* ggufChunks(
  metadata: Readonly<Record<string, MetadataValue>>,
  tensors: readonly Tensor[],
  onBytes?: (written: number) => void,
): AsyncGenerator<Uint8Array> {
  yield header(metadata, tensors);
  let written = 0;
  for (const tensor of tensors) {
    for (const [firstRow, rowCount] of rowRuns(tensor, 0, tensor.rows)) {
      const chunk = await tensor.read(firstRow, rowCount);
      yield chunk;
      written += chunk.length;
      onBytes?.(written);
    }
    const length = tensorBytes(tensor);
    yield new Uint8Array(alignUp(length, DEFAULT_ALIGNMENT) - length);
  }
}
