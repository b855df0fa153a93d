import type { NodeOf } from "@plumbline/ir";
import { biasRadius, reachOf } from "@plumbline/ir/internal";
import { pipelineOf, stepValue } from "@plumbline/vocab";
import { CACHE_FORMATS } from "@plumbline/vocab/internal";
import { PAGE_TOKENS } from "../../backend/backend.js";
import { cacheFormatOf } from "../../backend/cache-format.js";
import { roundUp, times } from "../../base/counting.js";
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

const MIN_PART_KEYS = 256;
/** From one power of two to the next, once parts are longer than the least. */
const PARTS_PER_OCTAVE = 8;

/** More than any context, and safe to subtract in 32 bits. */
const MOST_KEYS = 2 ** 30;

/** Consecutive rows over a range of keys: an item of work for each head of the cache. */
interface Tile {
  readonly row: Row;
  /** The first one's place among the node's own rows. */
  readonly place: number;
  readonly rows: number;
  /** Where each of its parts starts, and where the last ends. */
  readonly edges: readonly number[];
  /** If it is one part of a lone row: where its states wait for the others'. */
  readonly slot?: number;
}

interface Schedule {
  readonly tiles: readonly Tile[];
  /** The rows whose parts are tiles of their own, in consecutive slots. */
  readonly split: readonly { readonly place: number; readonly slot: number; readonly parts: number }[];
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

/**
 * Keys are summed in parts, so that threads can share a lone row. The edges follow from the keys' positions and the
 * mask alone: a row has the same bits among drafts, in a prompt and on any number of threads.
 */
function edgesOf(start: number, end: number, { mask }: Pick<Masking, "mask">): number[] {
  const { before } = reachOf(mask);
  const edges = [start];
  for (let key = start; key < end; ) {
    const octave = 2 ** (31 - Math.clz32(Math.min(key, before)));
    const partKeys = Math.max(MIN_PART_KEYS, octave / PARTS_PER_OCTAVE);
    key = Math.min(end, roundUp(key + 1, partKeys));
    edges.push(key);
  }
  return edges;
}

function tileOf(row: Row, place: number, tileRows: number, masking: Masking): Tile {
  const left = row.span.position + row.span.tokens.length - row.position;
  const rows = Math.min(tileRows, left);
  const { before, after } = reachFor(row, masking);
  const start = Math.floor(Math.max(0, row.position - before) / PAGE_TOKENS) * PAGE_TOKENS;
  const end = row.position + Math.min(left, rows + after);
  return { row, place, rows, edges: isInt13(masking) ? [start, end] : edgesOf(start, end, masking) };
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
  const split: Schedule["split"][number][] = [];
  let slots = 0;
  const tiles = rows.flatMap((row, place) => {
    if ((row.position - firstOf(row)) % tileRows !== 0) return [];
    const tile = tileOf(row, place, tileRows, node);
    const parts = tile.edges.length - 1;
    if (parts === 1 || row.span.tokens.length > 1) return tile;
    split.push({ place, slot: slots, parts });
    return times(parts, (part) => ({ ...tile, edges: tile.edges.slice(part, part + 2), slot: slots++ }));
  });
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
  const laterStates = bank.scratch + statesBytes(nodes);
  const work = laterStates + statesBytes(nodes);
  const before = nodes.nodes.slice(0, -1);
  const prepareHead = bindRowOps(before, site, kvHeads);

  const slotAt = (slot: number, head: number): number => exchangeAt + (slot * kvHeads + head) * rowStateBytes;

  function finish(row: number, head: number, states: number): void {
    const sinksAt = sinks ? sinks + 4 * head * group : 0;
    wasm.finishAttention(cell(y, row, head * group * valueDim), states, group, valueDim, sinksAt);
  }

  function inInt13({ row, place, rows, edges: [, endKey] }: Tile, _part: number, head: number, states: number): void {
    const [from, pages] = [cell(q, place, head * group * headDim), tableAt(bank.workspace, row.spanIndex, cache.pool)];
    const first = cache.at + head * headBytes;
    wasm.attendInInt13(states, from, q.rowBytes, rows, group, headDim, valueDim, scale, endKey, pages, first, work);
  }

  function inFloats({ row, place, rows, edges }: Tile, part: number, head: number, states: number): void {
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
      edges[part],
      edges[part + 1],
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
    const { place, rows, edges, slot } = tile;
    const states = slot === undefined ? bank.scratch : slotAt(slot, head);
    weigh(tile, 0, head, states);
    if (slot !== undefined) return;
    for (let part = 1; part < edges.length - 1; part++) {
      weigh(tile, part, head, laterStates);
      wasm.mergeAttention(states, laterStates, rows * group, valueDim);
    }
    for (let offset = 0; offset < rows; offset++) finish(place + offset, head, states + offset * rowStateBytes);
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
        const { place, slot, parts } = scheduleOf(batch, tileRows, node).split[Math.floor(item / kvHeads)];
        const head = item % kvHeads;
        const states = slotAt(slot, head);
        for (let part = 1; part < parts; part++)
          wasm.mergeAttention(states, slotAt(slot + part, head), group, valueDim);
        finish(place, head, states);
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

  // For each query two states, a page's scores, and itself scaled; then a head of a page in f32, a line of its scales and one of masks.
  scratchBytes(nodes) {
    const { node, group, tileRows } = shapeOf(nodes);
    if (isInt13(node)) return 2 * statesBytes(nodes) + int13AttentionBytes(tileRows * group, node);
    const widened = 4 * PAGE_TOKENS * (node.headDim + roundUp(node.valueDim, PAGE_TOKENS) + 2);
    return 2 * statesBytes(nodes) + tileRows * group * 4 * (PAGE_TOKENS + node.headDim) + widened;
  },

  exchangeBytes(group, limits) {
    const { node, stateBytes } = shapeOf(group);
    // Later parts are no shorter, but a window may start anywhere in one.
    const keys = Math.min(limits.context, reachOf(node.mask).before + PAGE_TOKENS);
    return limits.sequences * edgesOf(0, keys, node).length * node.heads * stateBytes;
  },
};
