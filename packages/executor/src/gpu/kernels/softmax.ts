// What both attention kernels do to a score.
import { type Expr, type NodeOf, wgsl } from "@plumbline/ir";
import type { Io } from "../site.js";
import { vectorOf } from "./activations.js";
import { type F32, softcap, type U32 } from "./arithmetic.js";

const { max, min } = wgsl;

type Attention = NodeOf<"paged_attention">;

export function softcapped({ k }: Io, node: Attention, score: F32): F32 {
  return node.softcap ? softcap(k, score, node.softcap) : score;
}

/** The score of a query head's sink, if it has one. */
export function sinkOf(io: Io, { sinks }: Attention, head: U32): F32 | undefined {
  return sinks && io.k.let("sink", vectorOf(io, sinks).at(head));
}

/** The position to load for a key that may be masked. Pages before the window may belong to another sequence. */
export function withinKeys(position: U32, oldest: U32 | undefined, newest: U32): Expr<"u32"> {
  return min(oldest ? max(position, oldest) : position, newest);
}
