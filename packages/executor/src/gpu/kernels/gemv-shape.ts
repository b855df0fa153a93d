// How a gemv's workgroup divides its work.
import { scaledRunOf } from "@plumbline/codecs/internal";
import { hasOffsets } from "../../backend/weight-bytes.js";
import { ceilDiv } from "../../base/counting.js";
import type { Capabilities } from "../device.js";
import { BLOCK, packingOf, TILE_ROWS } from "../packing.js";
import { QUADS } from "./activations.js";
import { Codebooks } from "./codebooks.js";
import { hasNorms, normBytes, summedFloats } from "./gemv-source.js";
import type { Projection } from "./projection.js";
import { rowThreads } from "./row-sums.js";

export interface Shape {
  /** Threads that share out a row of weights, eight neighbours to a block. */
  readonly threads: number;
  /** A workgroup has this many teams of those. Each has tiles of its own, or for a blend a route of its own. */
  readonly teams: number;
  /** Activation rows. */
  readonly rows: number;
  /** A team's tiles of each matmul's weights. */
  readonly tiles: number;
  /** Blocks of each weight row that a thread loads before it uses any. */
  readonly ahead: number;
  /** Activation rows whose sums meet in workgroup memory at a time. */
  readonly finished: number;
  /** Whether the activations come from a `summedSource`. */
  readonly summed?: boolean;
  /** Whether rows that a step lacks are left out by a branch, where they would repeat its last. */
  readonly skipsRows?: boolean;
}

/** It decides the order of the sums, so it follows from the matmul alone, whatever its rows and whatever is fused before it. */
export function threadsOf(projection: Projection, capabilities: Capabilities): number {
  const { jobs, columns, blend } = projection;
  const threads = rowThreads(columns, capabilities);
  if (blend) {
    const most = capabilities.compact ? threads : Math.min(512, capabilities.workgroupThreads ?? 256);
    return Math.max(TILE_ROWS, Math.min(threads, 2 ** Math.floor(Math.log2(most / blend.used))));
  }
  const [{ op, width }] = jobs[0].matmuls;
  // A wide gate has so many workgroups that only those with few registers are all resident at once. With a codebook, this
  // gained nothing.
  const isWide = op === "linear:gate_up" && width > 12_288;
  return isWide && Codebooks.bytes(projection) === 0 ? Math.min(threads, 128) : threads;
}

/** The figures come from sweeps on an H100 and an H200, where shapes near these were within a few percent. */
export function shapeOf(projection: Projection, rows: number, capabilities: Capabilities): Shape {
  const { workgroupBytes, compact } = capabilities;
  const { jobs, quantizes, columns, blend } = projection;
  const threads = threadsOf(projection, capabilities);
  const fewest = quantizes ? BLOCK / TILE_ROWS : 1;
  const plain = { threads, teams: blend?.used ?? 1, rows, tiles: fewest, ahead: 1, finished: rows };
  if (compact) return plain;
  const matmuls = jobs[0].matmuls.length;
  const blocks = ceilDiv(columns, BLOCK);
  const outputs = blend?.width ?? jobs.reduce((sum, job) => sum + job.matmuls[0].width, 0);
  // As many tiles as leave enough workgroups to fill a large GPU, since each repeats the work on the activations.
  const plenty = 2 ** Math.floor(Math.log2(Math.max(1, outputs / TILE_ROWS / 256)));
  if (rows > 1) {
    const tiles = Math.min(plenty, 4 / matmuls);
    const rowBytes = 4 * (threads + TILE_ROWS) * tiles * matmuls;
    const finished = [4, 2].find((count) => count * (rowBytes + 4 * BLOCK) <= workgroupBytes) ?? 1;
    const layouts = jobs.flatMap((job) => job.matmuls).map(({ weight }) => packingOf(weight).layout);
    const needsTotals = layouts.some((layout) => layout && hasOffsets(layout) && scaledRunOf(layout) === BLOCK);
    const summed =
      needsTotals && projection.act !== "f32" && 4 * summedFloats(projection, rows) + 4096 <= workgroupBytes;
    // For a gate and an up, the branches cost four rows more than they saved two.
    return { ...plain, tiles, finished, summed, skipsRows: matmuls === 1 };
  }
  let tiles = quantizes ? fewest : Math.min(plenty, blend ? Math.min(2, threads / TILE_ROWS) : 8 / matmuls);
  // Fewer tiles cost less than the two dispatches that a post-norm and its successor would take apart.
  const isCramped = (): boolean => !fitsNorm(projection, { ...plain, tiles }, capabilities);
  while (projection.postNorm && !quantizes && tiles > 1 && isCramped()) tiles /= 2;
  const teams = blend?.used ?? Math.min(tiles, rowThreads(columns, capabilities) / threads);
  if (!blend) tiles /= teams;
  const loads = (tiles * matmuls * packingOf(jobs[0].matmuls[0].weight).low.units) / blocks;
  // More loads at once gained nothing, and their code crowds the instruction cache.
  const ahead = Math.min(ceilDiv(blocks, threads / TILE_ROWS), ceilDiv(threads > 256 ? 2 : 4, loads));
  return { ...plain, teams, tiles, ahead };
}

/** Floats for the threads' sums. Each sum's run is padded by a tile, which spreads the runs over the banks. */
export function partialCount(projection: Projection, { threads, teams, rows, finished, tiles, summed }: Shape): number {
  const sums = teams * finished * tiles * projection.jobs[0].matmuls.length;
  const borrowed = hasNorms(projection) ? QUADS * ceilDiv(projection.columns, BLOCK) : 0;
  return Math.max(sums * (threads + TILE_ROWS), summed ? summedFloats(projection, rows) : borrowed);
}

/** Whether a norm's row fits in workgroup memory beside the sums. */
export function fitsNorm(projection: Projection, shape: Shape, capabilities: Capabilities): boolean {
  const { workgroupBytes } = capabilities;
  return (
    4 * (partialCount(projection, shape) + BLOCK) +
      normBytes(projection, rowThreads(projection.columns, capabilities)) <=
    workgroupBytes
  );
}
