import type { Work } from "@plumbline/vocab/internal";

export { atOnce, inSlices, mapping, nextTask, SLICE_MS, type Work } from "@plumbline/vocab/internal";

const BETWEEN_PAUSES = 1024;

/** `Array.prototype.forEach`, for very many items that each take next to no time. */
export function* eachOf<Item>(items: readonly Item[], visit: (item: Item, index: number) => void): Work<void> {
  for (let start = 0; start < items.length; start += BETWEEN_PAUSES) {
    items.slice(start, start + BETWEEN_PAUSES).forEach((item, index) => void visit(item, start + index));
    yield;
  }
}

const COPIED_BYTES = 2 ** 20;

/** A copy that starts its own buffer. */
export function* copying(bytes: Uint8Array | Uint8ClampedArray): Work<Uint8Array<ArrayBuffer>> {
  const copy = new Uint8Array(bytes.length);
  for (let at = 0; at < bytes.length; at += COPIED_BYTES) {
    copy.set(bytes.subarray(at, at + COPIED_BYTES), at);
    yield;
  }
  return copy;
}
