// What both attention kernels do to a score.
import { type Expr, type NodeOf, wgsl } from "@plumbline/ir";
import type { Io } from "../site.js";
import { vectorOf } from "./activations.js";
import type { F32, U32 } from "./arithmetic.js";

const { abs, exp, max, min, select } = wgsl;

type Attention = NodeOf<"paged_attention">;

/** softcap·tanh(score / softcap), written with `exp`: some drivers' `tanh` gives NaN for a large argument. */
export function softcapped({ k }: Io, { softcap }: Attention, score: F32): F32 {
  if (!softcap) return score;
  const raw = k.let("uncapped", score);
  const small = k.let("small", exp(abs(raw).mul(-2 / softcap)));
  const size = k.let("size", small.neg().add(1).div(small.add(1)).mul(softcap));
  return k.let("capped", select(size, size.neg(), raw.lt(0)));
}

/** The score of a query head's sink, if it has one. */
export function sinkOf(io: Io, { sinks }: Attention, head: U32): F32 | undefined {
  return sinks && io.k.let("sink", vectorOf(io, sinks).at(head));
}

/** The position to load for a key that may be masked. Pages before the window may belong to another sequence. */
export function withinKeys(position: U32, oldest: U32 | undefined, newest: U32): Expr<"u32"> {
  return min(oldest ? max(position, oldest) : position, newest);
}
