import { type BufferRef, isOp, type NodeOf, wgsl } from "@plumbline/ir";
import { CACHE_FORMATS } from "@plumbline/vocab/internal";
import { declaring } from "../../backend/declare.js";
import { ceilDiv, times } from "../../base/counting.js";
import type { Group, PlannedNode } from "../../plan/plan.js";
import { CACHE_PARTS } from "../layouts/kv-cache.js";
import type { GpuKernel, Io, Launch, Site } from "../site.js";
import { inputRun, storeQuad, vectorOf } from "./activations.js";
import { addDot, type F32, type Quad, type U32 } from "./arithmetic.js";
import { angleAt, tokenRow } from "./batch.js";
import { HeadCache } from "./cache.js";
import { foldOver, hidden, sumOver } from "./loops.js";
import { inverseRms } from "./row-sums.js";

const { f32, fma, min, select, vec4f } = wgsl;

const THREADS = 128;
/** Threads that share out the squares of a head. */
export const NORM_PARTS = 8;

type QuadAt = (quad: U32) => Quad;

/** How a group makes a value from one of its inputs, head by head: a norm, then a rotation; either may be absent. */
export interface HeadPath {
  readonly source: string;
  readonly heads: number;
  readonly headDim: number;
  readonly norm?: NodeOf<"qk_norm">;
  readonly rope?: NodeOf<"rope">;
}

/** Undefined if the group makes the value in some other way. */
export function headPath({ nodes }: Group, name: string, width: number, size?: number): HeadPath | undefined {
  const rope = nodes.filter((node) => isOp(node, "rope")).find((node) => node.name === name);
  const unrotated = rope?.inputs[0] ?? name;
  const norm = nodes.filter((node) => isOp(node, "qk_norm")).find((node) => node.name === unrotated);
  const source = norm?.inputs[0] ?? unrotated;
  const [headDim, ...others] = [size, rope?.rope.headDim, norm?.weight.columns].filter((dim) => dim !== undefined);
  if (nodes.some((node) => node.name === source) || others.some((dim) => dim !== headDim)) return undefined;
  return { source, heads: width / headDim, headDim, norm, rope };
}

/** The paths of a `kv_write`'s keys and values. */
export function cachePaths(group: Group, write: NodeOf<"kv_write">): (HeadPath | undefined)[] {
  const sizes = [write.headDim, write.valueDim];
  return write.inputs.map((name, i) => headPath(group, name, write.heads * sizes[i], sizes[i]));
}

/** Gives any quad of a head, zero past its end, before a norm's factor. */
export function unscaledQuads(io: Io, { source, heads, headDim, norm, rope }: HeadPath, row: U32, head: U32): QuadAt {
  const { k } = io;
  const x = inputRun(io, source, row.mul(heads).add(head), headDim);
  if (!norm && !rope) return (quad) => k.let("plain", x.quad(quad));
  const weight = norm && vectorOf(io, norm.weight);
  const at = (dim: U32): F32 => (weight ? x.at(dim).mul(weight.at(dim)) : x.at(dim));

  const lanes = (quad: U32): F32[] =>
    times(4, (lane) => {
      const unclamped = quad.mul(4).add(lane);
      const dim = k.let("dim", headDim % 4 === 0 ? unclamped : min(unclamped, headDim - 1));
      let value = k.let("own", at(dim));
      if (rope) {
        const pairs = rope.rope.frequencies.length;
        const turned = k.let("turned", min(dim, 2 * pairs - 1));
        const [pair, isFirst, partner] =
          rope.rope.pairing === "half"
            ? [turned.mod(pairs), turned.lt(pairs), turned.add(pairs).mod(2 * pairs)]
            : [turned.div(2), turned.and(1).eq(0), turned.xor(1)];
        const angle = k.let("angle", angleAt(io, rope.rope, row, pair));
        const rotated = fma(value, angle.x, at(partner).mul(select(angle.y, angle.y.neg(), isFirst)));
        value = 2 * pairs === headDim ? rotated : select(value, rotated, dim.eq(turned));
      }
      return headDim % 4 === 0 ? value : select(f32(0), value, unclamped.lt(headDim));
    });
  return (quad) => k.let("rotated", vec4f(...lanes(quad)));
}

/** The norms of a workgroup's heads, each in a slot. A head's first threads each sum some of its squares. */
export class HeadNorms {
  readonly #parts: BufferRef<"f32"> | undefined;

  constructor(
    private readonly io: Io,
    private readonly slots: number,
    paths: readonly HeadPath[],
  ) {
    if (paths.some(({ norm }) => norm)) this.#parts = io.k.workgroup("squareParts", "f32", slots * NORM_PARTS);
  }

  /** For every thread of a head's run. A barrier must follow, if the path has a norm. */
  sum({ source, heads, headDim, norm }: HeadPath, row: U32, head: U32, slot: U32, place: U32): void {
    if (!norm) return;
    const { io } = this;
    const { k } = io;
    const parts = this.#parts as BufferRef<"f32">;
    const x = inputRun(io, source, row.mul(heads).add(head), headDim);
    const turns = ceilDiv(x.quads, NORM_PARTS);
    const squares = foldOver(io, "squares", turns, f32(0), (sum, turn) => {
      const each = k.let("x", x.quad(turn.mul(NORM_PARTS).add(place.mod(NORM_PARTS)), turns * NORM_PARTS));
      return addDot(sum, each, each);
    });
    k.if(place.lt(NORM_PARTS), () => parts.store(slot.mul(NORM_PARTS).add(place), squares));
  }

  /** What finishes a head's quads. */
  scaling({ headDim, norm }: HeadPath, slot: U32): (values: Quad) => Quad {
    if (!norm) return (values) => values;
    const { io } = this;
    const parts = this.#parts as BufferRef<"f32">;
    const first = io.k.let("firstPart", slot.mod(this.slots).mul(NORM_PARTS));
    const squares = sumOver(io, "headSquares", NORM_PARTS, (part) => parts.at(first.add(part)));
    const factor = inverseRms(io, squares, headDim, norm.epsilon);
    return (values) => io.k.let("normed", values.mul(factor));
  }
}

/** A path, and where its values go. */
interface Segment {
  readonly path: HeadPath | undefined;
  store(io: Io, row: U32, head: U32, quad: U32, quadAt: QuadAt): void;
}

function segmentsOf(group: Group): Segment[] {
  const stored = group.nodes
    .filter((node) => group.outputs.includes(node.name))
    .map(({ name, width }): Segment => {
      const path = headPath(group, name, width);
      const { heads, headDim } = path ?? { heads: 0, headDim: 0 };
      return {
        path,
        store: (io, row, head, quad, quadAt) =>
          storeQuad(io, name, row.mul(heads).add(head), headDim, quad, quadAt(quad)),
      };
    });
  return [...stored, ...cachedSegments(group)];
}

function cachedSegments(group: Group): Segment[] {
  const write: (NodeOf<"kv_write"> & PlannedNode) | undefined = group.nodes.find((node) => isOp(node, "kv_write"));
  if (!write) return [];
  return cachePaths(group, write).map(
    (path, index): Segment => ({
      path,
      store(io, row, head, quad, quadAt) {
        const own = tokenRow(io, row);
        const cache = new HeadCache(io, write, own, head);
        cache.store(cache.entry(CACHE_PARTS[index], own.position), quad, quadAt);
      },
    }),
  );
}

/** The threads that share a head. */
function runOf({ headDim }: HeadPath): number {
  return Math.min(THREADS, Math.max(NORM_PARTS, ceilDiv(headDim, 4)));
}

/** Each takes whole heads. */
function workgroupsOf(path: HeadPath): number {
  return ceilDiv(path.heads, Math.floor(THREADS / runOf(path)));
}

function transformHeads(io: Io, segments: readonly Segment[]): void {
  const { k } = io;
  const row = k.workgroupId.y;
  const paths = segments.map(({ path }) => path as HeadPath);
  const norms = new HeadNorms(io, THREADS / NORM_PARTS, paths);
  let first = 0;
  for (const [index, path] of paths.entries()) {
    const [run, quads] = [runOf(path), ceilDiv(path.headDim, 4)];
    const slots = Math.floor(THREADS / run);
    const workgroup = k.let("workgroup", k.workgroupId.x.sub(first));
    k.if(workgroup.lt(workgroupsOf(path)), () => {
      const [slot, place] = [k.let("slot", k.localIndex.div(run)), k.let("place", k.localIndex.mod(run))];
      const head = k.let("head", workgroup.mul(slots).add(slot));
      const hasHead = k.let("hasHead", slot.lt(slots).and(head.lt(path.heads)));
      if (path.norm) {
        k.if(hasHead, () => norms.sum(path, row, head, slot, place));
        k.barrier();
      }
      k.if(hasHead, () => {
        const [unscaled, scaled] = [unscaledQuads(io, path, row, head), norms.scaling(path, slot)];
        const store = (quad: U32): void => segments[index].store(io, row, head, quad, (own) => scaled(unscaled(own)));
        if (quads === run) store(place);
        else k.for("quad", { from: place, below: quads, step: hidden(io, run) }, store);
      });
    });
    first += workgroupsOf(path);
  }
}

function launchOf(site: Site, segments: readonly Segment[]): Launch {
  const across = segments.reduce((sum, { path }) => sum + workgroupsOf(path as HeadPath), 0);
  return site.launch(
    "heads",
    THREADS,
    (step) => [across, step[site.rows], 1],
    (io) => transformHeads(io, segments),
  );
}

/** Writes the group's keys and values to the cache, and nothing else. */
export function cacheWriteLaunch(site: Site): Launch {
  return launchOf(site, cachedSegments(site.group));
}

/** Norms and rotates heads, and writes keys and values to the cache. */
export const headsKernel: GpuKernel = {
  id: "heads",
  ops: ["qk_norm", "rope", "kv_write"],
  declare: declaring({
    qk_norm: { compute: "f32" },
    rope: { compute: "f32" },
    kv_write: CACHE_FORMATS.map((cache) => ({ cache })),
  }),
  accepts(group) {
    // The outputs share a binding, so they must agree on whether it is one of quads.
    const paths = segmentsOf(group).map(({ path }) => path);
    return paths.every((path, i) => path && (i >= group.outputs.length || path.headDim === paths[0]?.headDim));
  },
  launches: (site) => [launchOf(site, segmentsOf(site.group))],
};
