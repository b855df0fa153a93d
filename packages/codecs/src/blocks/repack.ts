import type { BlockFormat } from "@plumbline/vocab/internal";
import { wholeCount } from "../errors.js";
import type { Planes } from "../layout/layout.js";
import { emptyPlanes } from "../layout/planes.js";
import type { BlockShape } from "./description.js";
import { wordsOf } from "./fields.js";
import { type AnyBlockFormat, blockShapeOf } from "./formats.js";
import { RUN_BYTES } from "./shuffle.js";

function transfer(direction: "read" | "write", description: BlockShape, bytes: Uint8Array, planes: Planes): void {
  const { blockBytes: stride, fields } = description;
  const total = bytes.length / stride;
  const run = Math.floor(RUN_BYTES / stride);
  for (let first = 0; first < total; first += run) {
    const count = Math.min(run, total - first);
    const blocks = { bytes: bytes.subarray(first * stride, (first + count) * stride), count, stride };
    for (const name of Object.keys(fields) as (keyof Planes)[]) {
      const perBlock = planes[name].length / total;
      const part = planes[name].subarray(first * perBlock, (first + count) * perBlock);
      if (name === "low" || name === "high") fields[name]?.[direction]?.(blocks, wordsOf(part));
      else fields[name]?.[direction]?.(blocks, part);
    }
  }
}

/**
 * Repacks whole stored blocks, without loss, into the planes of `layoutOf(format)`. A loader can spare the collector
 * by passing `into`: planes of exactly the right lengths, filled with zeros.
 */
export function toPlanes(format: AnyBlockFormat, bytes: Uint8Array, into?: Planes): Planes {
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
