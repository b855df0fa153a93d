import { storageOf } from "@plumbline/codecs";
import { BLOCK_FORMATS, DECODE_ONLY_FORMATS } from "@plumbline/vocab";
import { quote } from "../../base/errors.js";
import { corrupt, expectSize, MAX_HEADER_BYTES, type ModelFile } from "../../hub/files.js";
import { unsupported } from "../settings.js";
import { expectContainer } from "../sniff.js";
import { expectApart, storedTensor, type Tensor, tensorBytes } from "../tensor.js";
import { Cursor, OutOfBytes } from "./cursor.js";
import { Metadata } from "./metadata.js";
import { alignUp, DEFAULT_ALIGNMENT, OTHER_TENSOR_TYPES } from "./types.js";

const MAX_ENTRIES = 65536;
const MAX_DIMENSIONS = 4;
const FIRST_READ = 32 * 2 ** 10;
const LARGEST_READ = 4 * 2 ** 20;

const FORMATS = new Map(
  (["f32", "f16", "bf16", ...BLOCK_FORMATS, ...DECODE_ONLY_FORMATS] as const).map((format) => [
    storageOf(format).ggmlType,
    format,
  ]),
);

interface TensorEntry {
  readonly name: string;
  /** Outermost first; the file lists them the other way. */
  readonly shape: readonly number[];
  readonly type: number;
  readonly offset: number;
}

export interface GgufHeader {
  readonly file: ModelFile;
  readonly metadata: Metadata;
  /** By tensor, outermost dimension first. */
  readonly shapes: ReadonlyMap<string, readonly number[]>;
  /** Checks and gives the tensors. It is a step of its own so that an unknown architecture is named first. */
  tensors(ignored?: RegExp): Tensor[];
}

function readCount(file: ModelFile, cursor: Cursor, what: string): number {
  const count = BigInt(cursor.u32()) + (BigInt(cursor.u32()) << 32n);
  if (count > MAX_ENTRIES)
    throw corrupt(file, `has a header that claims ${count} ${what}; the limit is ${MAX_ENTRIES}.`);
  return Number(count);
}

function checkVersion(file: ModelFile, version: number): void {
  if (version === 2 || version === 3) return;
  const found = version > 0 && version % 2 ** 24 === 0 ? "a big-endian GGUF" : `GGUF version ${version}`;
  const problem = `${quote(file.label)} is ${found}; expected version 2 or 3, little-endian.`;
  throw unsupported(problem, "convert the model again with a current llama.cpp.");
}

function readTensorEntry(file: ModelFile, cursor: Cursor): TensorEntry {
  const name = cursor.string();
  const dimensions = cursor.u32();
  if (dimensions > MAX_DIMENSIONS) {
    throw corrupt(file, `gives tensor ${quote(name)} ${dimensions} dimensions; the limit is ${MAX_DIMENSIONS}.`);
  }
  const shape = Array.from({ length: dimensions }, () => cursor.u64()).reverse();
  return { name, shape, type: cursor.u32(), offset: cursor.u64() };
}

function tensorOf(file: ModelFile, dataStart: number, alignment: number, entry: TensorEntry): Tensor {
  const { name, shape, type, offset } = entry;
  const format = FORMATS.get(type);
  if (!format) {
    const found = type in OTHER_TENSOR_TYPES ? `${OTHER_TENSOR_TYPES[type]} (${type})` : `${type}, which is unknown`;
    const known = [...FORMATS.values()].join(", ");
    const problem = `${quote(name)} has the unsupported tensor type ${found}; expected one of ${known}.`;
    throw unsupported(problem, "use another quantization of the model, such as Q4_K_M or Q8_0.");
  }
  if (offset % alignment !== 0) {
    throw corrupt(file, `puts tensor ${quote(name)} at offset ${offset}; expected a multiple of ${alignment}.`);
  }
  const tensor = storedTensor(file, dataStart + offset, name, format, shape);
  expectSize(file, dataStart + offset + tensorBytes(tensor));
  return tensor;
}

function parse(file: ModelFile, bytes: Uint8Array): GgufHeader {
  const cursor = new Cursor(file, bytes, "GGUF".length);
  checkVersion(file, cursor.u32());
  const tensorCount = readCount(file, cursor, "tensors");
  const keyCount = readCount(file, cursor, "metadata keys");

  const places = new Map<string, number>();
  for (let index = 0; index < keyCount; index++) {
    const key = cursor.string();
    if (places.has(key)) throw corrupt(file, `has the key ${quote(key)} twice.`);
    places.set(key, cursor.at);
    cursor.skip(cursor.u32());
  }
  const entries = Array.from({ length: tensorCount }, () => readTensorEntry(file, cursor));

  const metadata = new Metadata(file, bytes.subarray(0, cursor.at), places);
  const alignment = metadata.number("general.alignment") ?? DEFAULT_ALIGNMENT;
  if (!(alignment >= 1 && Number.isInteger(Math.log2(alignment)))) {
    throw corrupt(file, `has a general.alignment of ${alignment}; expected a power of two.`);
  }
  const dataStart = alignUp(cursor.at, alignment);
  const shapes = new Map(entries.map(({ name, shape }) => [name, shape]));
  function tensors(ignored?: RegExp): Tensor[] {
    const wanted = entries.filter(({ name }) => !ignored?.test(name));
    const found = wanted.map((entry) => tensorOf(file, dataStart, alignment, entry));
    const extents = wanted.map((entry, index) => ({ ...entry, length: tensorBytes(found[index]) }));
    expectApart(file, extents);
    return found;
  }
  return { file, metadata, shapes, tensors };
}

/** A header does not state its length, so this parses ever longer starts of the file; a pass takes milliseconds. */
export async function readGgufHeader(file: ModelFile): Promise<GgufHeader> {
  await expectContainer(file, "gguf");
  let bytes = await file.read(0, Math.min(file.size, FIRST_READ));
  for (;;) {
    try {
      return parse(file, bytes);
    } catch (error) {
      if (!(error instanceof OutOfBytes)) throw error;
      expectSize(file, error.needed);
      if (error.needed > MAX_HEADER_BYTES) {
        throw corrupt(file, `claims a header of ${error.needed} bytes or more; the limit is ${MAX_HEADER_BYTES}.`);
      }
      const longer = new Uint8Array(Math.min(file.size, error.needed + Math.min(3 * error.needed, LARGEST_READ)));
      longer.set(bytes);
      longer.set(await file.read(bytes.length, longer.length - bytes.length), bytes.length);
      bytes = longer;
    }
  }
}
