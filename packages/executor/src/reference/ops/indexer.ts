// Which blocks of positions sparse attention reads.
import type { NodeOf } from "@plumbline/ir";
import { type Bounded, bounded, reach, roundings, slice, TINY } from "../bounded.js";
import { dot } from "../math.js";
import { type Context, type ReferenceOp, type Row, rowByRow } from "../op.js";
import { cacheIndex } from "./kv-write.js";

type Scores = NodeOf<"index_scores">;
type Select = NodeOf<"index_select">;

/** The key of each block that ends at or before a row. */
function blockKeys<Value>(node: Scores, { caches }: Context<Value>, { span, position }: Row<Value>): Value[] {
  const cache = caches.get(node.inputs[1]) ?? [];
  const length = Math.min(node.width, Math.floor((position + 1) / node.block));
  return Array.from({ length }, (_, index) => cache[cacheIndex(node, span, (index + 1) * node.block - 1)].key);
}

function scores({ heads, headDim, width }: Scores, query: Float32Array, keys: readonly Float32Array[]): Float32Array {
  const out = new Float32Array(width);
  for (const [index, key] of keys.entries()) {
    let sum = 0;
    for (let head = 0; head < heads; head++) sum += Math.max(0, dot(key, query.subarray(head * headDim)));
    out[index] = sum;
  }
  return out;
}

/** Clipping at zero never widens an error. */
function scoreError({ heads, headDim }: Scores, query: Bounded, key: Bounded): number {
  let magnitude = 0;
  let most = 0;
  for (let head = 0; head < heads; head++) {
    const own = slice(query, head * headDim, headDim);
    for (let i = 0; i < headDim; i++) {
      magnitude += Math.abs(own.values[i] * key.values[i]);
      most += reach(own, i) * reach(key, i);
    }
  }
  return most - magnitude + roundings(headDim + heads + 2) * most + heads * headDim * TINY;
}

export const indexScoresOp: ReferenceOp<"index_scores"> = {
  compute: rowByRow((node, [query], context, row) => scores(node, query, blockKeys(node, context, row))),
  bound: rowByRow((node, [query], context, row) => {
    const keys = blockKeys(node, context, row);
    const values = keys.map((key) => key.values);
    return bounded(scores(node, query.values, values), (i) => (keys[i] ? scoreError(node, query, keys[i]) : 0));
  }),
};

/** The whole blocks up to a position, best first. */
function ranking({ block }: Select, merit: Float32Array, position: number): number[] {
  const whole = merit.subarray(0, Math.floor((position + 1) / block));
  return [...whole.keys()].sort((a, b) => merit[b] - merit[a] || a - b);
}

function chosen({ width }: Select, order: readonly number[]): Float32Array {
  const out = new Float32Array(width);
  out.set(order.slice(0, width).sort((a, b) => a - b));
  return out;
}

export const indexSelectOp: ReferenceOp<"index_select"> = {
  compute: rowByRow((node, [merit], _, { position }) => chosen(node, ranking(node, merit, position))),
  bound: rowByRow((node, [{ values, errors }], _, { position }) => {
    const order = ranking(node, values, position);
    const worstKept = order.slice(0, node.width).reduce((least, i) => Math.min(least, values[i] - errors[i]), Infinity);
    const isExact = order.every((i) => errors[i] === 0);
    const isCertain = isExact || order.slice(node.width).every((i) => values[i] + errors[i] < worstKept);
    return bounded(chosen(node, order), () => (isCertain ? 0 : Infinity));
  }),
};
