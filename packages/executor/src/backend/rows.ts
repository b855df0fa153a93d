// What a span says of one of its rows.
import type { Node, Rope } from "@plumbline/ir";
import type { Span } from "./backend.js";

/** The angle by which rope turns each pair. It is an f64: in f32, one at position 30,000 would be off in its third digit. */
export function anglesOf({ frequencies, axes, offset = 0 }: Rope, span: Span, position: number): number[] {
  const { ropePositions, earlierRopePositions } = span;
  const row = position - span.position;
  // In an image, an earlier row's place does not follow from this one's.
  const earlier = earlierRopePositions && (ropePositions?.[row + offset] ?? earlierRopePositions.at(row + offset));
  const place = earlier ?? ropePositions?.[row] ?? [position];
  const shift = earlier ? 0 : offset;
  return frequencies.map((frequency, pair) => frequency * ((place[axes?.[pair] ?? 0] ?? place[0]) + shift));
}

/** What multiplies the cosines and the sines of those angles. */
export function magnitudeOf({ magnitude, temperature }: Rope, span: Span, position: number): number {
  if (!temperature) return magnitude;
  const place = span.ropePositions?.[position - span.position][0] ?? position;
  return magnitude * (1 + temperature.scale * Math.log1p(Math.floor(place / temperature.length)));
}

/** The row that the host supplies in place of an `embed`'s result, if it does. */
export function embeddingAt(
  { name, width }: Node,
  { embeddings = [] }: Span,
  position: number,
): Float32Array | undefined {
  for (const { node, position: first, rows } of embeddings) {
    const start = (position - first) * width;
    if (node === name && start >= 0 && start < rows.length) return rows.subarray(start, start + width);
  }
  return undefined;
}
