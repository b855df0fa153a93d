import { storageOf } from "@plumbline/codecs";
import { rowRuns, type Tensor, tensorBytes } from "../tensor.js";
import { ARRAY, alignUp, BOOL, DEFAULT_ALIGNMENT, FLOAT32, INT32, STRING, UINT32, UINT64 } from "./types.js";

const VERSION = 3;

/** A plain number is written as a u32. `stored` is a type and a value as another GGUF has them. */
export type MetadataValue =
  | string
  | number
  | boolean
  | string[]
  | Int32Array
  | Float32Array
  | BigUint64Array
  | { readonly f32: number }
  | { readonly flags: readonly boolean[] }
  | { readonly stored: Uint8Array };

export type MetadataValues = Readonly<Record<string, MetadataValue | undefined>>;

/** A new value as a reader would find it. */
export function plainValue(value: MetadataValue | undefined): unknown {
  if (typeof value !== "object" || "stored" in value) return value;
  if ("flags" in value) return value.flags;
  if (value instanceof BigUint64Array) return Array.from(value, String);
  return "f32" in value ? value.f32 : [...value];
}

export interface ShapedTensor extends Tensor {
  /** Outermost first. By default its rows and columns, or only the columns of a single row. */
  readonly shape?: readonly number[];
}

export interface WriteOptions {
  /** How many runs of rows are read at once. */
  readonly ahead?: number;
  /** Counts the bytes of the tensors. */
  readonly onBytes?: (written: number) => void;
}

const utf8 = new TextEncoder();

function bytesOf({ buffer, byteOffset, byteLength }: ArrayBufferView): Uint8Array {
  return new Uint8Array(buffer, byteOffset, byteLength);
}

function u32(value: number): Uint8Array {
  return bytesOf(Uint32Array.of(value));
}

function u64(value: number): Uint8Array {
  return bytesOf(BigUint64Array.of(BigInt(value)));
}

/** In one buffer: a vocabulary has too many strings to give each its own. */
function strings(texts: readonly string[]): Uint8Array {
  const bytes = new Uint8Array(texts.reduce((sum, text) => sum + 8 + 3 * text.length, 0));
  const view = new DataView(bytes.buffer);
  let at = 0;
  for (const text of texts) {
    const { written } = utf8.encodeInto(text, bytes.subarray(at + 8));
    view.setUint32(at, written, true);
    at += 8 + written;
  }
  return bytes.subarray(0, at);
}

function typed(value: MetadataValue): Uint8Array[] {
  if (typeof value === "string") return [u32(STRING), strings([value])];
  if (typeof value === "number") return [u32(UINT32), u32(value)];
  if (typeof value === "boolean") return [u32(BOOL), Uint8Array.of(Number(value))];
  if ("f32" in value) return [u32(FLOAT32), bytesOf(Float32Array.of(value.f32))];
  if ("flags" in value) return [u32(ARRAY), u32(BOOL), u64(value.flags.length), Uint8Array.from(value.flags, Number)];
  if ("stored" in value) return [value.stored];
  if (Array.isArray(value)) return [u32(ARRAY), u32(STRING), u64(value.length), strings(value)];
  if (value instanceof BigUint64Array) return [u32(ARRAY), u32(UINT64), u64(value.length), bytesOf(value)];
  return [u32(ARRAY), u32(value instanceof Int32Array ? INT32 : FLOAT32), u64(value.length), bytesOf(value)];
}

function header(metadata: MetadataValues, tensors: readonly ShapedTensor[]): Uint8Array {
  const pairs = Object.entries(metadata).filter((pair): pair is [string, MetadataValue] => pair[1] !== undefined);
  const parts = [utf8.encode("GGUF"), u32(VERSION), u64(tensors.length), u64(pairs.length)];
  for (const [key, value] of pairs) parts.push(strings([key]), ...typed(value));
  let offset = 0;
  for (const tensor of tensors) {
    const shape = tensor.shape ?? (tensor.rows === 1 ? [tensor.columns] : [tensor.rows, tensor.columns]);
    parts.push(strings([tensor.name]), u32(shape.length), ...shape.toReversed().map(u64));
    parts.push(u32(storageOf(tensor.format).ggmlType as number), u64(offset));
    offset += paddedBytes(tensor);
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

/** What a tensor takes up in a file. */
export function paddedBytes(tensor: Tensor): number {
  return alignUp(tensorBytes(tensor), DEFAULT_ALIGNMENT);
}

export function ggufBytes(metadata: MetadataValues, tensors: readonly ShapedTensor[]): number {
  return tensors.reduce((sum, tensor) => sum + paddedBytes(tensor), header(metadata, tensors).length);
}

interface Run {
  readonly bytes: Promise<Uint8Array>;
  readonly padding: number;
}

/** Each run's read starts when the run is taken. */
function* runsOf(tensors: readonly Tensor[]): Generator<Run> {
  for (const tensor of tensors) {
    for (const [firstRow, rowCount] of rowRuns(tensor, 0, tensor.rows)) {
      const bytes = tensor.read(firstRow, rowCount);
      // Its failure is met in its turn, or not at all if an earlier run has failed.
      bytes.catch(() => {});
      yield { bytes, padding: firstRow + rowCount === tensor.rows ? paddedBytes(tensor) - tensorBytes(tensor) : 0 };
    }
  }
}

function* takenAhead<Item>(items: Iterable<Item>, count: number): Generator<Item> {
  const taken: Item[] = [];
  for (const item of items) {
    if (taken.push(item) >= count) yield taken.shift() as Item;
  }
  yield* taken;
}

/** The bytes of a GGUF file, a few rows at a time. */
export async function* ggufChunks(
  metadata: MetadataValues,
  tensors: readonly ShapedTensor[],
  { ahead = 1, onBytes }: WriteOptions = {},
): AsyncGenerator<Uint8Array> {
  yield header(metadata, tensors);
  let written = 0;
  for (const { bytes, padding } of takenAhead(runsOf(tensors), ahead)) {
    const chunk = await bytes;
    yield chunk;
    yield new Uint8Array(padding);
    written += chunk.length;
    onBytes?.(written);
  }
}
