import { type Expr, type NodeOf, wgsl } from "@plumbline/ir";
import { reachOf } from "@plumbline/ir/internal";
import { CACHE_FORMATS } from "@plumbline/vocab/internal";
import { declaring } from "../../backend/declare.js";
import { ceilDiv, times } from "../../base/counting.js";
import type { PlannedNode } from "../../plan/plan.js";
import type { Capabilities } from "../device.js";
import { Strided } from "../layouts/strided.js";
import type { GpuKernel, Io } from "../site.js";
import { QUERY_TILE } from "../step-data.js";
import { type Floats, inputRun, storeQuad } from "./activations.js";
import { addDot, ifBelow, LOWEST, lanesOf, maxOf, type Quad, sumOf, type U32 } from "./arithmetic.js";
import { queryTile, type TokenRow, tokenRow, windowStart } from "./batch.js";
import { HeadCache } from "./cache.js";
import { foldOver, rolled } from "./loops.js";
import { biased, MOST_KEYS, sinkOf, softcapped, withinKeys } from "./softmax.js";

const { exp, f32, fma, max, min, select, vec4f, vec4u } = wgsl;

/** Teams in a workgroup. Each has four queries. */
const TEAMS = QUERY_TILE / 4;
const FEWEST_LANES = 16;

/** Threads in a team. They divide the keys to score them, then the head's quads to sum values. */
function lanesFor({ headDim }: NodeOf<"paged_attention">, { workgroupBytes, compact }: Capabilities): number {
  return headDim >= 128 && workgroupBytes >= 32_768 && !compact ? 32 : FEWEST_LANES;
}

/** What a tile's `rows` queries see between them, and which of this thread's four, at `inTile`, see a key. */
function maskOf(
  io: Io,
  { mask, imageRows }: NodeOf<"paged_attention">,
  first: TokenRow,
  rows: U32,
  inTile: Expr<"vec4u">,
) {
  const { k } = io;
  const { before, after } = reachOf(mask);
  const ahead = Math.min(after, MOST_KEYS);
  const lastRow = first.position.add(rows).sub(1);
  const imageEnd = imageRows ? first.imageEnd() : undefined;
  const furthest = after === 0 ? lastRow : min(lastRow.add(ahead), first.span().lastPosition);
  const lastKey = k.let("lastKey", imageEnd ? max(lastRow, imageEnd) : furthest);
  const positions = k.let("positions", inTile.add(first.position));
  const isCausal = after === 0 && !imageEnd;
  const newest = isCausal
    ? positions
    : k.let("newest", imageEnd ? max(positions, imageEnd) : min(positions.add(ahead), lastKey));
  const oldest = windowStart(io, mask, first.position);
  const sees = (key: U32): Expr<"vec4b"> => {
    if (!oldest) return newest.ge(key);
    // A later key wraps around, and so fails the same test as one before the window.
    return isCausal ? newest.sub(key).le(before) : newest.sub(key).le(newest.sub(positions).add(before));
  };
  return { oldest, lastKey, positions, sees };
}

/** Reads a quad of each of a team's queries. Short ones wait in workgroup memory; longer would crowd out other workgroups. */
function queryReader(io: Io, queries: readonly Floats[], team: U32, lane: U32): (quad: U32) => Quad[] {
  const { k } = io;
  const { workgroupBytes, compact } = io.site.capabilities;
  const [{ quads }] = queries;
  if (quads > FEWEST_LANES || workgroupBytes < 32_768 || compact)
    return (quad) => queries.map((own) => k.let("q", own.quad(quad)));
  const byQuery = new Strided({ team: TEAMS, query: 4, quad: quads });
  // Each team starts an element later, in other banks.
  const staged = k.workgroup("queries", "vec4f", byQuery.end + TEAMS);
  const indexOf = (query: number, quad: U32): U32 => byQuery.index({ team, query, quad }, team);
  ifBelow(k, lane, quads, FEWEST_LANES, () => {
    for (const [query, own] of queries.entries()) staged.store(indexOf(query, lane), own.quad(lane));
  });
  k.barrier();
  return (quad) => times(4, (query) => k.let("q", staged.at(indexOf(query, quad.mod(quads)))));
}

/** Online softmax for a tile of one head's queries. Vectors run across a thread's four queries. */
function attend(io: Io, node: NodeOf<"paged_attention"> & PlannedNode, lanes: number): void {
  const { k } = io;
  /** Keys between two barriers, four for each lane. */
  const chunkKeys = 4 * lanes;
  const t = k.localIndex;
  const head = k.workgroupId.x;
  // Last tiles first: they have the most keys, and should not be what the dispatch ends on.
  const { firstRow, rows } = queryTile(io, k.workgroupCount.y.sub(1).sub(k.workgroupId.y));
  const row = tokenRow(io, firstRow);
  const cache = new HeadCache(io, node, row, k.let("kvHead", head.div(node.heads / node.kvHeads)));
  const { key: keyQuads, value: valueQuads } = cache.layout.quads;
  const lane = k.let("lane", t.mod(lanes));
  const team = k.let("team", t.div(lanes));
  const wanted = k.let("wanted", vec4u(0, 1, 2, 3).add(team.mul(4)));
  const inTile = k.let("inTile", min(wanted, rows.sub(1)));
  const { oldest, lastKey, positions, sees } = maskOf(io, node, row, rows, inTile);
  const loadable = (key: U32): U32 => withinKeys(key, oldest, lastKey);
  const runs = lanesOf(inTile).map((offset) => k.let("run", firstRow.add(offset).mul(node.heads).add(head)));
  const queries = runs.map((run) => inputRun(io, node.inputs[0], run, node.headDim));
  const queriesAt = queryReader(io, queries, team, lane);
  const ownQuads = times(ceilDiv(valueQuads, lanes), (i) => k.let("ownQuad", lane.add(i * lanes)));

  const exchange = k.workgroup("exchange", "vec4f", TEAMS * lanes);
  // The spare key keeps the teams' rows in different banks of workgroup memory.
  const byTeam = new Strided({ team: TEAMS, key: chunkKeys + 1 });
  const weights = k.workgroup("weights", "vec4f", byTeam.end);
  const overTeam = (name: string, initial: Quad, combine: (a: Quad, b: Quad) => Quad): Quad =>
    foldOver(io, name, lanes, initial, (total, other) => combine(total, exchange.at(team.mul(lanes).add(other))));
  const { compact } = io.site.capabilities;
  const weightIndex = (key: U32): U32 => byTeam.index({ team, key });
  const peak = k.var("peak", vec4f(LOWEST));
  const total = k.var("total", vec4f(0));
  const sums = times(4, () => ownQuads.map(() => k.var("sum", vec4f(0))));

  k.for("chunk", { from: oldest?.div(chunkKeys).mul(chunkKeys), below: lastKey.add(1), step: chunkKeys }, (chunk) => {
    const keys = times(4, (j) => k.let("key", chunk.add(lane.add(j * lanes))));
    const entries = keys.map((key) => cache.entry("key", k.let("inside", loadable(key))));
    const dots = keys.map(() => queries.map(() => k.var("score", f32(0))));
    const unrolled = compact ? 1 : ([8, 4].find((count) => keyQuads % count === 0) ?? 1);
    k.for("first", { below: rolled(io, keyQuads), step: unrolled }, (first) => {
      const quads = times(unrolled, (i) => first.add(i));
      const loaded = quads.map((quad) => entries.map((entry) => cache.load(entry, quad)));
      for (const [place, quad] of quads.entries()) {
        const q = queriesAt(quad);
        for (const [j, load] of loaded[place].entries()) {
          const key = k.let("keyQuad", load);
          for (const [i, score] of dots[j].entries()) score.set(addDot(score, q[i], key));
        }
      }
    });
    const scores = keys.map((key, j) => {
      const capped = dots[j].map((dot) => softcapped(io, node, dot.mul(node.scale)));
      const scaled = vec4f(...capped.map((score, i) => biased(io, node, score, head, positions.at(i), key)));
      return k.let("scores", select(vec4f(LOWEST), scaled, sees(key)));
    });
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
      // The remainder changes nothing, but shows the compiler that no index needs a clamp.
      const inChunk = first
        .div(keysUnrolled)
        .mod(chunkKeys / keysUnrolled)
        .mul(keysUnrolled);
      const page = cache.pageStart(oldest ? loadable(chunk.add(first)) : chunk.add(first));
      const loaded = times(keysUnrolled, (i) => {
        const position = k.let("position", loadable(chunk.add(first.add(i))));
        const entry = cache.entry("value", position, page);
        return ownQuads.map((quad) => cache.load(entry, min(quad, valueQuads - 1)));
      });
      for (const [place, loads] of loaded.entries()) {
        const weight = k.let("weight", weights.at(weightIndex(inChunk.add(place))));
        for (const [j, load] of loads.entries()) {
          const value = k.let("value", load);
          for (const [i, row] of sums.entries()) row[j].set(fma(value, weight.at(i), row[j]));
        }
      }
    });
  });

  exchange.store(t, total);
  k.barrier();
  let totals = overTeam("totals", vec4f(0), (a, b) => a.add(b));
  const sink = sinkOf(io, node, head);
  if (sink) {
    const top = k.let("top", max(peak, vec4f(sink)));
    const fade = k.let("fade", exp(peak.sub(top)));
    totals = k.let("withSink", fma(totals, fade, exp(vec4f(sink).sub(top))));
    for (const [i, row] of sums.entries()) for (const sum of row) sum.set(sum.mul(fade.at(i)));
  }
  for (const [i, run] of runs.entries()) {
    for (const [j, quad] of ownQuads.entries()) {
      k.if(wanted.at(i).lt(rows).and(quad.lt(valueQuads)), () =>
        storeQuad(io, node.name, run, node.valueDim, quad, sums[i][j].div(totals.at(i))),
      );
    }
  }
}

/** Flash attention for prefill: each load of a key or a value serves four queries. */
export const attentionTileKernel: GpuKernel = {
  id: "attention_tile",
  ops: ["paged_attention"],
  declare: declaring({
    paged_attention: CACHE_FORMATS.map((cache) => ({ cache, scores: "f32", softmax: "f32", accumulate: "f32" })),
  }),
  accepts: ({ nodes: [node] }) => node.rows === "tokens" && !("selection" in node && node.selection),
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
