// What the attention kernels do to a score.
import { type Expr, type NodeOf, wgsl } from "@plumbline/ir";
import { biasRadius } from "@plumbline/ir/internal";
import type { Io } from "../site.js";
import { vectorOf } from "./activations.js";
import { type F32, softcap, type U32 } from "./arithmetic.js";

const { max, min } = wgsl;

type Attention = NodeOf<"paged_attention">;

/** More than any context, and safe to add to a position. */
export const MOST_KEYS = 2 ** 30;

export function softcapped({ k }: Io, node: Attention, score: F32): F32 {
  return node.softcap ? softcap(k, score, node.softcap) : score;
}

/** A score with the head's bias for the distance from the query's position to the key's, if it has one. */
export function biased(io: Io, node: Attention, score: F32, head: U32, position: U32, key: U32): F32 {
  if (!node.relativeBias) return score;
  const radius = biasRadius(node);
  const place = min(max(key.add(radius), position).sub(position), 2 * radius);
  return score.add(vectorOf(io, node.relativeBias).at(head.mul(2 * radius + 1).add(place)));
}

/** The score of a query head's sink, if it has one. */
export function sinkOf(io: Io, { sinks }: Attention, head: U32): F32 | undefined {
  return sinks && io.k.let("sink", vectorOf(io, sinks).at(head));
}

/** The position to load for a key that may be masked. Pages before the window may belong to another sequence. */
export function withinKeys(position: U32, oldest: U32 | undefined, newest: U32): Expr<"u32"> {
  return min(oldest ? max(position, oldest) : position, newest);
}
