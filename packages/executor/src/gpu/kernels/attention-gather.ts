// Flash attention a row at a time, for a selection's scattered keys and for a latent cache's long ones. Its vectors run
// across four query heads that share a key head, so that each load serves all four.
import { type NodeOf, wgsl } from "@plumbline/ir";
import { CACHE_FORMATS } from "@plumbline/vocab/internal";
import { declaring } from "../../backend/declare.js";
import { ceilDiv, times } from "../../base/counting.js";
import type { Group, PlannedNode } from "../../plan/plan.js";
import { Strided } from "../layouts/strided.js";
import type { GpuKernel, Io, Site } from "../site.js";
import type { StepShape } from "../step-data.js";
import { inputRun, storeQuad } from "./activations.js";
import { addDot, LOWEST, lanesOf, type Quad, type U32 } from "./arithmetic.js";
import { tokenRow } from "./batch.js";
import { HeadCache } from "./cache.js";
import { FEW_ROWS } from "./gemv.js";
import { rolled } from "./loops.js";

const { exp, f32, fma, max, min, select, u32, vec4f } = wgsl;

/** Also the keys between two barriers: each thread scores one, and then sums its own quads of all their values. */
const THREADS = 64;
const MOST_SPLITS = 64;

type Attention = NodeOf<"paged_attention"> & PlannedNode;

/** An online softmax's state for one head, with the sums of a thread's own quads. */
type Finish = (head: U32, state: { peak: Quad["x"]; total: Quad["x"] }, quad: U32, sum: Quad) => void;

function nodeOf({ nodes }: Group): Attention {
  return nodes[0] as Attention;
}

/** The workgroups that one key head's queries take. */
function teamsOf({ heads, kvHeads }: Attention): number {
  return ceilDiv(heads / kvHeads, 4);
}

/** How many keys a row attends to, and the position of each in turn. */
function keysOf(io: Io, { selection, inputs }: Attention, position: U32): [count: U32, at: (place: U32) => U32] {
  const { k } = io;
  if (!selection) return [k.let("keys", position.add(1)), (place) => place];
  const { block, count } = selection;
  const chosen = inputRun(io, inputs[2], k.workgroupId.y, count);
  const whole = k.let("whole", position.add(1).div(block));
  const listed = k.let("listed", min(whole, count));
  const at = (place: U32): U32 => {
    const slot = k.let("slot", place.div(block));
    const number = select(whole, u32(chosen.at(min(slot, count - 1))), slot.lt(listed));
    return min(number.mul(block).add(place.mod(block)), position);
  };
  return [k.let("keys", listed.mul(block).add(position.add(1).mod(block))), at];
}

/** Attends to every `z`-th chunk of a row's keys. */
function attend(io: Io, node: Attention, finish: Finish): void {
  const { k } = io;
  const t = k.localIndex;
  const sharing = node.heads / node.kvHeads;
  const row = tokenRow(io, k.workgroupId.y);
  const cache = new HeadCache(io, node, row, k.let("kvHead", k.workgroupId.x.div(teamsOf(node))));
  const { key: keyQuads, value: valueQuads } = cache.layout.quads;
  const inGroup = times(4, (lane) => k.let("inGroup", k.workgroupId.x.mod(teamsOf(node)).mul(4).add(lane)));
  const heads = inGroup.map((each) => k.let("head", cache.head.mul(sharing).add(min(each, sharing - 1))));

  const byQuad = new Strided({ quad: keyQuads, head: 4 });
  const queries = k.workgroup("queries", "vec4f", byQuad.end);
  k.for("quad", { from: t, below: keyQuads, step: THREADS }, (quad) => {
    for (const [lane, head] of heads.entries()) {
      const query = inputRun(io, node.inputs[0], k.workgroupId.y.mul(node.heads).add(head), node.headDim);
      queries.store(byQuad.index({ quad, head: lane }), query.quad(quad).mul(node.scale));
    }
  });
  k.barrier();

  const scores = k.workgroup("scores", "vec4f", THREADS);
  const weights = k.workgroup("weights", "vec4f", THREADS);
  /** Each key's position, and where its page has this head. */
  const places = k.workgroup("places", "vec2u", THREADS);
  const ownQuads = times(ceilDiv(valueQuads, THREADS), (i) => k.let("ownQuad", t.add(i * THREADS)));
  const [peak, total] = [k.var("peak", vec4f(LOWEST)), k.var("total", vec4f(0))];
  const sums = ownQuads.map(() => heads.map(() => k.var("sum", vec4f(0))));
  const [keys, positionAt] = keysOf(io, node, row.position);
  k.for(
    "chunk",
    { from: k.workgroupId.z.mul(THREADS), below: keys, step: k.workgroupCount.z.mul(THREADS) },
    (chunk) => {
      // A thread past the last key scores that one again, which leaves the peak as it is.
      const position = k.let("position", positionAt(k.let("place", min(chunk.add(t), keys.sub(1)))));
      const page = cache.pageStart(position);
      const entry = cache.entry("key", position, page);
      const dots = heads.map(() => k.var("dot", f32(0)));
      const unrolled = io.site.capabilities.compact ? 1 : ([8, 4].find((count) => keyQuads % count === 0) ?? 1);
      k.for("first", { below: rolled(io, keyQuads), step: unrolled }, (first) => {
        for (const [i, loaded] of times(unrolled, (i) => cache.load(entry, first.add(i))).entries()) {
          const key = k.let("key", loaded);
          for (const [head, dot] of dots.entries()) {
            dot.set(addDot(dot, k.let("q", queries.at(byQuad.index({ quad: first.add(i), head }))), key));
          }
        }
      });
      scores.store(t, vec4f(...dots));
      k.barrier();

      const newPeak = k.var("newPeak", peak);
      k.for("other", { below: rolled(io, THREADS) }, (other) => newPeak.set(max(newPeak, scores.at(other))));
      const fade = k.let("fade", exp(peak.sub(newPeak)));
      weights.store(t, select(vec4f(0), exp(vec4f(...dots).sub(newPeak)), chunk.add(t).lt(keys)));
      places.store(t, wgsl.vec2u(position, page));
      peak.set(newPeak);
      total.set(total.mul(fade));
      for (const own of sums) for (const [head, sum] of own.entries()) sum.set(sum.mul(fade.at(head)));
      k.barrier();

      const together = io.site.capabilities.compact ? 1 : 8;
      k.for("first", { below: min(keys.sub(chunk), THREADS), step: together }, (first) => {
        const loaded = times(together, (i) => {
          const place = k.let("place", places.at(first.add(i)));
          const value = cache.entry("value", place.x, place.y);
          return ownQuads.map((quad) => cache.load(value, min(quad, valueQuads - 1)));
        });
        for (const [i, loads] of loaded.entries()) {
          const weight = k.let("weight", weights.at(first.add(i)));
          total.addAssign(weight);
          for (const [j, load] of loads.entries()) {
            const value = k.let("value", load);
            for (const [head, sum] of sums[j].entries()) sum.set(fma(value, weight.at(head), sum));
          }
        }
      });
    },
  );

  for (const [lane, head] of heads.entries()) {
    const state = { peak: lanesOf(peak)[lane], total: lanesOf(total)[lane] };
    for (const [j, quad] of ownQuads.entries()) {
      k.if(inGroup[lane].lt(sharing).and(quad.lt(valueQuads)), () => finish(head, state, quad, sums[j][lane]));
    }
  }
}

function storeResult(io: Io, node: Attention, head: U32, quad: U32, values: Quad): void {
  storeQuad(io, node.name, io.k.workgroupId.y.mul(node.heads).add(head), node.valueDim, quad, values);
}

/** Each split's state for a head: a quad with its peak, its total and the number of splits, and then its sums. */
function splitStates(io: Io, { heads, valueDim }: Attention, access: "read" | "read_write") {
  const quad = 1 + ceilDiv(valueDim, 4);
  const layout = new Strided({ row: io.site.stage.maxRows, head: heads, split: MOST_SPLITS, quad });
  const first = (head: U32, split: U32): U32 =>
    io.k.let("state", layout.index({ row: io.k.workgroupId.y, head, split }));
  return { scratch: io.scratch("vec4f", access, 16 * layout.end), first };
}

function attendSplit(io: Io, node: Attention): void {
  const { k } = io;
  const { scratch, first } = splitStates(io, node, "read_write");
  attend(io, node, (head, { peak, total }, quad, sum) => {
    const start = first(head, k.workgroupId.z);
    k.if(quad.eq(0), () => scratch.store(start, vec4f(peak, total, f32(k.workgroupCount.z), 0)));
    scratch.store(start.add(quad).add(1), sum);
  });
}

/** A thread for each quad of each head. */
function joinSplits(io: Io, node: Attention): void {
  const { k } = io;
  const { x: quad, z: head } = k.globalId;
  const { scratch, first } = splitStates(io, node, "read");
  k.if(quad.lt(ceilDiv(node.valueDim, 4)), () => {
    const splits = { below: k.let("splits", u32(scratch.at(first(head, u32(0))).z)) };
    const [peak, total, sum] = [k.var("peak", f32(LOWEST)), k.var("total", f32(0)), k.var("sum", vec4f(0))];
    k.for("split", splits, (split) => peak.set(max(peak, scratch.at(first(head, split)).x)));
    k.for("split", splits, (split) => {
      const start = first(head, split);
      const state = k.let("state", scratch.at(start));
      const weight = k.let("weight", exp(state.x.sub(peak)));
      total.set(fma(state.y, weight, total));
      sum.set(fma(scratch.at(start.add(quad).add(1)), weight, sum));
    });
    storeResult(io, node, head, quad, sum.div(total));
  });
}

function launchesInSplits(site: Site) {
  const node = nodeOf(site.group);
  const most = node.selection ? (node.selection.count + 1) * node.selection.block : Infinity;
  const splits = ({ longest }: StepShape): number => Math.min(MOST_SPLITS, ceilDiv(Math.min(longest, most), THREADS));
  return [
    site.launch(
      "gather_split",
      THREADS,
      (step) => [node.kvHeads * teamsOf(node), step.tokens, splits(step)],
      (io) => attendSplit(io, node),
    ),
    site.launch(
      "gather_join",
      THREADS,
      (step) => [ceilDiv(node.valueDim, 4 * THREADS), step.tokens, node.heads],
      (io) => joinSplits(io, node),
    ),
  ];
}

const declare = declaring({
  paged_attention: CACHE_FORMATS.map((cache) => ({ cache, scores: "f32", softmax: "f32", accumulate: "f32" })),
});

/** A few rows have their keys split over workgroups. A prompt on a latent cache takes the tiled kernel. */
export const attentionGatherKernels: GpuKernel[] = [
  {
    id: "gather_split",
    ops: ["paged_attention"],
    rows: [1, FEW_ROWS],
    declare,
    accepts: (group) => Boolean(nodeOf(group).latent || nodeOf(group).selection),
    launches: launchesInSplits,
  },
  {
    id: "gather",
    ops: ["paged_attention"],
    declare,
    accepts: (group) => nodeOf(group).selection !== undefined,
    launches(site) {
      const node = nodeOf(site.group);
      const body = (io: Io): void =>
        attend(io, node, (head, { total }, quad, sum) => storeResult(io, node, head, quad, sum.div(total)));
      return [site.launch("gather", THREADS, (step) => [node.kvHeads * teamsOf(node), step.tokens, 1], body)];
    },
  },
];
