// Codebooks as they are saved. Version 1 had a list of numbers; version 2 has the bytes of a number format, in base64.
import { floatsFrom } from "../contract/saved-floats.js";
import { decodeValues, encodeValues, storageOf } from "../values.js";
import type { Codebooks, Shape } from "./codebooks.js";

/** Smallest first. */
const FORMATS = ["q8_0", "f16", "f32"] as const;
type Format = (typeof FORMATS)[number];
const LARGEST_F16 = 65504;
/** Rounding the centroids may add this share to the error of the quantizer itself. */
const TOLERANCE = 0.01;

/** `values` is exactly what `bytes` decode to, so a restored codec gives the same codes. */
export interface StoredCodebooks extends Codebooks {
  readonly format: Format;
  readonly bytes: Uint8Array;
}

function inBlocks(format: Format, count: number): { values: number; bytes: number } {
  const { blockValues, blockBytes } = storageOf(format);
  const blocks = Math.ceil(count / blockValues);
  return { values: blocks * blockValues, bytes: blocks * blockBytes };
}

function storedIn(format: Format, codebooks: Codebooks): StoredCodebooks {
  const { length } = codebooks.values;
  const padded = new Float32Array(inBlocks(format, length).values);
  padded.set(codebooks.values);
  const bytes = encodeValues(format, padded);
  return { ...codebooks, format, bytes, values: decodeValues(format, bytes).subarray(0, length) };
}

/** Rounds to the smallest format that loses next to nothing beside `error`, the mean squared error of a value. */
export function compacted(codebooks: Codebooks, error: number): StoredCodebooks {
  const { values } = codebooks;
  const isSmall = values.every((value) => Math.abs(value) <= LARGEST_F16);
  for (const format of isSmall ? FORMATS.slice(0, -1) : []) {
    const stored = storedIn(format, codebooks);
    const added = values.reduce((sum, value, at) => sum + (value - stored.values[at]) ** 2, 0);
    if (added <= TOLERANCE * error * values.length) return stored;
  }
  return storedIn("f32", codebooks);
}

export function saveCodebooks({ subspaces, width, centroids, format, bytes }: StoredCodebooks): object {
  const values = btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join(""));
  return { subspaces, width, centroids, format, values };
}

/** `undefined` unless it is sound, and has this shape but perhaps for fewer centroids. */
export function restoreCodebooks(saved: unknown, version: number, most: Shape): StoredCodebooks | undefined {
  const { subspaces, width, centroids, format, values: text } = Object(saved);
  const fits = subspaces === most.subspaces && width === most.width;
  if (!fits || !Number.isInteger(centroids) || centroids < 1 || centroids > most.centroids) return undefined;
  const shape = { subspaces, width, centroids };
  const length = subspaces * width * centroids;
  if (version === 1) {
    const values = floatsFrom(text);
    return values?.length === length ? storedIn("f32", { ...shape, values }) : undefined;
  }
  if (!FORMATS.includes(format) || typeof text !== "string") return undefined;
  if (text.length % 4 !== 0 || !/^[A-Za-z\d+/]*={0,2}$/.test(text)) return undefined;
  const bytes = Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
  if (bytes.length !== inBlocks(format, length).bytes) return undefined;
  const values = decodeValues(format, bytes).subarray(0, length);
  return values.every(Number.isFinite) ? { ...shape, format, bytes, values } : undefined;
}
