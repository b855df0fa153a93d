// What decoding's attention makes for itself before its walk: the queries, and the keys and values of the step's own rows.
import { type BufferRef, type Expr, type NodeOf, wgsl } from "@plumbline/ir";
import type { Var } from "@plumbline/ir/internal";
import { ceilDiv, times } from "../../base/counting.js";
import type { PlannedNode } from "../../plan/plan.js";
import { CACHE_PARTS, type CachePart } from "../layouts/kv-cache.js";
import { Strided } from "../layouts/strided.js";
import type { Io } from "../site.js";
import type { Quad, U32 } from "./arithmetic.js";
import type { TokenRow } from "./batch.js";
import type { FetchedQuad, HeadCache } from "./cache.js";
import { HeadNorms, type HeadPath, unscaledQuads } from "./heads.js";
import { withinKeys } from "./softmax.js";

const { max, min, select, u32, vec4f } = wgsl;

export interface Attention {
  readonly node: NodeOf<"paged_attention"> & PlannedNode;
  readonly query: HeadPath;
  /** The row's own key and value, if this group is to make them. */
  readonly fresh: readonly HeadPath[];
  readonly output: string;
  /** The quads in a key or a query, and in a value or a result. */
  readonly keyQuads: number;
  readonly quads: number;
}

/** The keys that a row sees. Other workgroups are writing the last few to the cache, so those are made again here. */
export class SeenKeys {
  readonly newest: U32;
  /** The most that are fresh. */
  readonly mostFresh: number;
  /** Past the newest, if none is. */
  readonly firstFresh: U32;
  readonly #low: U32 | undefined;
  readonly #high: U32;

  constructor(
    { k, site }: Io,
    { node, fresh }: Attention,
    row: TokenRow,
    readonly oldest: U32 | undefined,
    freshRows: number,
  ) {
    const { position } = row;
    const imageEnd = node.imageRows && site.stage.maxRows > 1 ? row.imageEnd() : undefined;
    this.newest = imageEnd ? k.let("newest", max(position, imageEnd)) : position;
    this.mostFresh = fresh.length > 0 ? freshRows : 0;
    [this.firstFresh, this.#low, this.#high] = [position, oldest, this.newest];
    if (this.mostFresh === 0) return;
    if (site.stage.maxRows > 1) {
      const { firstPosition, lastPosition } = row.span();
      const isShort = lastPosition.sub(firstPosition).lt(freshRows);
      const isFresh = imageEnd ? isShort.and(imageEnd.eq(0)) : isShort;
      this.firstFresh = k.let("firstFresh", select(this.newest.add(1), firstPosition, isFresh));
    }
    // In a fresh key's place, one that nobody writes is loaded, and not used.
    const isFirst = k.let("isFirst", this.firstFresh.eq(0));
    this.#high = k.let("highestLoaded", select(this.firstFresh.sub(1), u32(this.mostFresh), isFirst));
    this.#low = k.let("lowestLoaded", select(oldest ?? u32(0), u32(this.mostFresh), isFirst));
  }

  /** The position to load for a key. */
  loadable(position: U32): U32 {
    return withinKeys(position, this.#low, this.#high);
  }

  /** Whether any before this position is fresh. */
  isAnyFreshBefore(end: U32): Expr<"bool"> {
    return min(end, this.newest.add(1)).gt(this.firstFresh);
  }

  /** The nearest position that the row sees. */
  nearest(position: U32): U32 {
    return withinKeys(position, this.oldest, this.newest);
  }
}

export interface Staged {
  queryAt(head: number, quad: U32): Quad;
  /** Puts fresh keys or values in the place of what was loaded for them. */
  refresh(
    part: CachePart,
    places: readonly [position: U32, quad: U32][],
    loaded: readonly Var<FetchedQuad["type"]>[],
  ): void;
}

interface Stager {
  readonly threads: number;
  /** Threads across a head's quads. */
  readonly lanes: number;
  /** The workgroup's query heads, and the first of them. */
  readonly heads: number;
  readonly firstHead: U32;
  readonly cache: HeadCache;
  readonly seen: SeenKeys;
  /** Workgroup memory with room for the queries. */
  readonly queries: BufferRef<"vec4f">;
}

/** Puts the queries in workgroup memory, and any fresh keys and values. One workgroup also writes the row's own to the cache. */
export function stage(io: Io, attention: Attention, stager: Stager): Staged {
  const { k } = io;
  const { node, query, fresh, keyQuads } = attention;
  const { threads, lanes, heads, firstHead, cache, seen, queries } = stager;
  const { mostFresh, firstFresh, newest } = seen;
  const row = k.workgroupId.y;
  const slotCount = heads + fresh.length * mostFresh;
  // A run of 32 threads for each head, where they fit, so that no subgroup walks two paths. The widest heads take turns.
  const run = slotCount * 32 <= threads ? Math.max(lanes, 32) : lanes;
  const runs = threads / run;
  const [slot, quad] = [k.let("slot", k.localIndex.div(run)), k.let("quad", k.localIndex.mod(run))];
  const norms = new HeadNorms(io, slotCount, [query, ...fresh]);

  /** Starts on a head, and returns what hands it over, after any norm's barrier. */
  const start = (path: HeadPath, own: Expr<"bool">, row: U32, head: U32, normSlot: U32) => {
    const isOwn = k.let("isOwn", own);
    const quads = ceilDiv(path.headDim, 4);
    const unscaled = k.var("unscaled", vec4f(0));
    k.if(isOwn, () => {
      unscaled.set(unscaledQuads(io, path, row, head)(k.let("inHead", min(quad, quads - 1))));
      norms.sum(path, row, head, normSlot, quad);
    });
    return (store: (values: Quad) => void): void =>
      k.if(isOwn.and(quad.lt(quads)), () => store(norms.scaling(path, normSlot)(unscaled)));
  };
  const storeQuery = start(query, slot.lt(heads), row, firstHead.add(slot), slot);
  const isAlone = io.site.stage.maxRows === 1;
  const freshCount = !isAlone && mostFresh > 0 ? k.let("freshCount", newest.add(1).sub(firstFresh)) : u32(1);
  const started = fresh.map((path, index) =>
    times(ceilDiv(mostFresh, runs), (turn) => {
      const firstSlot = heads + index * mostFresh;
      const place = k.let(
        "place",
        slot
          .add(runs - (firstSlot % runs))
          .mod(runs)
          .add(turn * runs),
      );
      // How many rows before this one.
      const back = mostFresh > 1 ? place : u32(0);
      return { back, store: start(path, place.lt(freshCount), row.sub(back), cache.head, back.add(firstSlot)) };
    }),
  );
  if ([query, ...fresh].some(({ norm }) => norm)) k.barrier();

  const byHead = new Strided({ head: heads, quad: keyQuads });
  storeQuery((values) => queries.store(byHead.index({ head: slot, quad }), values));
  // Zero in the workgroup that writes.
  const writer = firstHead.mod(node.heads / node.kvHeads).add(k.workgroupId.z);
  const own = started.map((turns, index) => {
    const part = CACHE_PARTS[index];
    const byRow = new Strided({ back: mostFresh, quad: cache.layout.quads[part] });
    const staged = k.workgroup(`own${index}`, cache.fetchedType, byRow.end);
    for (const { back, store } of turns) {
      store((values) => {
        staged.store(byRow.index({ back, quad }), cache.narrowed(values));
        k.if(writer.add(back).eq(0), () => cache.store(cache.entry(part, newest), quad, () => values));
      });
    }
    return (back: U32, quad: U32) => staged.at(byRow.index({ back, quad }));
  });
  k.barrier();

  return {
    queryAt: (head, quad) => queries.at(byHead.index({ head, quad })),
    refresh(part, places, loaded) {
      const stagedAt = own[CACHE_PARTS.indexOf(part)];
      for (const [i, [wanted, quad]] of places.entries()) {
        const position = isAlone ? wanted : k.let("nearest", seen.nearest(wanted));
        const back = mostFresh > 1 ? newest.sub(max(position, firstFresh)) : u32(0);
        loaded[i].set(select(loaded[i], stagedAt(back, quad), position.ge(firstFresh)));
      }
    },
  };
}
