import type { Granularity } from "@plumbline/vocab";
import type { Codec } from "../contract/codec.js";
import { defineCodec } from "../contract/define.js";
import { checkMagnitudes, corrupt, wholeCount } from "../errors.js";
import { checkCount } from "../options.js";
import { type Family, type Scheme, schemeOf } from "../scaled/schemes.js";
import { Tiling } from "../scaled/tiling.js";

// Three u32 (the version, the number of values, the length of a row), then the scales, then the elements.

export type ScaledFormat = `${"fp8" | "int8"}/${Granularity}` | `${"nvfp4" | "mxfp4"}/g${number}`;

export interface ScaledOptions {
  /** The length of a row. `channel` and `block` need it; the others take the input as one row without it. */
  readonly columns?: number;
}

const VERSION = 1;
const HEADER_BYTES = 12;
/** Above this, a value that was rounded up could overflow as it is decoded. */
const LIMIT = 2 ** 127;

interface Format extends Scheme {
  readonly name: string;
  readonly granularity: Granularity;
}

function encodeScaled(format: Format, values: Float32Array, columns: number): Uint8Array {
  wholeCount(format.name, values.length, columns, "values");
  checkMagnitudes(format.name, values, LIMIT);
  const tiling = new Tiling(format.granularity, values.length, columns);
  const greatest = new Float32Array(tiling.count);
  tiling.forEachRun((tile, start, end) => {
    let magnitude = greatest[tile];
    for (let index = start; index < end; index++) magnitude = Math.max(magnitude, Math.abs(values[index]));
    greatest[tile] = magnitude;
  });

  const packedScales = format.scales.pack(greatest);
  const scales = format.scales.unpack(packedScales, tiling.count);
  const scaled = new Float32Array(values.length);
  tiling.forEachRun((tile, start, end) => {
    if (scales[tile] === 0) return;
    for (let index = start; index < end; index++) scaled[index] = values[index] / scales[tile];
  });

  const bytes = new Uint8Array(HEADER_BYTES + packedScales.length + format.elements.bytesFor(values.length));
  new Uint32Array(bytes.buffer, 0, 3).set([VERSION, values.length, columns]);
  bytes.set(packedScales, HEADER_BYTES);
  bytes.set(format.elements.pack(scaled), HEADER_BYTES + packedScales.length);
  return bytes;
}

function decodeScaled(format: Format, bytes: Uint8Array): Float32Array {
  const header = new Uint8Array(HEADER_BYTES);
  header.set(bytes.subarray(0, HEADER_BYTES));
  const [version, count, columns] = new Uint32Array(header.buffer);
  if (version !== VERSION || count % columns !== 0) {
    throw corrupt(format.name, `found ${bytes.length} bytes that do not start with a header of version ${VERSION}.`);
  }
  const tiling = new Tiling(format.granularity, count, columns);
  const elementsAt = HEADER_BYTES + format.scales.bytesFor(tiling.count);
  const expected = elementsAt + format.elements.bytesFor(count);
  if (bytes.length !== expected) {
    throw corrupt(format.name, `found ${bytes.length} bytes; expected ${expected} for ${count} values.`);
  }

  const scales = format.scales.unpack(bytes.subarray(HEADER_BYTES, elementsAt), tiling.count);
  const values = format.elements.unpack(bytes.subarray(elementsAt), count);
  tiling.forEachRun((tile, start, end) => {
    for (let index = start; index < end; index++) values[index] *= scales[tile];
  });
  return values;
}

function formatNamed(name: ScaledFormat): Format {
  const [family, granularity] = name.split("/") as [Family, Granularity];
  return { name, granularity, ...schemeOf(family) };
}

/** One row's scales and elements, with no header. */
export function encodeBody(name: ScaledFormat, values: Float32Array): Uint8Array {
  return encodeScaled(formatNamed(name), values, values.length).subarray(HEADER_BYTES);
}

/** Narrow elements, rounded to nearest, times a scale that each tile takes from its greatest magnitude. */
export function scaledCodec(name: ScaledFormat, { columns }: ScaledOptions): Codec<"tensor.f32", "bytes"> {
  const format = formatNamed(name);
  const isForWeights = format.granularity === "channel" || format.granularity.startsWith("block");
  if (columns !== undefined || isForWeights) checkCount(name, "columns", columns);
  return defineCodec({
    name,
    input: "tensor.f32",
    output: "bytes",
    encode: (values) => encodeScaled(format, values, columns ?? Math.max(values.length, 1)),
    decode: (bytes) => decodeScaled(format, bytes),
  });
}
