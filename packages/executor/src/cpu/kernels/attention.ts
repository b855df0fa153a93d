import type { NodeOf } from "@plumbline/ir";
import { biasRadius, reachOf } from "@plumbline/ir/internal";
import { pipelineOf, stepValue } from "@plumbline/vocab";
import { CACHE_FORMATS } from "@plumbline/vocab/internal";
import { PAGE_TOKENS } from "../../backend/backend.js";
import { cacheFormatOf } from "../../backend/cache-format.js";
import { roundUp } from "../../base/counting.js";
import type { Group, PlannedNode } from "../../plan/plan.js";
import { tableAt } from "../addresses.js";
import type { Batch, Row } from "../context/batch.js";
import { cell, type Site } from "../context/site.js";
import { onlyIf, type Phase } from "../context/team.js";
import { aligned, cacheHeadBytes, FORMAT_CODES } from "../values.js";
import { int13AttentionBytes, withInt13 } from "./int13.js";
import type { CpuKernel } from "./kernel.js";
import { bindRowOps } from "./row-ops.js";
import { declareRowOp } from "./row-pipelines.js";
import { rowsPhase } from "./rows.js";

type AttentionNode = PlannedNode & NodeOf<"paged_attention">;

/** Queries that go over the keys together, so that a page is fetched once for all of them. */
const TILE_QUERIES = 32;

/** In integers, each tile also rounds every key and value anew. */
const INT13_QUERIES = 512;

/** A lone row's keys are split among threads, by their number alone so that the thread count changes no result. */
const MIN_PART_KEYS = 256;
const MAX_PARTS = 16;

/** More than any context, and safe to subtract in 32 bits. */
const MOST_KEYS = 2 ** 30;

/** Consecutive rows over a range of keys: an item of work for each head of the cache. */
interface Tile {
  readonly row: Row;
  /** The first one's place among the node's own rows. */
  readonly place: number;
  readonly rows: number;
  readonly firstKey: number;
  readonly endKey: number;
  readonly part: number;
  readonly parts: number;
}

interface Schedule {
  readonly tiles: readonly Tile[];
  /** The first tile of each row whose keys are split. */
  readonly split: readonly Tile[];
  /** Whether every item reads only what it could itself have written to the cache in this step. */
  readonly selfContained: boolean;
}

/** What decides which keys a row sees. */
type Masking = Pick<AttentionNode, "mask" | "imageRows" | "pipeline">;

function isInt13({ pipeline }: Masking): boolean {
  return stepValue(pipeline, "scores")?.precision === "i16";
}

function reachFor({ span }: Row, { mask, imageRows }: Masking): { before: number; after: number } {
  const reach = reachOf(mask);
  return imageRows && span.bidirectional ? { ...reach, after: Infinity } : reach;
}

function tilesOf(row: Row, place: number, tileRows: number, masking: Masking): Tile[] {
  const left = row.span.position + row.span.tokens.length - row.position;
  const rows = Math.min(tileRows, left);
  const { before, after } = reachFor(row, masking);
  const start = Math.floor(Math.max(0, row.position - before) / PAGE_TOKENS) * PAGE_TOKENS;
  const end = row.position + Math.min(left, rows + after);
  const keys = end - start;
  const isWhole = row.span.tokens.length > 1 || isInt13(masking);
  const partKeys = isWhole ? keys : Math.max(MIN_PART_KEYS, roundUp(keys / MAX_PARTS, PAGE_TOKENS));
  const parts = Math.ceil(keys / partKeys);
  return Array.from({ length: parts }, (_, part) => {
    const firstKey = start + part * partKeys;
    return { row, place, rows, firstKey, endKey: Math.min(end, firstKey + partKeys), part, parts };
  });
}

/** Like layers ask for the same schedule. */
let latest: { rows: readonly Row[]; tileRows: number; node: Masking; schedule: Schedule } | undefined;

function scheduleOf(batch: Batch, tileRows: number, node: AttentionNode): Schedule {
  const { mask, imageRows, rows: rowSet } = node;
  const isAlike = latest?.node.mask === mask && latest.node.imageRows === imageRows;
  const rows = batch[rowSet];
  if (latest?.rows === rows && latest.tileRows === tileRows && isAlike) return latest.schedule;
  const firstOf = ({ span }: Row): number =>
    span.position + (rowSet === "tokens" ? 0 : span.tokens.length - span.outputs);
  const tiles = rows.flatMap((row, place) =>
    (row.position - firstOf(row)) % tileRows === 0 ? tilesOf(row, place, tileRows, node) : [],
  );
  const split = tiles.filter(({ part, parts }) => parts > 1 && part === 0);
  const schedule = {
    tiles,
    split,
    selfContained: split.length === 0 && batch.tokens.length === batch.step.spans.length,
  };
  latest = { rows, tileRows, node, schedule };
  return schedule;
}

function shapeOf({ nodes }: Group): { node: AttentionNode; group: number; tileRows: number; stateBytes: number } {
  const node = nodes[nodes.length - 1] as AttentionNode;
  const group = node.heads / node.kvHeads;
  // See assembly/attention.ts.
  const stateBytes = 4 * roundUp(node.valueDim, PAGE_TOKENS) + 16;
  return { node, group, tileRows: Math.ceil((isInt13(node) ? INT13_QUERIES : TILE_QUERIES) / group), stateBytes };
}

/** Three more than a tile's queries, since integers are multiplied four at a time. */
function statesBytes(nodes: Group): number {
  const { group, tileRows, stateBytes } = shapeOf(nodes);
  return aligned((tileRows * group + 3) * stateBytes);
}

export function bindAttention(nodes: Group, site: Site): Phase[] {
  const { wasm, bank } = site;
  const { exchangeAt } = bank.workspace;
  const { node, group, tileRows, stateBytes } = shapeOf(nodes);
  const { kvHeads, headDim, valueDim, scale, softcap = 0 } = node;
  const sinks = node.sinks && site.vector(node.sinks);
  const biases = node.relativeBias && site.vector(node.relativeBias);
  const radius = biasRadius(node);
  const y = site.place(node.name);
  const q = site.place(node.inputs[0]);
  const { count = 0, block = 0 } = node.selection ?? {};
  const chosen = node.selection && site.place(node.inputs[2]);
  const cache = site.cache(node.inputs[1]);
  const headBytes = cacheHeadBytes(node);
  const format = FORMAT_CODES[cacheFormatOf(node)];
  const rowStateBytes = group * stateBytes;
  const work = bank.scratch + statesBytes(nodes);
  const before = nodes.nodes.slice(0, -1);
  const prepareHead = bindRowOps(before, site, kvHeads);

  const partsAt = ({ spanIndex }: Row, head: number): number =>
    exchangeAt + (spanIndex * kvHeads + head) * MAX_PARTS * rowStateBytes;

  function finish(row: number, head: number, states: number, parts: number): void {
    const sinksAt = sinks ? sinks + 4 * head * group : 0;
    wasm.finishAttention(cell(y, row, head * group * valueDim), states, parts, group, valueDim, sinksAt);
  }

  function inInt13({ row, place, rows, endKey }: Tile, head: number, states: number): void {
    const [from, pages] = [cell(q, place, head * group * headDim), tableAt(bank.workspace, row.spanIndex, cache.pool)];
    const first = cache.at + head * headBytes;
    wasm.attendInInt13(states, from, q.rowBytes, rows, group, headDim, valueDim, scale, endKey, pages, first, work);
  }

  function inFloats({ row, place, rows, firstKey, endKey }: Tile, head: number, states: number): void {
    const reach = reachFor(row, node);
    wasm.attend(
      states,
      cell(q, place, head * group * headDim),
      q.rowBytes,
      rows,
      group,
      headDim,
      valueDim,
      scale,
      softcap,
      biases ? biases + 4 * head * group * (2 * radius + 1) : 0,
      radius,
      row.position,
      Math.min(reach.before, MOST_KEYS),
      Math.min(reach.after, MOST_KEYS),
      firstKey,
      endKey,
      tableAt(bank.workspace, row.spanIndex, cache.pool),
      cache.at + head * headBytes,
      format,
      work,
      Number(node.latent ?? false),
      chosen ? cell(chosen, place) : 0,
      count,
      block,
    );
  }

  const weigh = isInt13(node) ? inInt13 : inFloats;

  function attend(tile: Tile, head: number): void {
    const { row, place, rows, part, parts } = tile;
    const states = parts > 1 ? partsAt(row, head) + part * rowStateBytes : bank.scratch;
    weigh(tile, head, states);
    if (parts > 1) return;
    for (let offset = 0; offset < rows; offset++) finish(place + offset, head, states + offset * rowStateBytes, 1);
  }

  const attending: Phase = {
    items: (batch) => scheduleOf(batch, tileRows, node).tiles.length * kvHeads,
    run(batch, first, end) {
      const { tiles, selfContained } = scheduleOf(batch, tileRows, node);
      for (let item = first; item < end; item++) {
        // A head's later rows cost more; taking them first leaves the small items for the end of the phase.
        const tile = tiles[tiles.length - 1 - (item % tiles.length)];
        const head = Math.floor(item / tiles.length);
        if (selfContained) prepareHead(batch, tile.place, head);
        attend(tile, head);
      }
    },
  };
  const merging: Phase = {
    items: (batch) => scheduleOf(batch, tileRows, node).split.length * kvHeads,
    run(batch, first, end) {
      for (let item = first; item < end; item++) {
        const { row, place, parts } = scheduleOf(batch, tileRows, node).split[Math.floor(item / kvHeads)];
        const head = item % kvHeads;
        finish(place, head, partsAt(row, head), parts);
      }
    },
  };
  const preparing = onlyIf(
    (batch) => !scheduleOf(batch, tileRows, node).selfContained,
    rowsPhase(before, site, kvHeads),
  );
  return [preparing, attending, merging];
}

/** Attention, with the ops on heads that come before it. */
export const attention: CpuKernel = {
  id: "attention",
  ops: ["paged_attention"],

  declare(node) {
    if (node.op !== "paged_attention") return declareRowOp(node);
    const inF32 = CACHE_FORMATS.map((cache) =>
      pipelineOf(node.op, { cache, scores: "f32", softmax: "f32", accumulate: "f32" }),
    );
    const { mask, softcap, sinks, relativeBias, selection, latent } = node;
    if (mask !== "bidirectional" || softcap || sinks || relativeBias || selection || latent) return inF32;
    return withInt13(pipelineOf(node.op, { cache: "f16", scores: "i16", softmax: "i16", accumulate: "f32" }), inF32);
  },

  /** Each op before must part by the cache's heads. */
  accepts(group) {
    const { kvHeads, headDim } = shapeOf(group).node;
    return group.nodes.slice(0, -1).every((node) => {
      if (node.op === "kv_write") return node.heads === kvHeads && node.headDim === headDim;
      const size = node.op === "rope" ? node.rope.headDim : node.op === "qk_norm" && node.weight.columns;
      return size === headDim && node.width % (kvHeads * headDim) === 0;
    });
  },

  // For each query its state, a page's scores, and itself scaled; then a head of a page in f32, a line of its scales and one of masks.
  scratchBytes(nodes) {
    const { node, group, tileRows } = shapeOf(nodes);
    if (isInt13(node)) return statesBytes(nodes) + int13AttentionBytes(tileRows * group, node);
    const widened = 4 * PAGE_TOKENS * (node.headDim + roundUp(node.valueDim, PAGE_TOKENS) + 2);
    return statesBytes(nodes) + tileRows * group * 4 * (PAGE_TOKENS + node.headDim) + widened;
  },

  exchangeBytes(group, limits) {
    const { node, stateBytes } = shapeOf(group);
    return limits.sequences * MAX_PARTS * node.heads * stateBytes;
  },
};
