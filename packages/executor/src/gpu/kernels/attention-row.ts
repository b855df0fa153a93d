import { isOp, wgsl } from "@plumbline/ir";
import { reachOf } from "@plumbline/ir/internal";
import { CACHE_FORMATS } from "@plumbline/vocab/internal";
import { cacheFormatOf } from "../../backend/cache-format.js";
import { declaring } from "../../backend/declare.js";
import { ceilDiv, times } from "../../base/counting.js";
import type { Group } from "../../plan/plan.js";
import type { Capabilities } from "../device.js";
import { Strided } from "../layouts/strided.js";
import { BLOCK } from "../packing.js";
import { type GpuKernel, type Io, type Launch, onlyIf, type Site } from "../site.js";
import type { StepShape } from "../step-data.js";
import { QUADS, storeQuad, storeQuantized, TO_INT8 } from "./activations.js";
import { LOWEST, maxOf, type U32 } from "./arithmetic.js";
import { KeyWalk, LONG_CONTEXT, type Share, type Walk, walkBytes } from "./attention-keys.js";
import type { Attention } from "./attention-staging.js";
import { storesQuadsAlone } from "./cache.js";
import { FEW_ROWS } from "./gemv.js";
import { cachePaths, cacheWriteLaunch, headPath } from "./heads.js";
import { sinkOf } from "./softmax.js";

const { exp, f32, fma, max, min, select, u32, vec4f } = wgsl;

const MOST_CHUNK_KEYS = 128;
/** The most quads of keys, and of values, that a thread loads at once. */
const MOST_LOADS = 16;
const MOST_HEAD_DIM = 512;
/** About one for each multiprocessor of a large GPU. */
const SPLIT_WORKGROUPS = 128;
const MOST_SPLITS = 32;
/** A token and three drafts. */
const FRESH_ROWS = 4;
/** Splits whose loads the join issues together. */
const JOINED_AT_ONCE = 8;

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
  return {
    node,
    query,
    fresh,
    output: last.name,
    keyQuads: ceilDiv(node.headDim, 4),
    quads: ceilDiv(node.valueDim, 4),
  };
}

/** The walk of a long context. */
function shapeOf({ node, keyQuads, quads }: Attention, capabilities: Capabilities): Walk {
  const { compact, workgroupBytes, workgroupThreads = 256 } = capabilities;
  // More threads have less code to run, one instruction after another, and that is what a step waits for.
  const threads = !compact && workgroupThreads >= 512 && workgroupBytes >= 32_768 ? 512 : 256;
  const lanes = Math.max(8, 2 ** Math.ceil(Math.log2(Math.max(keyQuads, quads))));
  const chunkKeys = Math.min(MOST_CHUNK_KEYS, (MOST_LOADS * threads) / lanes);
  const sharing = (heads: number): Walk => {
    const splits = Math.max(2, Math.min(MOST_SPLITS, Math.floor((SPLIT_WORKGROUPS * heads) / node.heads)));
    return { threads, lanes, chunkKeys, splits, heads, freshRows: 1 };
  };
  const fits = (walk: Walk): boolean =>
    (node.heads / node.kvHeads) % walk.heads === 0 &&
    walk.heads * lanes <= threads &&
    walkBytes(walk) <= workgroupBytes;
  return (compact ? [2] : [4, 3, 2]).map(sharing).find(fits) ?? sharing(1);
}

/** Stores the results of a workgroup's heads, as floats or as int8. `each` runs its argument for each of their quads. */
function storeHeads(io: Io, attention: Attention, heads: number, each: KeyWalk["attend"]): void {
  const { k } = io;
  const { node, output, quads } = attention;
  const [row, firstHead] = [k.workgroupId.y, k.workgroupId.x.mul(heads)];
  const t = k.localIndex;
  const staged = output === node.name ? undefined : k.workgroup("attended", "vec4f", heads * quads);
  each((head, quad, { peak, total, sum }) => {
    const sink = sinkOf(io, node, firstHead.add(head));
    let factor = f32(1).div(total);
    if (sink) {
      const top = k.let("top", max(peak, sink));
      const fade = k.let("fade", exp(peak.sub(top)));
      factor = fade.div(fma(total, fade, exp(sink.sub(top))));
    }
    if (staged) staged.store(t, sum.mul(factor));
    else storeQuad(io, output, row.mul(node.heads).add(firstHead.add(head)), node.valueDim, quad, sum.mul(factor));
  });
  if (!staged) return;
  k.barrier();
  k.if(t.lt(heads * quads), () => {
    const first = k.let(
      "firstQuad",
      t
        .div(QUADS)
        .mod((heads * quads) / QUADS)
        .mul(QUADS),
    );
    storeQuantized(io, output, row, firstHead.mul(quads).add(t), (place) => staged.at(first.add(place)));
  });
}

/** Each split's share of a head: its sums, then a quad with its peak, its total and the number of splits. */
function sharesOf(io: Io, { node, quads }: Attention, { splits }: Walk, access: "read" | "read_write") {
  const layout = new Strided({ row: io.site.stage.maxRows, head: node.heads, split: splits, quad: quads + 1 });
  const first = (head: U32, split: U32): U32 =>
    io.k.let("share", layout.index({ row: io.k.workgroupId.y, head, split }));
  return { scratch: io.scratch("vec4f", access, 16 * layout.end), first };
}

function attendSplit(io: Io, attention: Attention, walk: Walk): void {
  const { k } = io;
  const { scratch, first } = sharesOf(io, attention, walk, "read_write");
  const keys = new KeyWalk(io, attention, walk);
  keys.attend((head, quad, { peak, total, sum }) => {
    const start = first(keys.firstHead.add(head), k.workgroupId.z);
    scratch.store(start.add(quad), sum);
    k.if(quad.eq(0), () => scratch.store(start.add(attention.quads), vec4f(peak, total, f32(keys.splits), 0)));
  });
}

/** One split passes through unchanged, so a short row gets the same bits beside a long one. */
function joined(io: Io, attention: Attention, walk: Walk, quad: U32): Share {
  const { k } = io;
  const { scratch, first } = sharesOf(io, attention, walk, "read");
  const head = k.workgroupId.x;
  const splits = k.let("splits", u32(scratch.at(first(head, u32(0)).add(attention.quads)).z));
  const [peak, total, sum] = [k.var("peak", f32(LOWEST)), k.var("total", f32(0)), k.var("sum", vec4f(0))];
  const step = io.site.capabilities.compact ? 1 : Math.min(JOINED_AT_ONCE, walk.splits);
  k.for("split", { below: splits, step }, (split) => {
    const shares = times(step, (i): Share => {
      const start = first(head, min(split.add(i), splits.sub(1)));
      const pair = k.let("pair", scratch.at(start.add(attention.quads)));
      const own = k.let("splitPeak", select(f32(LOWEST), pair.x, split.add(i).lt(splits)));
      return { peak: own, total: pair.y, sum: k.let("splitSum", scratch.at(start.add(quad))) };
    });
    const highest = k.let("highest", max(peak, maxOf(shares.map((share) => share.peak))));
    const fade = k.let("fade", exp(peak.sub(highest)));
    total.set(total.mul(fade));
    sum.set(sum.mul(fade));
    for (const share of shares) {
      const weight = k.let("weight", exp(share.peak.sub(highest)));
      total.set(fma(share.total, weight, total));
      sum.set(fma(share.sum, vec4f(weight), sum));
    }
    peak.set(highest);
  });
  return { peak, total, sum };
}

function joinSplits(io: Io, attention: Attention, walk: Walk): void {
  const t = io.k.localIndex;
  storeHeads(io, attention, 1, (use) =>
    io.k.if(t.lt(attention.quads), () => use(u32(0), t, joined(io, attention, walk, t))),
  );
}

function launchesOf(site: Site): Launch[] {
  const attention = attentionOf(site.group) as Attention;
  const { node, fresh } = attention;
  const { rows, stage, capabilities } = site;
  const shape = shapeOf(attention, capabilities);
  const roomy = { ...shape, freshRows: Math.min(FRESH_ROWS, stage.maxRows) };
  const long = walkBytes(roomy, cacheFormatOf(node) === "f16" ? 8 : 16) <= capabilities.workgroupBytes ? roomy : shape;
  const keys = ({ longest }: StepShape): number => Math.min(longest, reachOf(node.mask).before + 1);
  const isLong = (step: StepShape): boolean => keys(step) > LONG_CONTEXT;
  const splits = (step: StepShape): number => Math.min(long.splits, ceilDiv(keys(step), long.chunkKeys));
  // A few rows leave most of a GPU idle, so their heads go apart.
  const mostApart = capabilities.compact ? 1 : Math.max(1, Math.floor(SPLIT_WORKGROUPS / node.heads));
  const headsFor = (count: number): number => (count <= mostApart ? 1 : long.heads);
  const short = [...new Set([stage.minRows, stage.maxRows].map(headsFor))].map((heads) => {
    const walk = { ...long, splits: 1, heads };
    const launch = site.launch(
      "attention_short",
      walk.threads,
      (step) => [node.heads / heads, step[rows], 1],
      (io) => storeHeads(io, attention, heads, (use) => new KeyWalk(io, attention, walk).attend(use)),
    );
    return onlyIf((step) => !isLong(step) && headsFor(step[rows]) === heads, launch);
  });
  const split = site.launch(
    "attention_split",
    long.threads,
    (step) => [node.heads / long.heads, step[rows], splits(step)],
    (io) => attendSplit(io, attention, long),
  );
  const join = site.launch(
    "attention_join",
    Math.max(long.lanes, 32),
    (step) => [node.heads, step[rows], 1],
    (io) => joinSplits(io, attention, long),
  );
  const writesFirst = (step: StepShape): boolean => step.bidirectional || step.longestSpan > long.freshRows;
  const write = fresh.length > 0 && stage.maxRows > 1 ? [onlyIf(writesFirst, cacheWriteLaunch(site))] : [];
  return [...write, ...short, onlyIf(isLong, split), onlyIf(isLong, join)];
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
  launches: launchesOf,
};

/** The kernels for prefill take tiles of token rows, so any number of output rows attend one by one. */
export const attentionOutputsKernel: GpuKernel = {
  ...attentionRowKernel,
  id: "attention_outputs",
  rows: [FEW_ROWS + 1, Number.POSITIVE_INFINITY],
  accepts: (group) => group.nodes[0].rows === "outputs" && attentionRowKernel.accepts?.(group) === true,
};
