import type { BlockFormat } from "@plumbline/vocab/internal";
import type { Storage } from "./blocks/description.js";
import { type AnyBlockFormat, blockShapeOf } from "./blocks/formats.js";
import { toPlanes } from "./blocks/repack.js";
import { CodecError, wholeCount } from "./errors.js";
import { BF16, decodeMinifloat, E4M3, encodeMinifloat, F16 } from "./floats/minifloat.js";
import { decodePlanes } from "./layout/decode.js";
import { encodeCarrier } from "./scaled/bytes.js";
import { type EncodeOptions, encodeBlocks } from "./search/encode.js";

/** A format in which a checkpoint stores a tensor. */
export type StoredFormat = "f32" | "f16" | "bf16" | AnyBlockFormat;

export function storageOf(format: StoredFormat): Storage {
  if (format === "f32") return { blockValues: 1, blockBytes: 4, ggmlType: 0 };
  if (format === "f16") return { blockValues: 1, blockBytes: 2, ggmlType: 1 };
  if (format === "bf16") return { blockValues: 1, blockBytes: 2, ggmlType: 30 };
  if (format === "f8_e4m3") return { blockValues: 1, blockBytes: 1, ggmlType: 43 };
  const { blockValues, blockBytes, ggmlType } = blockShapeOf(format);
  return { blockValues, blockBytes, ggmlType };
}

/** The values in stored bytes, which may lie at any offset. The result never shares memory with them. */
export function decodeValues(format: StoredFormat, bytes: Uint8Array): Float32Array {
  const count = wholeCount(format, bytes.length, storageOf(format).blockBytes, "bytes");
  if (format === "f32") return new Float32Array(new Uint8Array(bytes).buffer);
  if (format === "f16" || format === "bf16") {
    const aligned = bytes.byteOffset % 2 === 0 ? bytes : new Uint8Array(bytes);
    return decodeMinifloat(format === "f16" ? F16 : BF16, new Uint16Array(aligned.buffer, aligned.byteOffset, count));
  }
  if (format === "f8_e4m3") return decodeMinifloat(E4M3, bytes);
  return decodePlanes(blockShapeOf(format).layout, toPlanes(format, bytes));
}

/** Values as a checkpoint stores them. */
export function encodeValues(format: StoredFormat, values: Float32Array, options: EncodeOptions = {}): Uint8Array {
  if (format === "f32") return new Uint8Array(new Float32Array(values).buffer);
  if (format === "f16" || format === "bf16") {
    const codes = new Uint16Array(values.length);
    encodeMinifloat(format === "f16" ? F16 : BF16, values, codes, options.overflow ?? "native");
    return new Uint8Array(codes.buffer);
  }
  const shape = blockShapeOf(format);
  if ("search" in shape) return encodeBlocks(format as BlockFormat, shape, values, options);
  if (format.startsWith("fp8_")) return encodeCarrier("fp8/tensor", values, shape);
  if (format.startsWith("nvfp4_")) return encodeCarrier("nvfp4/g16", values, shape);
  throw new CodecError(
    format,
    "decode-only",
    "found a format that is only decoded.",
    "encode to another, such as q4_k.",
  );
}
