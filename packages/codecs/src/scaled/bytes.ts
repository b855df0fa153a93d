import type { Granularity } from "@plumbline/vocab/internal";
import { checkMagnitudes, corrupt, wholeCount } from "../errors.js";
import { type Family, type Scheme, schemeOf } from "./schemes.js";
import { Tiling } from "./tiling.js";

// Three u32 (the version, the number of values, the length of a row), then the scales, then the elements.

export type ScaledFormat = `${"fp8" | "int8"}/${Granularity}` | `${"nvfp4" | "mxfp4"}/g${number}`;

const VERSION = 1;
const HEADER_BYTES = 12;
/** Above this, a value that was rounded up could overflow as it is decoded. */
const LIMIT = 2 ** 127;

interface Format extends Scheme {
  readonly name: string;
  readonly granularity: Granularity;
}

export function encodeScaled(format: Format, values: Float32Array, columns: number): Uint8Array {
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

export function decodeScaled(format: Format, bytes: Uint8Array): Float32Array {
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

export function formatNamed(name: ScaledFormat): Format {
  const [family, granularity] = name.split("/") as [Family, Granularity];
  return { name, granularity, ...schemeOf(family) };
}

/** A carrier's blocks. Each is one row's scales and elements, with no header. */
export function encodeCarrier(
  name: ScaledFormat,
  values: Float32Array,
  { blockValues, blockBytes }: { readonly blockValues: number; readonly blockBytes: number },
): Uint8Array {
  const format = formatNamed(name);
  const blocks = wholeCount(name, values.length, blockValues, "values");
  const bytes = new Uint8Array(blocks * blockBytes);
  for (let block = 0; block < blocks; block++) {
    const own = values.subarray(block * blockValues, (block + 1) * blockValues);
    bytes.set(encodeScaled(format, own, blockValues).subarray(HEADER_BYTES), block * blockBytes);
  }
  return bytes;
}
