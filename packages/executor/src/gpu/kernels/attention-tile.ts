import { type Expr, type NodeOf, wgsl, windowOf } from "@plumbline/ir";
import { CACHE_FORMATS } from "@plumbline/vocab";
import { PAGE_TOKENS } from "../../backend/backend.js";
import { declaring } from "../../backend/declare.js";
import { ceilDiv, times } from "../../base/counting.js";
import type { PlannedNode } from "../../plan/plan.js";
import type { Capabilities } from "../device.js";
import type { GpuKernel, Io } from "../site.js";
import { QUERY_TILE } from "../step-data.js";
import { inputRun, storeQuad } from "./activations.js";
import { addDot, LOWEST, lanesOf, maxOf, type Quad, sumOf, type U32 } from "./arithmetic.js";
import { queryTile, tokenRow, windowStart } from "./batch.js";
import { HeadCache } from "./cache.js";
import { foldOver, rolled } from "./loops.js";

const { exp, f32, fma, max, min, select, vec4f, vec4u } = wgsl;

/** Teams in a workgroup. Each has four queries. */
const TEAMS = QUERY_TILE / 4;

/** Threads in a team. They divide the keys to score them, then the head's quads to sum values. */
function lanesFor({ headDim }: NodeOf<"paged_attention">, { workgroupBytes, compact }: Capabilities): number {
  return headDim >= 128 && workgroupBytes >= 32_768 && !compact ? 32 : 16;
}

/** Online softmax for a tile of one head's queries. Vectors run across a thread's four queries. */
function attend(io: Io, node: NodeOf<"paged_attention"> & PlannedNode, lanes: number): void {
  const { k } = io;
  /** Keys between two barriers, four for each lane. */
  const chunkKeys = 4 * lanes;
  const t = k.localIndex;
  const head = k.workgroupId.x;
  const cache = new HeadCache(io, node, node.kvHeads, k.let("kvHead", head.div(node.heads / node.kvHeads)));
  // Last tiles first: they have the most keys, and should not be what the dispatch ends on.
  const { firstRow, rows } = queryTile(io, k.workgroupCount.y.sub(1).sub(k.workgroupId.y));
  const { position: firstPosition, pageOf, lastPosition } = tokenRow(io, firstRow);
  const seesAll = node.mask === "bidirectional";
  const lastKey = k.let("lastKey", seesAll ? lastPosition() : firstPosition.add(rows).sub(1));
  const lane = k.let("lane", t.mod(lanes));
  const team = k.let("team", t.div(lanes));
  const wanted = k.let("wanted", vec4u(0, 1, 2, 3).add(team.mul(4)));
  const inTile = k.let("inTile", min(wanted, rows.sub(1)));
  // Queries that stand at the last key see them all.
  const positions = k.let("positions", seesAll ? vec4u(lastKey) : inTile.add(firstPosition));
  const runs = lanesOf(inTile).map((row) => k.let("run", firstRow.add(row).mul(node.heads).add(head)));
  const queries = runs.map((run) => inputRun(io, node.inputs[0], run, node.headDim));
  const ownQuads = times(ceilDiv(cache.quads, lanes), (i) => k.let("ownQuad", lane.add(i * lanes)));

  const exchange = k.workgroup("exchange", "vec4f", TEAMS * lanes);
  const weights = k.workgroup("weights", "vec4f", TEAMS * (chunkKeys + 1));
  const overTeam = (name: string, initial: Quad, combine: (a: Quad, b: Quad) => Quad): Quad =>
    foldOver(io, name, lanes, initial, (total, other) => combine(total, exchange.at(team.mul(lanes).add(other))));
  const { compact } = io.site.capabilities;
  const weightIndex = (key: U32): U32 => team.mul(chunkKeys + 1).add(key);
  const peak = k.var("peak", vec4f(LOWEST));
  const total = k.var("total", vec4f(0));
  const sums = times(4, () => ownQuads.map(() => k.var("sum", vec4f(0))));

  const oldest = windowStart(io, node.mask, firstPosition);
  const sees = (key: U32): Expr<"vec4b"> =>
    // A later key wraps around, and so fails the same test as one before the window.
    oldest ? positions.sub(key).lt(windowOf(node.mask)) : positions.ge(key);

  k.for("chunk", { from: oldest?.div(chunkKeys).mul(chunkKeys), below: lastKey.add(1), step: chunkKeys }, (chunk) => {
    const keys = times(4, (j) => k.let("key", chunk.add(lane.add(j * lanes))));
    const keyStarts = keys.map((key) => {
      const inside = k.let("inside", min(key, lastKey));
      return k.let("keyStart", cache.keyIndex(cache.start(pageOf(inside)), inside, wgsl.u32(0)));
    });
    const dots = keys.map(() => queries.map(() => k.var("score", f32(0))));
    const unrolled = compact ? 1 : ([8, 4].find((count) => cache.quads % count === 0) ?? 1);
    k.for("first", { below: rolled(io, cache.quads), step: unrolled }, (first) => {
      const quads = times(unrolled, (i) => first.add(i));
      const loaded = quads.map((quad) => keyStarts.map((start) => cache.load("k", start.add(quad.mul(PAGE_TOKENS)))));
      for (const [place, quad] of quads.entries()) {
        const q = queries.map((query) => k.let("q", query.quad(quad)));
        for (const [j, load] of loaded[place].entries()) {
          const key = k.let("keyQuad", load);
          for (const [i, score] of dots[j].entries()) score.set(addDot(score, q[i], key));
        }
      }
    });
    const scores = keys.map((key, j) =>
      k.let("scores", select(vec4f(LOWEST), vec4f(...dots[j]).mul(node.scale), sees(key))),
    );
    exchange.store(t, maxOf(scores));
    k.barrier();

    const newPeak = overTeam("newPeak", peak, (a, b) => max(a, b));
    const fade = k.let("fade", exp(peak.sub(newPeak)));
    const own = scores.map((score) => k.let("weights", exp(score.sub(newPeak))));
    for (const [j, weight] of own.entries()) weights.store(weightIndex(lane.add(j * lanes)), weight);
    total.set(fma(total, fade, sumOf(own)));
    peak.set(newPeak);
    for (const [i, row] of sums.entries()) for (const sum of row) sum.set(sum.mul(fade.at(i)));
    k.barrier();

    const keysUnrolled = compact ? 1 : 16;
    k.for("first", { below: min(lastKey.add(1).sub(chunk), chunkKeys), step: keysUnrolled }, (first) => {
      const start = cache.start(pageOf(chunk.add(first)));
      const loaded = times(keysUnrolled, (i) => {
        const position = k.let("position", min(chunk.add(first.add(i)), lastKey));
        return ownQuads.map((quad) => cache.load("v", cache.valueIndex(start, position, min(quad, cache.quads - 1))));
      });
      for (const [place, loads] of loaded.entries()) {
        const weight = k.let("weight", weights.at(weightIndex(first.add(place))));
        for (const [j, load] of loads.entries()) {
          const value = k.let("value", load);
          for (const [i, row] of sums.entries()) row[j].set(fma(value, weight.at(i), row[j]));
        }
      }
    });
  });

  exchange.store(t, total);
  k.barrier();
  const totals = overTeam("totals", vec4f(0), (a, b) => a.add(b));
  for (const [i, run] of runs.entries()) {
    for (const [j, quad] of ownQuads.entries()) {
      k.if(wanted.at(i).lt(rows).and(quad.lt(cache.quads)), () =>
        storeQuad(io, node.name, run, node.headDim, quad, sums[i][j].div(totals.at(i))),
      );
    }
  }
}

/** Attention for a prompt: each load of a key or a value serves four queries. */
export const attentionTileKernel: GpuKernel = {
  id: "attention_tile",
  ops: ["paged_attention"],
  declare: declaring({
    paged_attention: CACHE_FORMATS.map((cache) => ({ cache, scores: "f32", softmax: "f32", accumulate: "f32" })),
  }),
  launches(site) {
    const node = site.group.nodes[0] as NodeOf<"paged_attention"> & PlannedNode;
    const lanes = lanesFor(node, site.capabilities);
    return [
      site.launch(
        "attention_tile",
        TEAMS * lanes,
        (step) => [node.heads, step.tiles, 1],
        (io) => attend(io, node, lanes),
      ),
    ];
  },
};
