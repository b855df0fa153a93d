import type { BlockFormat, CarrierFormat } from "@plumbline/vocab";
import { wholeCount } from "../errors.js";
import type { Planes } from "../layout/layout.js";
import { emptyPlanes } from "../layout/planes.js";
import type { BlockShape } from "./description.js";
import { blockShapeOf } from "./formats.js";
import { RUN_BYTES } from "./shuffle.js";

const WORD_PLANES = ["low", "high", "groupScales", "groupOffsets"] as const;
const FLOAT_PLANES = ["superScales", "superOffsets"] as const;

function transfer(direction: "read" | "write", description: BlockShape, bytes: Uint8Array, planes: Planes): void {
  const { blockBytes: stride, fields } = description;
  const total = bytes.length / stride;
  const run = Math.floor(RUN_BYTES / stride);
  for (let first = 0; first < total; first += run) {
    const count = Math.min(run, total - first);
    const blocks = { bytes: bytes.subarray(first * stride, (first + count) * stride), count, stride };
    for (const name of WORD_PLANES) {
      const { buffer, byteOffset, byteLength } = planes[name];
      const perBlock = byteLength / total;
      fields[name]?.[direction](blocks, new Int32Array(buffer, byteOffset + first * perBlock, (count * perBlock) / 4));
    }
    for (const name of FLOAT_PLANES) fields[name]?.[direction](blocks, planes[name].subarray(first, first + count));
  }
}

/**
 * Repacks whole stored blocks, without loss, into the planes of `layoutOf(format)`. A loader can spare the collector
 * by passing `into`: planes of exactly the right lengths, filled with zeros.
 */
export function toPlanes(format: BlockFormat | CarrierFormat, bytes: Uint8Array, into?: Planes): Planes {
  const description = blockShapeOf(format);
  const blocks = wholeCount(format, bytes.length, description.blockBytes, "bytes");
  const planes = into ?? emptyPlanes(description.layout, blocks * description.blockValues);
  transfer("read", description, bytes, planes);
  return planes;
}

/** Stores planes as blocks in `bytes`, which must be zeros. */
export function fromPlanes(format: BlockFormat, planes: Planes, bytes: Uint8Array): void {
  transfer("write", blockShapeOf(format), bytes, planes);
}
