// The walk over one row's keys, which is the heart of decoding's attention.
import { type BufferRef, type Expr, wgsl } from "@plumbline/ir";
import type { Var } from "@plumbline/ir/internal";
import { ceilDiv, times } from "../../base/counting.js";
import type { CachePart } from "../layouts/kv-cache.js";
import { Strided } from "../layouts/strided.js";
import type { Io } from "../site.js";
import { addDot, type F32, LOWEST, lanesOf, maxOf, type Quad, sumOf, type U32 } from "./arithmetic.js";
import { type Attention, SeenKeys, stage } from "./attention-staging.js";
import { amongTokens, tokenRow, windowStart } from "./batch.js";
import { type CacheEntry, type FetchedQuad, HeadCache } from "./cache.js";
import { NORM_PARTS } from "./heads.js";
import { foldOver, sumOver } from "./loops.js";
import { softcapped } from "./softmax.js";

const { exp, f32, fma, max, min, select, u32, vec2f, vec4f } = wgsl;

/** Up to here, walking the keys costs less than the second dispatch that splitting them needs. */
export const LONG_CONTEXT = 512;

/** A result's bits depend on all of this but `heads` and `freshRows`. */
export interface Walk {
  readonly threads: number;
  /** Threads across a head's quads; the rest of the workgroup divides the keys. */
  readonly lanes: number;
  /** Keys in a turn of the loop. */
  readonly chunkKeys: number;
  /** The most workgroups that share out a long context. */
  readonly splits: number;
  /** Query heads that share a pass over a key head's cache. */
  readonly heads: number;
  /** The longest span whose keys and values the walk makes itself. Those of a longer one are in the cache before it starts. */
  readonly freshRows: number;
}

/** An online softmax over some keys, for one quad of one head. */
export interface Share {
  readonly peak: F32;
  readonly total: F32;
  readonly sum: Quad;
}

/** The bytes of workgroup memory that a walk takes, at most, given those of a quad of the cache. */
export function walkBytes({ threads, lanes, chunkKeys, heads, freshRows }: Walk, quadBytes = 16): number {
  const perHead = 20 * threads + 5 * chunkKeys + 16 * lanes + 4 * NORM_PARTS + 16;
  return heads * perHead + 2 * freshRows * (quadBytes * lanes + 4 * NORM_PARTS) + 64;
}

/**
 * Attends from some query heads of one row to this workgroup's share of the keys: every `splits`-th chunk. A chunk is
 * scored by all threads, weighed by a thread for each four keys of each head, and summed by all threads again.
 */
export class KeyWalk {
  readonly firstHead: U32;
  /** How many workgroups share out this row's keys. The rest of the step has no say, since it changes the rounding. */
  readonly splits: U32;
  readonly #cache: HeadCache;
  readonly #seen: SeenKeys;
  /** The queries, and at the end the threads' sums. */
  readonly #spare: BufferRef<"vec4f">;
  readonly #quad: U32;
  /** The first key, within a chunk, of those whose values this thread sums. */
  readonly #firstKey: U32;
  readonly #keyQuads: U32[];
  /** By the threads that weigh: a head's highest scores, and at the end its totals. */
  readonly #byWeigher: BufferRef<"f32">;
  /** What a head's sums so far are to be multiplied by, and its peak. */
  readonly #fades: BufferRef<"vec2f">;
  readonly #weighers: number;

  constructor(
    private readonly io: Io,
    private readonly attention: Attention,
    private readonly walk: Walk,
  ) {
    const { k } = io;
    const { node, keyQuads, quads } = attention;
    const { threads, lanes, chunkKeys, heads } = walk;
    const t = k.localIndex;
    const row = tokenRow(io, amongTokens(io, k.workgroupId.y));
    const { position } = row;
    this.firstHead = k.let("firstHead", k.workgroupId.x.mul(heads));
    this.#cache = new HeadCache(io, node, row, k.let("kvHead", this.firstHead.div(node.heads / node.kvHeads)));
    const oldest = windowStart(io, node.mask, position);
    this.splits = u32(1);
    if (walk.splits > 1) {
      const seen = k.let("seen", (oldest ? position.sub(oldest) : position).add(1));
      const chunks = seen.add(chunkKeys - 1).div(chunkKeys);
      this.splits = k.let("splits", select(u32(1), min(chunks, walk.splits), seen.gt(LONG_CONTEXT)));
      k.if(k.workgroupId.z.ge(this.splits), () => k.return());
    }

    this.#seen = new SeenKeys(io, attention, row, oldest, walk.freshRows);
    this.#quad = k.let("quad", min(t.mod(lanes), quads - 1));
    this.#firstKey = k.let("firstKey", t.div(lanes).mul((chunkKeys * lanes) / threads));
    const partQuads = ceilDiv(keyQuads, threads / chunkKeys);
    this.#keyQuads = times(partQuads, (i) => t.div(chunkKeys).mul(partQuads).add(i));
    this.#weighers = chunkKeys / 4;
    this.#byWeigher = k.workgroup("byWeigher", "f32", heads * this.#weighers);
    this.#fades = k.workgroup("fades", "vec2f", heads);
    this.#spare = k.workgroup("spare", "vec4f", heads * threads);
  }

  #insideKey(quad: U32): U32 {
    const { keyQuads } = this.attention;
    return keyQuads % (this.walk.threads / this.walk.chunkKeys) === 0 ? quad : min(quad, keyQuads - 1);
  }

  /** What this thread loads of a chunk: its part of one key, or its quad of several values. */
  #places(part: CachePart, chunk: U32): [position: U32, quad: U32][] {
    const { k } = this.io;
    const { threads, lanes, chunkKeys } = this.walk;
    if (part === "value")
      return times((chunkKeys * lanes) / threads, (i) => [chunk.add(this.#firstKey.add(i)), this.#quad]);
    const key = k.let("key", chunk.add(k.localIndex.mod(chunkKeys)));
    return this.#keyQuads.map((quad) => [key, this.#insideKey(quad)]);
  }

  /** Issues those loads, which are all from one page. */
  #fetch(part: CachePart, chunk: U32): FetchedQuad[] {
    const cache = this.#cache;
    const places = this.#places(part, chunk);
    const page = cache.pageStart(this.#seen.loadable(places[0][0]));
    const entryAt = (position: U32): CacheEntry => cache.entry(part, this.#seen.loadable(position), page);
    const key = part === "key" ? entryAt(places[0][0]) : undefined;
    return places.map(([position, quad]) => cache.fetch(key ?? entryAt(position), quad));
  }

  /** Turns the parts of a chunk's scores into weights, and returns those of this thread's values, for each head. */
  #weigh(chunk: U32, parts: readonly F32[], peak: Var<"f32">, total: Var<"f32">): (head: number, i: number) => F32 {
    const { io } = this;
    const { k } = io;
    const { node } = this.attention;
    const { threads, chunkKeys, heads } = this.walk;
    const t = k.localIndex;
    const byPart = new Strided({ head: heads, part: threads / chunkKeys, key: chunkKeys });
    const partScores = k.workgroup("partScores", "f32", byPart.end);
    const weights = k.workgroup("weights", "f32", heads * chunkKeys);
    for (const [head, score] of parts.entries()) partScores.store(byPart.index({ head }, t), score);
    k.barrier();

    const weigher = k.let("weigher", t.mod(heads * this.#weighers));
    const [head, first] = [weigher.div(this.#weighers), weigher.mod(this.#weighers).mul(4)];
    const weighs = t.lt(heads * this.#weighers);
    const scores = k.var("scores", vec4f(0));
    k.if(weighs, () => {
      const dots = foldOver(io, "dots", threads / chunkKeys, vec4f(0), (sum, part) =>
        sum.add(vec4f(...times(4, (i) => partScores.at(byPart.index({ head, part, key: i }, first))))),
      );
      const own = lanesOf(dots).map((dot, i) => {
        const key = k.let("scored", chunk.add(first.add(i)));
        const isSeen: Expr<"bool"> = this.#seen.oldest
          ? key.le(this.#seen.newest).and(key.ge(this.#seen.oldest))
          : key.le(this.#seen.newest);
        return select(f32(LOWEST), softcapped(io, node, dot.mul(node.scale)), isSeen);
      });
      scores.set(vec4f(...own));
      this.#byWeigher.store(weigher, maxOf(lanesOf(scores)));
    });
    k.barrier();

    k.if(weighs, () => {
      const highest = foldOver(io, "highest", this.#weighers, peak, (most, other) =>
        max(most, this.#byWeigher.at(head.mul(this.#weighers).add(other))),
      );
      const fade = k.let("fade", exp(peak.sub(highest)));
      const odds = lanesOf(scores).map((score) => k.let("odds", exp(score.sub(highest))));
      for (const [i, weight] of odds.entries()) weights.store(weigher.mul(4).add(i), weight);
      total.set(fma(total, fade, sumOf(odds)));
      peak.set(highest);
      k.if(first.eq(0), () => this.#fades.store(head, vec2f(fade, highest)));
    });
    k.barrier();
    return (own, i) => weights.at(this.#firstKey.add(own * chunkKeys + i));
  }

  /** `use` runs on one thread for each quad of each head. */
  attend(use: (head: U32, quad: U32, share: Share) => void): void {
    const { k } = this.io;
    const { keyQuads } = this.attention;
    const { chunkKeys, heads } = this.walk;
    const firstChunk = this.#seen.oldest ? k.workgroupId.z.add(this.#seen.oldest.div(chunkKeys)) : k.workgroupId.z;
    const from = k.let("firstChunk", firstChunk.mul(chunkKeys));
    const step = k.let("chunkStep", this.splits.mul(chunkKeys));
    const hold = (part: CachePart, chunk: U32) => this.#fetch(part, chunk).map((quad) => k.var(`${part}Held`, quad));
    // Keys are on their way from memory while the queries, or the chunk before them, are worked on; values, while they are weighed.
    const ahead = this.io.site.capabilities.compact ? undefined : hold("key", from);
    const { firstHead } = this;
    const [cache, seen, queries] = [this.#cache, this.#seen, this.#spare];
    const { queryAt, refresh } = stage(this.io, this.attention, { ...this.walk, firstHead, cache, seen, queries });
    const widened = (part: CachePart, chunk: U32, loaded: readonly Var<FetchedQuad["type"]>[]): Quad[] => {
      if (seen.mostFresh > 0)
        k.if(seen.isAnyFreshBefore(chunk.add(chunkKeys)), () => refresh(part, this.#places(part, chunk), loaded));
      return loaded.map((quad) => cache.widened(quad));
    };
    const [peak, total] = [k.var("peak", f32(LOWEST)), k.var("total", f32(0))];
    const sums = times(heads, () => k.var("sum", vec4f(0)));

    k.for("chunk", { from, below: this.#seen.newest.add(1), step }, (chunk) => {
      const parts = times(heads, () => k.var("score", f32(0)));
      for (const [i, whole] of widened("key", chunk, ahead ?? hold("key", chunk)).entries()) {
        const [quad, inside] = [this.#keyQuads[i], this.#insideKey(this.#keyQuads[i])];
        const key = k.let("keyQuad", inside === quad ? whole : select(vec4f(0), whole, quad.lt(keyQuads)));
        for (const [head, score] of parts.entries()) score.set(addDot(score, k.let("q", queryAt(head, inside)), key));
      }
      const values = hold("value", chunk);
      if (ahead) {
        k.if(chunk.add(step).le(this.#seen.newest), () => {
          for (const [i, quad] of this.#fetch("key", k.let("next", chunk.add(step))).entries()) ahead[i].set(quad);
        });
      }
      const weightOf = this.#weigh(chunk, parts, peak, total);
      for (const [head, sum] of sums.entries()) sum.set(sum.mul(this.#fades.at(head).x));
      for (const [i, whole] of widened("value", chunk, values).entries()) {
        const value = k.let("value", whole);
        for (const [head, sum] of sums.entries()) sum.set(fma(value, vec4f(weightOf(head, i)), sum));
      }
    });
    this.#merge(sums, total, use);
  }

  #merge(sums: readonly Quad[], total: F32, use: (head: U32, quad: U32, share: Share) => void): void {
    const { io } = this;
    const { k } = io;
    const { quads } = this.attention;
    const { threads, lanes, heads } = this.walk;
    const t = k.localIndex;
    const byLane = new Strided({ head: heads, slice: threads / lanes, lane: lanes });
    const all = this.#spare;
    for (const [head, sum] of sums.entries()) all.store(byLane.index({ head }, t), sum);
    k.if(t.lt(heads * this.#weighers), () => this.#byWeigher.store(t, total));
    k.barrier();
    k.if(t.lt(heads * quads), () => {
      // The remainder changes nothing, but spares each load a clamp.
      const [head, quad] = [k.let("head", t.div(quads).mod(heads)), k.let("quad", t.mod(quads))];
      use(head, quad, {
        peak: k.let("headPeak", this.#fades.at(head).y),
        total: sumOver(io, "headTotal", this.#weighers, (i) => this.#byWeigher.at(head.mul(this.#weighers).add(i))),
        sum: foldOver(io, "headSum", threads / lanes, vec4f(0), (sum, slice) =>
          sum.add(all.at(byLane.index({ head, slice, lane: quad }))),
        ),
      });
    });
  }
}
