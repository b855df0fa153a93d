import type { NodeOf } from "@plumbline/ir";
import { type Bounded, bounded, reach, roundings, TINY } from "../bounded.js";
import { type ReferenceOp, type Row, rowByRow } from "../op.js";

/** The position that turns a pair, for a row that has one position or one for each axis. */
function positionOf({ rope }: NodeOf<"rope">, place: readonly number[], pair: number): number {
  return (place.length > 1 && rope.axes ? place[rope.axes[pair]] : place[0]) + (rope.offset ?? 0);
}

function magnitudeAt({ rope: { magnitude, temperature } }: NodeOf<"rope">, [position]: readonly number[]): number {
  const steps = temperature ? Math.floor(position / temperature.length) : 0;
  return magnitude * (1 + (temperature?.scale ?? 0) * Math.log(1 + steps));
}

function placeOf({ span, position }: Row<unknown>): readonly number[] {
  return span.ropePositions?.[position - span.position] ?? [position];
}

function rope(node: NodeOf<"rope">, x: Float32Array, place: readonly number[]): Float32Array {
  const { headDim, pairing, frequencies } = node.rope;
  const magnitude = magnitudeAt(node, place);
  const out = x.slice();
  for (const [pair, frequency] of frequencies.entries()) {
    const position = positionOf(node, place, pair);
    const cos = Math.cos(position * frequency) * magnitude;
    const sin = Math.sin(position * frequency) * magnitude;
    for (let head = 0; head < x.length; head += headDim) {
      const a = head + (pairing === "half" ? pair : 2 * pair);
      const b = a + (pairing === "half" ? frequencies.length : 1);
      out[a] = x[a] * cos - x[b] * sin;
      out[b] = x[a] * sin + x[b] * cos;
    }
  }
  return out;
}

/** The cosines and sines come from the host, rounded to f32. */
export function ropeBound(node: NodeOf<"rope">, x: Bounded, place: readonly number[]): Bounded {
  const { headDim, pairing, frequencies } = node.rope;
  const magnitude = magnitudeAt(node, place);
  const pairs = frequencies.length;
  const share = (i: number): number => (reach(x, i) === 0 ? 0 : x.errors[i] + roundings(4) * reach(x, i) + TINY);
  return bounded(rope(node, x.values, place), (i) => {
    const dim = i % headDim;
    if (dim >= 2 * pairs) return x.errors[i];
    const [pair, partner] = pairing === "half" ? [dim % pairs, (dim + pairs) % (2 * pairs)] : [dim >> 1, dim ^ 1];
    const angle = positionOf(node, place, pair) * frequencies[pair];
    return magnitude * (Math.abs(Math.cos(angle)) * share(i) + Math.abs(Math.sin(angle)) * share(i - dim + partner));
  });
}

export const ropeOp: ReferenceOp<"rope"> = {
  compute: rowByRow((node, [x], _, row) => rope(node, x, placeOf(row))),
  bound: rowByRow((node, [x], _, row) => ropeBound(node, x, placeOf(row))),
};
