import { type BufferRef, type Expr, type NodeOf, wgsl } from "@plumbline/ir";
import { reachOf, type Var } from "@plumbline/ir/internal";
import { PAGE_TOKENS } from "../../backend/backend.js";
import { declaring } from "../../backend/declare.js";
import { ceilDiv, roundUp, times } from "../../base/counting.js";
import type { PlannedNode } from "../../plan/plan.js";
import type { Capabilities } from "../device.js";
import type { CachePart } from "../layouts/kv-cache.js";
import { Strided } from "../layouts/strided.js";
import type { GpuKernel, Io } from "../site.js";
import { QUERY_TILE } from "../step-data.js";
import { inputRun, storeQuad } from "./activations.js";
import { type F32, ifBelow, LOWEST, lanesOf, magnitudeBits, maxOf, type Quad, sumOf, type U32 } from "./arithmetic.js";
import { queryTile, tokenRow, windowStart } from "./batch.js";
import { F16_MAX_BITS, HeadCache, packed } from "./cache.js";
import { FEW_ROWS } from "./gemv.js";
import { hidden } from "./loops.js";
import { hasMatrixUnits, type MatrixUnits, OCTET, type Sum } from "./matrix-units.js";
import { MOST_KEYS, sinkOf, softcapped, withinKeys } from "./softmax.js";

const { bitcast, exp, exp2, f32, fma, matrixType, max, min, select, subgroupShuffleXor, u32, vec4f, vec4u } = wgsl;
const { subgroupMatrixMultiplyAccumulate: multiplyAdd, zeroMatrix } = wgsl;

type Attention = NodeOf<"paged_attention"> & PlannedNode;

/** A row's peak gets a weight of 2⁷, which keeps small weights clear of f16's subnormals. */
const PEAK_BITS = 7;
/** A peak is kept until a score passes it by this many powers of two: weights still fit f16, and sums are seldom rescaled. */
const SLACK_BITS = 8;
/** Wider values are divided between workgroups, or their sums would not fit in registers. */
const MOST_VALUES = 128;
const MOST_HEAD_DIM = 256;
/** Keys between two barriers. */
const CHUNK = PAGE_TOKENS;

interface Shape extends MatrixUnits {
  /** Query heads that share a workgroup's pass over the keys. Each brings a tile of rows. */
  readonly heads: number;
  /** The size of a key in workgroup memory. Queries are padded to it with zeros, and keys with any finite values. */
  readonly depth: number;
  /** A workgroup's share of a value, padded likewise. */
  readonly values: number;
}

function threadsOf({ heads, side, subgroupSize }: Shape): number {
  return ((heads * QUERY_TILE) / side) * subgroupSize;
}

/** Workgroup memory, in elements of 16 bytes. Strides are odd, which puts the rows of a matrix in different banks. */
function memoryOf({ heads, depth, values }: Shape) {
  const row = heads * QUERY_TILE;
  const key = new Strided({ row: CHUNK, element: depth / OCTET + 1 });
  const value = new Strided({ row: CHUNK, element: values / OCTET + 1 }, key.end);
  const weights = new Strided({ row, element: CHUNK / OCTET + 1 }, value.end);
  const scores = new Strided({ row, element: CHUNK / 4 + 1 }, weights.end);
  // The queries pass through before anything else is there.
  const queries = new Strided({ row, element: depth / OCTET + 1 });
  return { key, value, weights, scores, queries, length: Math.max(scores.end, queries.end) };
}

/**
 * Flash attention with both matmuls on matrix units. A matrix's values have no known owner, so scores pass through
 * workgroup memory to the threads that own their rows, and come back as weights.
 */
class MatrixAttention {
  readonly #memory: ReturnType<typeof memoryOf>;
  readonly #staged: BufferRef<"vec4u">;
  readonly #cache: HeadCache;
  readonly #thread: U32;
  /** The first row of this thread's subgroup. */
  readonly #band: U32;
  /** This thread's row, and which of the `#parts` that share that row it is. */
  readonly #row: U32;
  readonly #part: U32;
  readonly #parts: number;
  readonly #tile: { readonly firstRow: U32; readonly rows: U32 };
  readonly #oldest: U32 | undefined;
  readonly #lastKey: U32;
  readonly #sees: (keys: Expr<"vec4u">) => Expr<"vec4b">;
  /** What turns a masked score into an exponent. */
  readonly #unit: number;
  readonly #peak: Var<"f32">;
  readonly #total: Var<"f32">;
  readonly #sums: Sum[];

  constructor(
    private readonly io: Io,
    private readonly node: Attention,
    private readonly shape: Shape,
  ) {
    const { k } = io;
    const { side, subgroupSize, heads, values } = shape;
    this.#memory = memoryOf(shape);
    this.#staged = k.workgroup("staged", "vec4u", this.#memory.length);
    // The remainder changes nothing, but shows the compiler that no matrix is out of bounds.
    const subgroup = k.let("subgroup", k.subgroupId.mod(threadsOf(shape) / subgroupSize));
    const lane = k.let("lane", k.subgroupLane.mod(subgroupSize));
    this.#thread = k.let("thread", subgroup.mul(subgroupSize).add(lane));
    this.#band = k.let("band", subgroup.mul(side));
    this.#parts = subgroupSize / side;
    this.#row = k.let("row", this.#thread.div(this.#parts));
    this.#part = k.let("part", lane.mod(this.#parts));

    // Last tiles first: they have the most keys, and should not be what the dispatch ends on.
    this.#tile = queryTile(io, k.workgroupCount.y.sub(1).sub(k.workgroupId.y));
    const first = tokenRow(io, this.#tile.firstRow);
    const kvHead = k.let("kvHead", k.workgroupId.x.div(node.heads / node.kvHeads / heads));
    this.#cache = new HeadCache(io, node, first, kvHead);
    const { before, after } = reachOf(node.mask);
    const imageEnd = node.imageRows ? first.imageEnd() : undefined;
    const newestFor = (position: U32): U32 => {
      if (imageEnd) return max(position, imageEnd);
      return after === 0 ? position : min(position.add(Math.min(after, MOST_KEYS)), first.span().lastPosition);
    };
    const position = k.let("position", first.position.add(this.#inTile(this.#row)));
    const newest = k.let("newest", newestFor(position));
    this.#lastKey = k.let("lastKey", newestFor(first.position.add(this.#tile.rows).sub(1)));
    this.#oldest = windowStart(io, node.mask, first.position);
    const reach = this.#oldest && k.let("reach", newest.sub(position).add(before));
    // A later key wraps around, and so fails the same test as one before the window.
    this.#sees = (keys) => (reach ? vec4u(newest).sub(keys).le(reach) : keys.le(newest));

    this.#unit = node.softcap ? 1 : node.scale;
    // Above a masked score, so that one weighs nothing even in a row that has seen no key yet.
    this.#peak = k.var("peak", f32(LOWEST / 2));
    this.#total = k.var("total", f32(0));
    const zero = zeroMatrix(matrixType("result", "f32", side, side));
    this.#sums = times(values / side, () => k.var("sum", zero));
  }

  /** Rows past the tile's end repeat its last. */
  #inTile(row: U32): U32 {
    return min(row.mod(QUERY_TILE), this.#tile.rows.sub(1));
  }

  #headOf(row: U32): U32 {
    return this.io.k.workgroupId.x.mul(this.shape.heads).add(row.div(QUERY_TILE));
  }

  /** Which run of the queries, and of the result, a row is. */
  #runOf(row: U32): U32 {
    return this.io.k.let("run", this.#tile.firstRow.add(this.#inTile(row)).mul(this.node.heads).add(this.#headOf(row)));
  }

  /** Where a matrix of this thread's subgroup lies. */
  #inBand(region: Strided<"row" | "element">, element: number) {
    const offset = region.index({ row: this.#band, element });
    return { offset, stride: region.strides.row };
  }

  /** Issues the loads of `count` items, dealt out over the threads, and returns what stores them. */
  #deal(count: number, load: (item: U32) => [index: U32, octet: Expr<"vec4u">]): () => void {
    const { k } = this.io;
    const threads = threadsOf(this.shape);
    const stores = times(ceilDiv(count, threads), (round) => {
      const [item, reach] = [this.#thread.add(round * threads), (round + 1) * threads];
      const [index, octet] = load(k.let("item", reach > count ? min(item, count - 1) : item));
      return () => ifBelow(k, item, count, reach, () => this.#staged.store(index, octet));
    });
    return () => {
      for (const store of stores) store();
    };
  }

  #loadQueries() {
    const { io, node } = this;
    const { k } = io;
    const { side, heads, depth } = this.shape;
    const { queries } = this.#memory;
    const octets = depth / OCTET;
    const largest = k.var("largest", u32(0));
    this.#deal(heads * QUERY_TILE * octets, (item) => {
      const [row, element] = [k.let("queryRow", item.div(octets)), item.mod(octets)];
      const query = inputRun(io, node.inputs[0], this.#runOf(row), node.headDim);
      const quads = times(2, (half) => k.let("q", query.quad(element.mul(2).add(half), 2 * octets)));
      largest.set(maxOf([largest, ...quads.map((quad) => magnitudeBits(k, quad))]));
      return [queries.index({ row, element }), k.let("halves", vec4u(...quads.map(packed)))];
    })();
    io.flagNonFinite(largest.gt(F16_MAX_BITS));
    k.barrier();
    const left = matrixType("left", "f16", side, side);
    const matrices = times(depth / side, (i) =>
      k.let("query", this.#staged.loadMatrix(left, this.#inBand(queries, (i * side) / OCTET))),
    );
    k.barrier();
    return matrices;
  }

  #pageOf(chunk: U32): U32 {
    return this.#cache.pageStart(withinKeys(chunk, this.#oldest, this.#lastKey));
  }

  /** Issues the loads of a chunk's keys or values, and returns what puts them in workgroup memory. */
  #fetch(part: CachePart, chunk: U32, pageStart: U32): () => void {
    const { k } = this.io;
    const cache = this.#cache;
    const { depth, values } = this.shape;
    const octets = (part === "key" ? depth : values) / OCTET;
    const stored = (part === "key" ? this.node.headDim : this.node.valueDim) / OCTET;
    const loadable = (key: U32): U32 => withinKeys(key, this.#oldest, this.#lastKey);
    return this.#deal(CHUNK * octets, (item) => {
      // Neighbouring threads read neighbouring parts of the cache.
      const [row, element] = part === "key" ? [item.mod(CHUNK), item.div(CHUNK)] : [item.div(octets), item.mod(octets)];
      const entry = cache.entry(part, loadable(chunk.add(row)), pageStart);
      const wanted = part === "key" ? element : element.add(k.workgroupId.z.mul(octets));
      const octet = octets > stored ? min(wanted, stored - 1) : wanted;
      const halves = times(2, (half) => cache.halves(entry, octet.mul(2).add(half)));
      return [this.#memory[part].index({ row, element }), vec4u(...halves)];
    });
  }

  /** Leaves the staged keys' scores in workgroup memory. */
  #score(queries: readonly Expr<`subgroup_matrix_left<${string}>`>[]): void {
    const { k } = this.io;
    const { side } = this.shape;
    const { key, scores } = this.#memory;
    const dots = times(CHUNK / side, () => k.var("dots", zeroMatrix(matrixType("result", "f32", side, side))));
    for (const [i, query] of queries.entries()) {
      for (const [j, sum] of dots.entries()) {
        const offset = key.offset({ row: j * side, element: (i * side) / OCTET });
        const layout = { offset, stride: key.strides.row, columnMajor: true };
        const keys = k.let("keys", this.#staged.loadMatrix(matrixType("right", "f16", side, side), layout));
        sum.set(multiplyAdd(query, keys, sum));
      }
    }
    for (const [j, sum] of dots.entries()) this.#staged.storeMatrix(sum, this.#inBand(scores, (j * side) / 4));
  }

  /** Adds the staged values, times their weights, to the sums. */
  #addValues(): void {
    const { k } = this.io;
    const { side } = this.shape;
    const { value, weights } = this.#memory;
    const [left, right] = [matrixType("left", "f16", side, side), matrixType("right", "f16", side, side)];
    for (let row = 0; row < CHUNK; row += side) {
      const own = k.let("weights", this.#staged.loadMatrix(left, this.#inBand(weights, row / OCTET)));
      for (const [j, sum] of this.#sums.entries()) {
        const layout = { offset: value.offset({ row, element: (j * side) / OCTET }), stride: value.strides.row };
        sum.set(multiplyAdd(own, k.let("values", this.#staged.loadMatrix(right, layout)), sum));
      }
    }
  }

  /** This thread's share of a row of `count` elements. */
  #ownElements(count: number): U32[] {
    return times(count / this.#parts, (i) => this.#part.mul(count / this.#parts).add(i));
  }

  #overRow(name: string, own: F32, combine: (a: F32, b: F32) => F32): F32 {
    let all = this.io.k.let(name, own);
    for (let mask = 1; mask < this.#parts; mask *= 2)
      all = this.io.k.let(name, combine(all, subgroupShuffleXor(all, mask)));
    return all;
  }

  /** Turns a chunk's scores into weights. If the row's peak has moved, its earlier sums must be multiplied by `fade`. */
  #weigh(chunk: U32): { fade: F32; isStale: Expr<"bool"> } {
    const { io, node } = this;
    const { k } = io;
    const { scores, weights } = this.#memory;
    const row = this.#row;
    const masked = this.#ownElements(CHUNK / 4).map((element) => {
      const dots = k.let("dots", bitcast("vec4f", this.#staged.at(scores.index({ row, element }))));
      const own = node.softcap ? vec4f(...lanesOf(dots).map((dot) => softcapped(io, node, dot.mul(node.scale)))) : dots;
      const keys = vec4u(0, 1, 2, 3).add(chunk.add(element.mul(4)));
      return k.let("scores", select(vec4f(LOWEST), own, this.#sees(keys)));
    });
    const highest = this.#overRow("highest", maxOf(lanesOf(k.let("highs", maxOf(masked)))), (a, b) => max(a, b));
    const toBits = this.#unit * Math.LOG2E;
    const moves = k.let("moves", highest.sub(this.#peak).gt(SLACK_BITS / toBits));
    const isStale = k.let("isStale", moves.and(this.#peak.gt(LOWEST / 2)));
    const peak = k.let("newPeak", select(this.#peak, highest, moves));
    const fade = k.let("fade", select(f32(1), exp2(this.#peak.sub(peak).mul(toBits)), moves));
    const odds = masked.map((own) => k.let("odds", exp2(fma(own.sub(peak), vec4f(toBits), vec4f(PEAK_BITS)))));
    for (const [i, element] of this.#ownElements(CHUNK / OCTET).entries()) {
      this.#staged.store(weights.index({ row, element }), vec4u(packed(odds[2 * i]), packed(odds[2 * i + 1])));
    }
    this.#total.set(fma(this.#total, fade, sumOf(lanesOf(k.let("totals", sumOf(odds))))));
    this.#peak.set(peak);
    return { fade, isStale };
  }

  /** Shows each thread its row's sums, a quad at a time, in the scores' memory. `after` may load them again. */
  #visitSums(
    visit: (sums: Quad, quad: U32, index: U32) => void,
    after?: (sum: Sum, layout: { offset: U32; stride: number }) => void,
  ): void {
    const { k } = this.io;
    const { side, values } = this.shape;
    const { scores } = this.#memory;
    for (let first = 0; first < values; first += CHUNK) {
      const placed = this.#sums
        .slice(first / side, (first + CHUNK) / side)
        .map((sum, j) => [sum, this.#inBand(scores, (j * side) / 4)] as const);
      for (const [sum, layout] of placed) this.#staged.storeMatrix(sum, layout);
      k.barrier();
      for (const element of this.#ownElements(Math.min(CHUNK, values - first) / 4)) {
        const index = k.let("index", scores.index({ row: this.#row, element }));
        visit(bitcast("vec4f", this.#staged.at(index)), element.add(first / 4), index);
      }
      k.barrier();
      if (!after) continue;
      for (const [sum, layout] of placed) after(sum, layout);
      k.barrier();
    }
  }

  #rescale(fade: F32): void {
    const { side } = this.shape;
    this.#visitSums(
      (sums, _quad, index) => this.#staged.store(index, bitcast("vec4u", sums.mul(fade))),
      (sum, layout) => sum.set(this.#staged.loadMatrix(matrixType("result", "f32", side, side), layout)),
    );
  }

  #finish(): void {
    const { io, node } = this;
    const { k } = io;
    const total = this.#overRow("rowTotal", this.#total, (a, b) => a.add(b));
    const sink = sinkOf(io, node, this.#headOf(this.#row));
    let factor = f32(1).div(total);
    if (sink) {
      const peak = k.let("scaledPeak", this.#peak.mul(this.#unit));
      const top = k.let("top", max(peak, sink));
      const fade = k.let("fade", exp(peak.sub(top)));
      factor = fade.div(fma(total, fade, exp(sink.sub(top)).mul(2 ** PEAK_BITS)));
    }
    factor = k.let("factor", factor);
    const run = this.#runOf(this.#row);
    const firstQuad = k.workgroupId.z.mul(this.shape.values / 4);
    const isRow = this.#row.mod(QUERY_TILE).lt(this.#tile.rows);
    this.#visitSums((sums, quad) =>
      k.if(this.shape.values > node.valueDim ? isRow.and(quad.lt(node.valueDim / 4)) : isRow, () =>
        storeQuad(io, node.name, run, node.valueDim, firstQuad.add(quad), sums.mul(factor)),
      ),
    );
  }

  /** A chunk's values are added while the next is scored, which takes two barriers a chunk. */
  attend(): void {
    const { k } = this.io;
    const { value, weights } = this.#memory;
    /** The end of the latest chunk in which any row's peak moved. */
    const moved = k.workgroup("moved", "atomic<u32>", 1);
    const queries = this.#loadQueries();
    const from = k.let("firstChunk", this.#oldest?.div(CHUNK).mul(CHUNK) ?? u32(0));
    // Pages are looked up a turn ahead, so that a chunk's loads wait for nothing.
    const [page, nextPage] = [from, from.add(CHUNK)].map((chunk) => k.var("page", this.#pageOf(chunk)));
    this.#fetch("key", from, page)();
    // The first turn has no earlier chunk to add.
    this.#deal(weights.end - value.start, (item) => [item.add(value.start), vec4u(0)])();
    k.if(this.#thread.eq(0), () => moved.atomicStore(0, 0));
    k.barrier();
    k.for("chunk", { from, below: this.#lastKey.add(1), step: hidden(this.io, CHUNK) }, (chunk) => {
      const next = k.let("next", chunk.add(CHUNK));
      const stores = [this.#fetch("key", next, nextPage), this.#fetch("value", chunk, page)];
      page.set(nextPage);
      nextPage.set(this.#pageOf(next.add(CHUNK)));
      this.#addValues();
      this.#score(queries);
      k.barrier();
      const { fade, isStale } = this.#weigh(chunk);
      for (const store of stores) store();
      k.if(isStale, () => void moved.atomicMax(0, next));
      k.if(k.uniformLoad(moved, 0).eq(next), () => this.#rescale(fade));
    });
    this.#addValues();
    this.#finish();
  }
}

/** The settings that this kernel applies. A node with any other is left to the general kernels. */
const APPLIED = new Set(
  "op name inputs rows width pipeline heads kvHeads headDim valueDim keep scale mask softcap sinks imageRows".split(
    " ",
  ),
);

/** Undefined for attention that this kernel does not cover. */
function shapeOf(node: Attention, capabilities: Capabilities & { matrix: MatrixUnits }): Shape | undefined {
  const { matrix, workgroupBytes, workgroupThreads = 256 } = capabilities;
  const { headDim, valueDim } = node;
  if (Object.entries(node).some(([key, value]) => value !== undefined && !APPLIED.has(key))) return undefined;
  const values = valueDim % MOST_VALUES === 0 ? MOST_VALUES : roundUp(valueDim, 16);
  const isWhole = [headDim, valueDim].every((size) => size > 0 && size % OCTET === 0);
  if (!isWhole || headDim > MOST_HEAD_DIM || values > MOST_VALUES || !(node.scale > 0)) return undefined;
  return [4, 3, 2, 1]
    .filter((heads) => (node.heads / node.kvHeads) % heads === 0)
    .map((heads) => ({ ...matrix, heads, depth: roundUp(headDim, 16), values }))
    .find((shape) => 16 * (memoryOf(shape).length + 1) <= workgroupBytes && threadsOf(shape) <= workgroupThreads);
}

/** Flash attention for prefill on matrix units: queries and softmax weights are rounded to f16, and sums are f32. */
export function attentionMatrixKernels(capabilities: Capabilities): GpuKernel[] {
  if (!hasMatrixUnits(capabilities)) return [];
  const kernel: GpuKernel = {
    id: "attention_matrix",
    isExperimental: true,
    ops: ["paged_attention"],
    rows: [FEW_ROWS + 1, Infinity],
    declare: declaring({ paged_attention: { cache: "f16", scores: "f16", softmax: "f16", accumulate: "f32" } }),
    accepts: ({ nodes: [node] }) => node.rows === "tokens" && shapeOf(node as Attention, capabilities) !== undefined,
    launches(site) {
      const node = site.group.nodes[0] as Attention;
      const shape = shapeOf(node, capabilities) as Shape;
      return [
        site.launch(
          "attention_matrix",
          threadsOf(shape),
          (step) => [node.heads / shape.heads, step.tiles, ceilDiv(node.valueDim, shape.values)],
          (io) => new MatrixAttention(io, node, shape).attend(),
        ),
      ];
    },
  };
  return [kernel];
}
