// The order in which a row's sums are taken. One row and many, fused and not, must agree on it to give the same bits.
import { wgsl } from "@plumbline/ir";
import { ceilDiv } from "../../base/counting.js";
import type { Capabilities } from "../device.js";
import { BLOCK } from "../packing.js";
import type { Io } from "../site.js";
import { type F32, isNonFinite, type Quad } from "./arithmetic.js";

const { f32, fma, inverseSqrt, vec4f } = wgsl;

/** The threads that share out a row of this many values, in a norm or a gemv. */
export function rowThreads(columns: number, { compact, workgroupBytes, workgroupThreads = 256 }: Capabilities): number {
  if (compact) return 64;
  // Long rows leave a gemv few workgroups, and it takes more threads in each to keep memory busy.
  const isLong = ceilDiv(columns, BLOCK) >= 256;
  return isLong && workgroupThreads >= 512 && workgroupBytes >= 32_768 ? 512 : 256;
}

/** What a norm multiplies by, from the sum of a row's squares. */
export function inverseRms(io: Io, squares: F32, columns: number, epsilon: number): F32 {
  io.flagNonFinite(isNonFinite(squares));
  return io.k.let("inverseRms", inverseSqrt(fma(squares, f32(1 / columns), f32(epsilon))));
}

/** A post-norm's result, from the row times the norm's weights. A compiler may fuse a product and a sum, or not. */
export function addNormed(weighted: Quad, factor: F32, stream: Quad): Quad {
  return fma(weighted, vec4f(factor), stream);
}
