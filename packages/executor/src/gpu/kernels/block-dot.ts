// A block of quantized weights times a block of integer activations.
import { type Expr, type ProgramBuilder, wgsl } from "@plumbline/ir";
import { times } from "../../base/counting.js";
import { LOW_BITS } from "../layouts/activations.js";
import { QUADS } from "./activations.js";
import type { F32, U32 } from "./arithmetic.js";
import type { LevelBlock } from "./weights.js";

const { dot4I8Packed, f32, fma } = wgsl;

type I32 = Expr<"i32">;

const ONES = wgsl.u32(0x01010101);

/** One of `groups` equal runs of `levels` times the same of `codes`, which has eight more words for high bytes. */
function runDot(levels: readonly U32[], codes: readonly U32[], group: number, groups: number, start: I32[] = []): I32 {
  const quads = times(QUADS / groups, (i) => (group * QUADS) / groups + i);
  // A chain, which a compiler may fold into the instruction's running sum.
  const chain = (first: number, start: I32[]): I32 =>
    [...start, ...quads.map((quad) => dot4I8Packed(levels[quad], codes[first + quad]))].reduce((a, b) => a.add(b));
  if (codes.length === QUADS) return chain(0, start);
  return chain(0, [...start, chain(QUADS, []).mul(2 ** LOW_BITS)]);
}

/** The sum of each of `groups` equal runs of a block's codes. */
export function codeSums(k: ProgramBuilder, codes: readonly U32[], groups: number): I32[] {
  const ones = times(QUADS, () => ONES);
  return times(groups, (group) => k.let("codeSum", runDot(ones, codes, group, groups)));
}

/**
 * Before the codes' scale. `sums` are their `codeSums`; `total`, as a float, will do for a block of one group and no zero.
 * Every sum is an `fma`, which leaves a compiler no choice.
 */
export function blockDot(block: LevelBlock, codes: readonly U32[], sums: readonly I32[], total?: F32): F32 {
  const terms = block.scales.flatMap((scale, group, { length }): [count: F32, factor: F32][] => {
    const whole = runDot(block.levels, codes, group, length, block.zero ? [sums[group].mul(-block.zero)] : []);
    const offset = block.offsets[group];
    const own: [F32, F32] = [f32(whole), scale];
    return offset ? [own, [sums[group] ? f32(sums[group]) : (total as F32), offset]] : [own];
  });
  const [[first, scale], ...rest] = terms;
  return rest.reduce((sum, [count, factor]) => fma(count, factor, sum), first.mul(scale));
}
