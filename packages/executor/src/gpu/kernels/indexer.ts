// Which blocks of positions sparse attention reads.
import { type NodeOf, wgsl } from "@plumbline/ir";
import { CACHE_FORMATS } from "@plumbline/vocab/internal";
import { declaring } from "../../backend/declare.js";
import { ceilDiv, times } from "../../base/counting.js";
import type { PlannedNode } from "../../plan/plan.js";
import type { GpuKernel, Io } from "../site.js";
import { inputRun, storeValue } from "./activations.js";
import { addDot, isNonFinite, sumOf, type U32 } from "./arithmetic.js";
import { tokenRow } from "./batch.js";
import { HeadCache } from "./cache.js";
import { rolled } from "./loops.js";

const { bitcast, f32, max, min, select, u32, vec2u } = wgsl;

const SCORE_THREADS = 64;
/** One for each value of a byte. */
const SELECT_THREADS = 256;
const SIGN = 0x80000000;

/** A thread for each block. */
function score(io: Io, node: NodeOf<"index_scores"> & PlannedNode): void {
  const { k } = io;
  const { heads, headDim, block, width } = node;
  const { x: index, y: row } = k.globalId;
  const own = tokenRow(io, row);
  const last = k.let("last", index.mul(block).add(block - 1));
  k.if(index.lt(width), () => {
    const dots = times(heads, () => k.var("dot", f32(0)));
    k.if(last.le(own.position), () => {
      const cache = new HeadCache(io, node, own, u32(0));
      const entry = cache.entry("key", last);
      const queries = dots.map((_, head) => inputRun(io, node.inputs[0], row.mul(heads).add(head), headDim));
      k.for("quad", { below: rolled(io, ceilDiv(headDim, 4)) }, (quad) => {
        const key = k.let("key", cache.load(entry, quad));
        for (const [head, dot] of dots.entries()) dot.set(addDot(dot, k.let("q", queries[head].quad(quad)), key));
      });
      // `max` may hide a NaN.
      io.flagNonFinite(isNonFinite(sumOf(dots)));
    });
    storeValue(io, node.name, row, width, index, sumOf(dots.map((dot) => max(dot, 0))));
  });
}

export const indexScoresKernel: GpuKernel = {
  id: "index_scores",
  ops: ["index_scores"],
  declare: declaring({ index_scores: CACHE_FORMATS.map((cache) => ({ cache, scores: "f32" })) }),
  launches(site) {
    const node = site.group.nodes[0] as NodeOf<"index_scores"> & PlannedNode;
    const across = ceilDiv(node.width, SCORE_THREADS);
    const body = (io: Io): void => score(io, node);
    return [site.launch("index_scores", SCORE_THREADS, (step) => [across, step.tokens, 1], body)];
  },
};

/** A radix select finds the worst score that is kept, a byte at a time. Each thread then lists a run of the blocks. */
function choose(io: Io, { name, inputs, width, block, blocks }: NodeOf<"index_select">): void {
  const { k } = io;
  const t = k.localIndex;
  const row = k.workgroupId.y;
  const whole = k.let("whole", min(tokenRow(io, row).position.add(1).div(block), blocks));
  const scores = inputRun(io, inputs[0], row, blocks);
  /** An integer that orders as the score does, with both zeros alike. */
  const rankOf = (index: U32): U32 => {
    const bits = k.let("bits", bitcast("u32", scores.at(index)));
    return k.let("rank", select(bits.or(SIGN), u32(0).sub(bits), bits.ge(SIGN)));
  };
  const counts = k.workgroup("counts", "atomic<u32>", SELECT_THREADS);
  const found = k.workgroup("found", "vec2u", 1);
  // The bytes of that score's rank so far, and how many of the ranks that start with them are kept.
  const [worst, ties] = [k.var("worst", u32(0)), k.var("ties", u32(width))];
  k.if(t.eq(0), () => found.store(0, vec2u(u32(0), u32(width))));
  k.for("pass", { below: rolled(io, 4) }, (pass) => {
    const shift = k.let("shift", u32(24).sub(pass.mul(8)));
    counts.atomicStore(t, 0);
    k.barrier();
    k.for("index", { from: t, below: whole, step: SELECT_THREADS }, (index) => {
      const byte = k.let("byte", rankOf(index).xor(worst).shr(shift));
      k.if(byte.lt(SELECT_THREADS), () => counts.atomicAdd(byte, 1));
    });
    k.barrier();
    const above = k.var("above", u32(0));
    k.for("higher", { from: t.add(1), below: SELECT_THREADS }, (higher) => above.addAssign(counts.atomicLoad(higher)));
    // With fewer blocks than are wanted no byte is the one, and a rank of 0 keeps them all.
    k.if(above.lt(ties).and(above.add(counts.atomicLoad(t)).ge(ties)), () =>
      found.store(0, vec2u(worst.or(t.shl(shift)), ties.sub(above))),
    );
    k.barrier();
    worst.set(found.at(0).x);
    ties.set(found.at(0).y);
  });

  const share = k.let("share", whole.add(SELECT_THREADS - 1).div(SELECT_THREADS));
  const own = { from: t.mul(share), below: k.let("end", min(t.add(1).mul(share), whole)) };
  // How many blocks are better than the worst, and how many tie with it.
  const tallies = k.workgroup("tallies", "vec2u", SELECT_THREADS);
  const tallyOf = (rank: U32) => vec2u(u32(rank.gt(worst)), u32(rank.eq(worst)));
  const tally = k.var("tally", vec2u(0));
  k.for("index", own, (index) => tally.addAssign(tallyOf(rankOf(index))));
  tallies.store(t, tally);
  k.barrier();
  tally.set(vec2u(0));
  k.for("earlier", { below: t }, (earlier) => tally.addAssign(tallies.at(earlier)));
  k.for("index", own, (index) => {
    const rank = rankOf(index);
    k.if(rank.gt(worst).or(rank.eq(worst).and(tally.y.lt(ties))), () =>
      storeValue(io, name, row, width, tally.x.add(min(tally.y, ties)), f32(index)),
    );
    tally.addAssign(tallyOf(rank));
  });
  k.for("spare", { from: whole.add(t), below: width, step: SELECT_THREADS }, (spare) =>
    storeValue(io, name, row, width, spare, f32(0)),
  );
}

export const indexSelectKernel: GpuKernel = {
  id: "index_select",
  ops: ["index_select"],
  declare: declaring({ index_select: { score: "f32" } }),
  launches(site) {
    const body = (io: Io): void => choose(io, site.group.nodes[0] as NodeOf<"index_select">);
    return [site.launch("index_select", SELECT_THREADS, (step) => [1, step.tokens, 1], body)];
  },
};
