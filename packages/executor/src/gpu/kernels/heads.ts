import { isOp, type NodeOf, wgsl } from "@plumbline/ir";
import { CACHE_FORMATS } from "@plumbline/vocab/internal";
import { declaring } from "../../backend/declare.js";
import { ceilDiv, times } from "../../base/counting.js";
import type { Group, PlannedNode } from "../../plan/plan.js";
import { CACHE_PARTS } from "../layouts/kv-cache.js";
import type { GpuKernel, Io } from "../site.js";
import { inputRun, storeQuad, vectorOf } from "./activations.js";
import { type F32, isNonFinite, lanesOf, type Quad, sumOf, type U32 } from "./arithmetic.js";
import { angleAt, tokenRow } from "./batch.js";
import { HeadCache } from "./cache.js";
import { foldOver } from "./loops.js";

const { f32, fma, inverseSqrt, min, select, vec4f } = wgsl;

const THREADS = 128;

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

/**
 * Gives any quad of a head, zero past its end. It reads only the group's inputs, and so needs no barrier: each thread
 * sums the head's squares for itself, from lines that its neighbours have already brought near.
 */
function headQuads(io: Io, { source, heads, headDim, norm, rope }: HeadPath, row: U32, head: U32): QuadAt {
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
  if (!norm) return (quad) => k.let("rotated", vec4f(...lanes(quad)));

  const byLane = foldOver(io, "byLane", x.quads, vec4f(0), (sum, index) => {
    const each = k.let("x", x.quad(index));
    return fma(each, each, sum);
  });
  const squares = k.let("squares", sumOf(lanesOf(byLane)));
  io.flagNonFinite(isNonFinite(squares));
  const factor = k.let("factor", inverseSqrt(squares.div(headDim).add(norm.epsilon)));
  return (quad) => k.let("normed", vec4f(...lanes(quad)).mul(factor));
}

export function headQuad(io: Io, path: HeadPath, row: U32, head: U32, quad: U32): Quad {
  return headQuads(io, path, row, head)(quad);
}

/** A run of threads, one for each quad of each head of a path, and where they put their values. */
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
  const write: (NodeOf<"kv_write"> & PlannedNode) | undefined = group.nodes.find((node) => isOp(node, "kv_write"));
  if (!write) return stored;
  const cached = cachePaths(group, write).map(
    (path, index): Segment => ({
      path,
      store(io, row, head, quad, quadAt) {
        const own = tokenRow(io, row);
        const cache = new HeadCache(io, write, own, head);
        cache.store(cache.entry(CACHE_PARTS[index], own.position), quad, quadAt);
      },
    }),
  );
  return [...stored, ...cached];
}

function threadsOf({ path }: Segment): number {
  return path ? path.heads * ceilDiv(path.headDim, 4) : 0;
}

function transformHeads(io: Io, segments: readonly Segment[]): void {
  const { k } = io;
  const row = k.globalId.y;
  let first = 0;
  for (const segment of segments) {
    const path = segment.path as HeadPath;
    const quads = ceilDiv(path.headDim, 4);
    const item = k.let("item", k.globalId.x.sub(first));
    k.if(item.lt(threadsOf(segment)), () => {
      const [head, quad] = [k.let("head", item.div(quads)), k.let("quad", item.mod(quads))];
      segment.store(io, row, head, quad, headQuads(io, path, row, head));
    });
    first += threadsOf(segment);
  }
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
  launches(site) {
    const segments = segmentsOf(site.group);
    const across = ceilDiv(
      segments.reduce((sum, segment) => sum + threadsOf(segment), 0),
      THREADS,
    );
    return [
      site.launch(
        "heads",
        THREADS,
        (step) => [across, step[site.rows], 1],
        (io) => transformHeads(io, segments),
      ),
    ];
  },
};
