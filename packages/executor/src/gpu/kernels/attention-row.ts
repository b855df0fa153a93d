import { isOp, type NodeOf, type ProgramBuilder, wgsl } from "@plumbline/ir";
import { reachOf, type Var } from "@plumbline/ir/internal";
import { CACHE_FORMATS } from "@plumbline/vocab/internal";
import { declaring } from "../../backend/declare.js";
import { ceilDiv, times } from "../../base/counting.js";
import type { Group, PlannedNode } from "../../plan/plan.js";
import { CACHE_PARTS } from "../layouts/kv-cache.js";
import { Strided } from "../layouts/strided.js";
import { BLOCK } from "../packing.js";
import type { GpuKernel, Io, Site } from "../site.js";
import type { StepShape } from "../step-data.js";
import { QUADS, storeQuad, storeQuantized, TO_INT8 } from "./activations.js";
import { addDot, type F32, LOWEST, lanesOf, maxOf, type Quad, sumOf, type U32 } from "./arithmetic.js";
import { amongTokens, tokenRow, windowStart } from "./batch.js";
import { HeadCache, storesQuadsAlone } from "./cache.js";
import { FEW_ROWS } from "./gemv.js";
import { cachePaths, type HeadPath, headPath, headQuad } from "./heads.js";
import { foldOver, rolled } from "./loops.js";
import { sinkOf, softcapped, withinKeys } from "./softmax.js";

const { exp, f32, fma, max, min, select, u32, vec2f, vec4f } = wgsl;

const THREADS = 256;
/** The most keys that a workgroup takes between two barriers. */
const CHUNK = 128;
/** The most quads of keys, and of values, that a thread holds at once. */
const MOST_LOADS = 32;
const MOST_HEAD_DIM = 512;
const MOST_SPLITS = 64;
/** Up to here, walking the keys costs less than the second dispatch that splitting them needs. */
const LONG_CONTEXT = 4 * CHUNK;
/** About two for each multiprocessor of a large GPU. */
const SPLIT_WORKGROUPS = 256;

interface Attention {
  readonly node: NodeOf<"paged_attention"> & PlannedNode;
  readonly query: HeadPath;
  /** The row's own key and value, if this group is to make them. */
  readonly fresh: readonly HeadPath[];
  readonly output: string;
  /** The quads in a key or a query, and in a value or a result. */
  readonly keyQuads: number;
  readonly quads: number;
  /** Threads across a head's quads; the rest of the workgroup divides the keys. */
  readonly lanes: number;
  /** Keys between two barriers. The workgroup's threads share out the scoring of each. */
  readonly chunkKeys: number;
}

function attentionOf(group: Group): Attention | undefined {
  const node = group.nodes.find((each) => isOp(each, "paged_attention")) as Attention["node"];
  if (node.latent || node.selection) return undefined;
  const write = group.nodes.find((each) => isOp(each, "kv_write"));
  const last = group.nodes[group.nodes.length - 1];
  const query = headPath(group, node.inputs[0], node.heads * node.headDim, node.headDim);
  const fresh = write ? cachePaths(group, write) : [];
  const wired = group.outputs.join() === last.name && (!write || node.inputs[1] === write.name);
  const quantizable = last === node || (last.inputs[0] === node.name && node.valueDim % BLOCK === 0);
  if (!query || !wired || !quantizable || Math.max(node.headDim, node.valueDim) > MOST_HEAD_DIM) return undefined;
  if (reachOf(node.mask).after > 0 || node.relativeBias || (write && !storesQuadsAlone(node))) return undefined;
  if (!fresh.every((path) => path !== undefined)) return undefined;
  const [keyQuads, quads] = [ceilDiv(node.headDim, 4), ceilDiv(node.valueDim, 4)];
  const lanes = Math.max(8, 2 ** Math.ceil(Math.log2(Math.max(keyQuads, quads))));
  return {
    node,
    query,
    fresh,
    output: last.name,
    keyQuads,
    quads,
    lanes,
    chunkKeys: Math.min(CHUNK, (MOST_LOADS * THREADS) / lanes),
  };
}

/** A key with its score and value; or, with a total, the state of a softmax over other keys. */
interface Share {
  readonly peak: F32;
  readonly sum: Quad;
  readonly total?: F32;
}

/** An online softmax's state for one quad of one head. */
class OnlineSoftmax {
  readonly peak: Var<"f32">;
  readonly total: Var<"f32">;
  readonly sum: Var<"vec4f">;

  constructor(private readonly k: ProgramBuilder) {
    this.peak = k.var("peak", f32(LOWEST));
    this.total = k.var("total", f32(0));
    this.sum = k.var("sum", vec4f(0));
  }

  add(parts: readonly Share[]): void {
    const { k } = this;
    const peak = k.let("newPeak", max(this.peak, maxOf(parts.map((part) => part.peak))));
    const fade = k.let("fade", exp(this.peak.sub(peak)));
    const weights = parts.map((part) => k.let("weight", exp(part.peak.sub(peak))));
    // Each product meets its sum in an `fma`, so that every launch rounds alike.
    const addTotal = (sum: F32, { total }: Share, i: number): F32 => fma(weights[i], total ?? f32(1), sum);
    this.total.set(parts.reduce(addTotal, this.total.mul(fade)));
    this.sum.set(parts.reduce((sum, part, i) => fma(part.sum, weights[i], sum), this.sum.mul(fade)));
    this.peak.set(peak);
  }
}

/** Merges the states of all slices of the workgroup; `use` runs on one thread for each quad of each head. */
function mergeSlices(
  io: Io,
  { quads, lanes }: Attention,
  states: readonly OnlineSoftmax[],
  use: (head: U32, quad: U32, merged: OnlineSoftmax) => void,
): void {
  const { k } = io;
  const t = k.localIndex;
  const slices = THREADS / lanes;
  const byLane = new Strided({ head: states.length, slice: slices, lane: lanes });
  const bySlice = new Strided({ head: states.length, slice: slices });
  const sums = k.workgroup("sums", "vec4f", byLane.end);
  const totals = k.workgroup("totals", "vec2f", bySlice.end);
  for (const [head, { peak, total, sum }] of states.entries()) {
    sums.store(byLane.index({ head }, t), sum);
    k.if(t.mod(lanes).eq(0), () => totals.store(bySlice.index({ head, slice: t.div(lanes) }), vec2f(peak, total)));
  }
  k.barrier();
  k.if(t.lt(states.length * quads), () => {
    const [head, quad] = [k.let("head", t.div(quads)), k.let("quad", t.mod(quads))];
    const merged = new OnlineSoftmax(k);
    const part = (slice: U32): Share => {
      const pair = k.let("pair", totals.at(bySlice.index({ head, slice })));
      return { peak: pair.x, total: pair.y, sum: sums.at(byLane.index({ head, slice, lane: quad })) };
    };
    if (io.site.capabilities.compact)
      k.for("slice", { below: rolled(io, slices) }, (slice) => merged.add([part(slice)]));
    else merged.add(times(slices, (slice) => part(u32(slice))));
    use(head, quad, merged);
  });
}

/** Merges one head's slices and stores the result, as floats or as int8. */
function storeHead(io: Io, attention: Attention, state: OnlineSoftmax, row: U32, head: U32): void {
  const { k } = io;
  const { node, output, quads } = attention;
  const staged = output === node.name ? undefined : k.workgroup("attended", "vec4f", quads);
  mergeSlices(io, attention, [state], (_head, quad, merged) => {
    const { sum, total } = merged;
    const sink = sinkOf(io, node, head);
    if (sink) merged.add([{ peak: sink, sum: vec4f(0) }]);
    if (staged) staged.store(quad, sum.div(total));
    else storeQuad(io, output, row.mul(node.heads).add(head), node.valueDim, quad, sum.div(total));
  });
  if (!staged) return;
  const t = k.localIndex;
  k.barrier();
  k.if(t.lt(quads), () => {
    storeQuantized(io, output, row, head.mul(quads).add(t), (place) => staged.at(t.sub(t.mod(QUADS)).add(place)));
  });
}

/** Gives a quad of one of the staged heads: the queries, and after them the row's own key and value. */
type Staged = (slot: number, quad: U32) => Quad;

/**
 * Puts those heads in workgroup memory. If the group makes the key and the value, one workgroup also writes them to
 * the KV cache; if not, they come from there.
 */
function stageHeads(
  io: Io,
  attention: Attention,
  cache: HeadCache,
  position: U32,
  heads: number,
  firstHead: U32,
): Staged {
  const { k } = io;
  const { node, query, fresh, keyQuads, lanes } = attention;
  const row = k.workgroupId.y;
  const layout = new Strided({ slot: heads + 2, quad: Math.max(keyQuads, attention.quads) });
  const staged = k.workgroup("staged", "vec4f", layout.end);
  // A run of 32 threads for each path, where they fit, so that no subgroup walks two. The widest heads take turns.
  const run = (heads + 2) * 32 <= THREADS ? Math.max(lanes, 32) : lanes;
  const [slot, quad] = [k.let("slot", k.localIndex.div(run)), k.let("quad", k.localIndex.mod(run))];
  const stage = (slot: U32 | number, values: Quad): void => staged.store(layout.index({ slot, quad }), values);
  const writesCache = firstHead
    .mod(node.heads / node.kvHeads)
    .eq(0)
    .and(k.workgroupId.z.eq(0));
  k.if(slot.lt(heads).and(quad.lt(keyQuads)), () => {
    stage(slot, headQuad(io, query, row, firstHead.add(slot), quad));
  });
  for (const [index, part] of CACHE_PARTS.entries()) {
    k.if(slot.eq((heads + index) % (THREADS / run)).and(quad.lt(cache.layout.quads[part])), () => {
      if (fresh.length === 0) return stage(heads + index, cache.load(cache.entry(part, position), quad));
      const values = headQuad(io, fresh[index], row, cache.head, quad);
      stage(heads + index, cache.rounded(values));
      k.if(writesCache, () => cache.store(cache.entry(part, position), quad, () => values));
    });
  }
  k.barrier();
  return (slot, quad) => staged.at(layout.index({ slot, quad }));
}

/** How many workgroups share out a row's keys. The rest of the step has no say, since it changes the rounding. */
function splitsOf(io: Io, { chunkKeys }: Attention, keys: U32, most: number): U32 {
  const chunks = keys.add(chunkKeys - 1).div(chunkKeys);
  return io.k.let("splits", select(u32(1), min(chunks, most), keys.gt(LONG_CONTEXT)));
}

/** Attends from `heads` query heads of one row to this workgroup's share of the keys: every `splits`-th chunk. */
function attend(io: Io, attention: Attention, heads: number, mostSplits = 1): { states: OnlineSoftmax[]; splits: U32 } {
  const { k } = io;
  const { node, keyQuads, quads, lanes, chunkKeys } = attention;
  const t = k.localIndex;
  const firstHead = k.let("firstHead", k.workgroupId.x.mul(heads));
  const row = tokenRow(io, amongTokens(io, k.workgroupId.y));
  const { position } = row;
  const cache = new HeadCache(io, node, row, k.let("kvHead", firstHead.div(node.heads / node.kvHeads)));
  const oldest = windowStart(io, node.mask, position);
  const seen = (oldest ? position.sub(oldest) : position).add(1);
  const splits = mostSplits > 1 ? splitsOf(io, attention, seen, mostSplits) : u32(1);
  if (mostSplits > 1) k.if(k.workgroupId.z.ge(splits), () => k.return());
  // Another workgroup may be writing the row's own key, so that one comes from workgroup memory, and last.
  const imageEnd = node.imageRows && io.site.stage.maxRows > 1 ? row.imageEnd() : undefined;
  const keys = imageEnd ? k.let("keys", select(position, imageEnd.add(1), imageEnd.gt(position))) : position;
  const staged = stageHeads(io, attention, cache, position, heads, firstHead);
  // Thread t scores one part of one key.
  const parts = THREADS / chunkKeys;
  const partScores = new Strided({ head: heads, part: parts, key: chunkKeys });
  const scores = k.workgroup("scores", "f32", partScores.end);
  const states = times(heads, () => new OnlineSoftmax(k));
  const quad = k.let("quad", min(t.mod(lanes), quads - 1));
  const sliceKeys = (chunkKeys * lanes) / THREADS;
  const partQuads = ceilDiv(keyQuads, parts);
  const isEven = keyQuads % parts === 0;

  const loadable = (key: U32): U32 => withinKeys(key, oldest, keys.sub(1));
  const firstChunk = oldest ? k.workgroupId.z.add(oldest.div(chunkKeys)) : k.workgroupId.z;
  const chunks = { from: firstChunk.mul(chunkKeys), below: keys, step: splits.mul(chunkKeys) };
  k.for("chunk", chunks, (chunk) => {
    const place = chunk.add(t.mod(chunkKeys));
    const key = cache.entry("key", k.let("key", loadable(place)));
    const firstKey = k.let("firstKey", t.div(lanes).mul(sliceKeys));
    const valueAt = (i: number): U32 => loadable(chunk.add(firstKey.add(i)));
    const valuePage = cache.pageStart(valueAt(0));
    const ownQuads = times(partQuads, (i) => t.div(chunkKeys).mul(partQuads).add(i));
    const inside = ownQuads.map((each) => (isEven ? each : min(each, keyQuads - 1)));
    const loadedKey = inside.map((each) => cache.load(key, each));
    // The values do not depend on the scores, so they load meanwhile.
    const values = times(sliceKeys, (i) => cache.load(cache.entry("value", valueAt(i), valuePage), quad));
    const partial = times(heads, () => k.var("score", f32(0)));
    for (const [i, loaded] of loadedKey.entries()) {
      const keyQuad = k.let("keyQuad", isEven ? loaded : select(vec4f(0), loaded, ownQuads[i].lt(keyQuads)));
      for (const [head, score] of partial.entries())
        score.set(addDot(score, k.let("q", staged(head, inside[i])), keyQuad));
    }
    const isOther = imageEnd ? place.lt(keys).and(place.ne(position)) : place.lt(keys);
    const isKey = oldest ? isOther.and(place.ge(oldest)) : isOther;
    for (const [head, score] of partial.entries()) {
      scores.store(partScores.index({ head }, t), select(f32(LOWEST), score.mul(node.scale), isKey));
    }
    k.barrier();
    const sums = values.map((value) => k.let("value", value));
    const scoreOf = (head: number, i: number): F32 => {
      const score = k.let(
        "score",
        sumOf(times(parts, (part) => scores.at(partScores.index({ head, part, key: i }, firstKey)))),
      );
      return node.softcap ? k.let("masked", select(softcapped(io, node, score), score, score.le(LOWEST))) : score;
    };
    for (const [head, state] of states.entries()) state.add(sums.map((sum, i) => ({ peak: scoreOf(head, i), sum })));
    k.barrier();
  });

  k.if(t.lt(lanes).and(k.workgroupId.z.eq(0)), () => {
    for (const [head, state] of states.entries()) {
      const byLane = foldOver(io, "byLane", keyQuads, vec4f(0), (sum, i) =>
        fma(staged(head, i), staged(heads, i), sum),
      );
      const score = k.var("ownScore", softcapped(io, node, sumOf(lanesOf(byLane)).mul(node.scale)));
      state.add([{ peak: score, sum: staged(heads + 1, quad) }]);
    }
  });
  return { states, splits };
}

/** Each split's state for a head: its sums, then a quad with its peak and total. */
function splitStates(io: Io, { node, quads }: Attention, access: "read" | "read_write") {
  const layout = new Strided({ row: io.site.stage.maxRows, head: node.heads, split: MOST_SPLITS, quad: quads + 1 });
  const first = (head: U32, split: U32): U32 =>
    io.k.let("state", layout.index({ row: io.k.workgroupId.y, head, split }));
  return { scratch: io.scratch("vec4f", access, 16 * layout.end), first };
}

function attendSplit(io: Io, attention: Attention, heads: number, mostSplits: number): void {
  const { k } = io;
  const { scratch, first } = splitStates(io, attention, "read_write");
  const { states, splits } = attend(io, attention, heads, mostSplits);
  mergeSlices(io, attention, states, (head, quad, { peak, total, sum }) => {
    const start = first(k.workgroupId.x.mul(heads).add(head), k.workgroupId.z);
    scratch.store(start.add(quad), sum);
    k.if(quad.eq(0), () => scratch.store(start.add(attention.quads), vec4f(peak, total, f32(splits), 0)));
  });
}

function joinSplits(io: Io, attention: Attention): void {
  const { k } = io;
  const { quads, lanes } = attention;
  const { x: head, y: row } = k.workgroupId;
  const { scratch, first } = splitStates(io, attention, "read");
  const splits = k.let("splits", u32(scratch.at(first(head, u32(0)).add(quads)).z));
  const state = new OnlineSoftmax(k);
  k.for("split", { from: k.localIndex.div(lanes), below: splits, step: THREADS / lanes }, (split) => {
    const start = first(head, split);
    const pair = k.let("pair", scratch.at(start.add(quads)));
    state.add([{ peak: pair.x, total: pair.y, sum: scratch.at(start.add(min(k.localIndex.mod(lanes), quads - 1))) }]);
  });
  storeHead(io, attention, state, row, head);
}

/** Query heads that share one pass over a key head's cache. */
function sharedHeads({ node, lanes }: Attention, { capabilities }: Site): number {
  const fits = (heads: number): boolean =>
    (node.heads / node.kvHeads) % heads === 0 &&
    (heads === 2 || (heads + 2) * Math.max(lanes, 32) <= THREADS) &&
    heads * 20 * THREADS + (heads + 2) * 16 * lanes + 1024 <= capabilities.workgroupBytes;
  // Four would read less, but on an H100 they left too few workgroups at work: 26 µs against 21.
  return [2, 3].find(fits) ?? 1;
}

/** Flash attention for decoding, and for a few rows. A short context takes one dispatch; a long one is split over workgroups and joined. */
export const attentionRowKernel: GpuKernel = {
  id: "attention_row",
  ops: ["paged_attention"],
  rows: [1, FEW_ROWS],
  declare: declaring({
    qk_norm: { compute: "f32" },
    rope: { compute: "f32" },
    kv_write: CACHE_FORMATS.map((cache) => ({ cache })),
    paged_attention: CACHE_FORMATS.map((cache) => ({ cache, scores: "f32", softmax: "f32", accumulate: "f32" })),
    act_quant: TO_INT8,
  }),
  accepts: (group) => attentionOf(group) !== undefined,
  launches(site) {
    const attention = attentionOf(site.group) as Attention;
    const allHeads = attention.node.heads;
    const heads = sharedHeads(attention, site);
    const keys = ({ longest }: StepShape): number => Math.min(longest, reachOf(attention.node.mask).before + 1);
    const isLong = (step: StepShape): boolean => keys(step) > LONG_CONTEXT;
    const mostSplits = Math.min(MOST_SPLITS, ceilDiv(SPLIT_WORKGROUPS, allHeads / heads));
    const splits = (step: StepShape): number => Math.min(mostSplits, ceilDiv(keys(step), attention.chunkKeys));
    return [
      site.launch(
        "attention_short",
        THREADS,
        (step) => (isLong(step) ? undefined : [allHeads, step[site.rows], 1]),
        (io) => storeHead(io, attention, attend(io, attention, 1).states[0], io.k.workgroupId.y, io.k.workgroupId.x),
      ),
      site.launch(
        "attention_split",
        THREADS,
        (step) => (isLong(step) ? [allHeads / heads, step[site.rows], splits(step)] : undefined),
        (io) => attendSplit(io, attention, heads, mostSplits),
      ),
      site.launch(
        "attention_join",
        THREADS,
        (step) => (isLong(step) ? [allHeads, step[site.rows], 1] : undefined),
        (io) => joinSplits(io, attention),
      ),
    ];
  },
};

/** The kernels for prefill take tiles of token rows, so any number of output rows attend one by one. */
export const attentionOutputsKernel: GpuKernel = {
  ...attentionRowKernel,
  id: "attention_outputs",
  rows: [FEW_ROWS + 1, Number.POSITIVE_INFINITY],
  accepts: (group) => group.nodes[0].rows === "outputs" && attentionRowKernel.accepts?.(group) === true,
};
