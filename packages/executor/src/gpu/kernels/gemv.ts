import { scaledRunOf } from "@plumbline/codecs/internal";
import { opsWith, wgsl } from "@plumbline/ir";
import type { Var } from "@plumbline/ir/internal";
import { declaring, matmulsIn } from "../../backend/declare.js";
import { hasOffsets } from "../../backend/weight-bytes.js";
import { ceilDiv, times } from "../../base/counting.js";
import type { Capabilities } from "../device.js";
import { BLOCK, packingOf, TILE_ROWS } from "../packing.js";
import type { GpuKernel, Io, Launch } from "../site.js";
import { QUADS, storeQuantized, TO_INT8, TO_INT15 } from "./activations.js";
import { addDot, ifBelow, lanesOf, type Quad, type U32 } from "./arithmetic.js";
import { blockDot, codeSums } from "./block-dot.js";
import { Codebooks } from "./codebooks.js";
import { FORMULAS } from "./formulas.js";
import { heightsOf, rowsLaunches } from "./gemv-rows.js";
import {
  hasNorms,
  inputSource,
  normBytes,
  normSource,
  type Source,
  summedFloats,
  summedSource,
} from "./gemv-source.js";
import { sumOver } from "./loops.js";
import { type Projection, prepareEpilogue, projectionOf, type Rows, runLength, storeResult } from "./projection.js";
import { rowThreads } from "./row-sums.js";
import { type Columns, matmulLaunches } from "./tasks.js";
import { centred, type FetchedBlock } from "./weights.js";

const { f32, fma, min, u32, vec4f } = wgsl;

/** Past this many rows, a tiled kernel is faster. */
export const FEW_ROWS = 32;

/** Rows that share a pass over the weights. */
const ROWS_AT_ONCE = 4;

/** How a workgroup divides its work. */
interface Shape {
  readonly threads: number;
  /** Activation rows. */
  readonly rows: number;
  /** Tiles of each matmul's weights. */
  readonly tiles: number;
  /** Blocks of each weight row that a thread loads before it uses any. */
  readonly ahead: number;
  /** Activation rows whose sums meet in workgroup memory at a time. */
  readonly finished: number;
  /** Whether the activations come from a `summedSource`. */
  readonly summed?: boolean;
}

/** It decides the order of the sums, so it follows from the matmul alone, whatever its rows and whatever is fused. */
function threadsOf(projection: Projection, capabilities: Capabilities): number {
  const { jobs, columns } = projection;
  const threads = rowThreads(columns, capabilities);
  const [{ op, width }] = jobs[0].matmuls;
  // A wide gate has so many workgroups that only smaller ones are all resident at once. With a codebook they were slower.
  const isWide = op === "linear:gate_up" && width > 12_288;
  return isWide && Codebooks.bytes(projection) === 0 ? Math.min(threads, 128) : threads;
}

/** The figures come from sweeps on an H100 and an H200, where shapes near these were within a few percent. */
function shapeOf(projection: Projection, rows: number, capabilities: Capabilities): Shape {
  const { workgroupBytes, compact } = capabilities;
  const { jobs, quantizes, columns } = projection;
  const threads = threadsOf(projection, capabilities);
  const fewest = quantizes ? BLOCK / TILE_ROWS : 1;
  if (compact) return { threads, rows, tiles: fewest, ahead: 1, finished: rows };
  const matmuls = jobs[0].matmuls.length;
  const blocks = ceilDiv(columns, BLOCK);
  const outputs = jobs.reduce((sum, job) => sum + job.matmuls[0].width, 0);
  // As many tiles as leave enough workgroups to fill a large GPU, since each repeats the work on the activations.
  const plenty = (workgroups: number): number =>
    2 ** Math.floor(Math.log2(Math.max(1, outputs / TILE_ROWS / workgroups)));
  if (rows > 1) {
    const tiles = Math.max(fewest, Math.min(plenty(256), 4 / matmuls));
    const rowBytes = 4 * (threads + TILE_ROWS) * tiles * matmuls;
    const finished = [4, 2].find((count) => count * (rowBytes + 4 * BLOCK) <= workgroupBytes) ?? 1;
    const layouts = jobs.flatMap((job) => job.matmuls).map(({ weight }) => packingOf(weight).layout);
    const needsTotals = layouts.some((layout) => layout && hasOffsets(layout) && scaledRunOf(layout) === BLOCK);
    const summed =
      needsTotals && projection.act !== "f32" && 4 * summedFloats(projection, rows) + 4096 <= workgroupBytes;
    return { threads, rows, tiles, ahead: 1, finished, summed };
  }
  const wide = threads > 256;
  let tiles = quantizes ? fewest : Math.min(plenty(256), 8 / matmuls);
  // Fewer tiles cost less than the two dispatches that a post-norm and its successor would take apart.
  const isCramped = (): boolean =>
    !fitsNorm(projection, { threads, rows: 1, tiles, ahead: 1, finished: 1 }, capabilities);
  while (projection.postNorm && !quantizes && tiles > 1 && isCramped()) tiles /= 2;
  const loads = (tiles * matmuls * packingOf(jobs[0].matmuls[0].weight).low.units) / blocks;
  const ahead = Math.min(ceilDiv(blocks, threads / TILE_ROWS), ceilDiv(wide ? 4 : 2048 / threads, loads));
  return { threads, rows: 1, tiles, ahead, finished: 1 };
}

/** Floats for the threads' sums. Each sum's run is padded by a tile, which spreads the runs over the banks. */
function partialCount(projection: Projection, { threads, rows, finished, tiles, summed }: Shape): number {
  const sums = finished * tiles * projection.jobs[0].matmuls.length;
  const borrowed = hasNorms(projection) ? QUADS * ceilDiv(projection.columns, BLOCK) : 0;
  return Math.max(sums * (threads + TILE_ROWS), summed ? summedFloats(projection, rows) : borrowed);
}

/** Whether a norm's row fits in workgroup memory beside the sums. */
function fitsNorm(projection: Projection, shape: Shape, capabilities: Capabilities): boolean {
  const { workgroupBytes } = capabilities;
  return (
    4 * (partialCount(projection, shape) + BLOCK) +
      normBytes(projection, rowThreads(projection.columns, capabilities)) <=
    workgroupBytes
  );
}

/** One block of each of a thread's weight rows. */
interface Fetched {
  readonly block: U32;
  /** The block, or the last if it is past the row's end. */
  readonly inside: U32;
  readonly weights: readonly FetchedBlock[];
}

/** Adds the weights, times that block of every activation row, to `sums[row][weight row]`. */
type Accumulate = (io: Io, source: Source, rows: readonly U32[], fetched: Fetched, sums: Var<"f32">[][]) => void;

const addFloats: Accumulate = (_io, source, rows, { inside, weights }, sums) => {
  const values = weights.map((fetched) => fetched.values());
  for (const [r, row] of rows.entries()) {
    const x = source.floats(row, inside);
    for (const [w, quads] of values.entries()) {
      sums[r][w].addAssign(quads.reduce((sum, quad, i) => addDot(sum, quad, x[i]), f32(0)));
    }
  }
};

const addCodes: Accumulate = ({ k }, source, rows, { inside, weights }, sums) => {
  const levels = weights.map((fetched) => {
    const own = fetched.levels();
    // Taking the zero off the weights costs more than allowing for it in one row's sums, but serves all rows.
    return rows.length > 2 ? { ...own, zero: 0, levels: centred(own).map((word) => k.let("centred", word)) } : own;
  });
  const needSums = levels.filter(({ zero, offsets }) => zero !== 0 || offsets.length > 0);
  const groupCounts = [...new Set(needSums.map(({ scales }) => scales.length))];
  for (const [r, row] of rows.entries()) {
    const { codes, scale, total } = source.codes(row, inside);
    const words = codes.flatMap(lanesOf);
    const unknown = groupCounts.filter((groups) => groups > 1 || !total);
    const byGroups = new Map(unknown.map((groups) => [groups, codeSums(k, words, groups)]));
    for (const [w, weight] of levels.entries()) {
      sums[r][w].set(fma(blockDot(weight, words, byGroups.get(weight.scales.length) ?? [], total), scale, sums[r][w]));
    }
  }
};

/**
 * Eight neighbouring threads take the eight rows of a tile, so they read one line of weights and the same
 * activations; the workgroup's other threads take other blocks of those rows. Their sums meet in workgroup memory,
 * so no subgroup operation is needed. The order of a result's sums depends on nothing but the number of threads.
 */
function matmul(io: Io, projection: Projection, shape: Shape, share: Rows): (columns: Columns) => void {
  const { k } = io;
  const { threads, tiles, ahead, finished } = shape;
  const t = k.localIndex;
  const slices = threads / TILE_ROWS;
  const blocks = ceilDiv(projection.columns, BLOCK);
  const ragged = blocks % (ahead * slices) !== 0;
  const partials = k.workgroup("partials", "f32", partialCount(projection, shape));
  const prologue = hasNorms(projection)
    ? normSource(io, projection, threads, partials)
    : () => (shape.summed ? summedSource(io, projection, threads, share, rows, partials) : inputSource(io, projection));
  const lane = k.let("lane", t.mod(TILE_ROWS));
  const slice = k.let("slice", t.div(TILE_ROWS));
  const rows = times(shape.rows, (r) => k.let("row", share.input(u32(r))));
  // Which value this thread finishes, if it finishes one.
  const offset = k.let("offset", t.mod(tiles * TILE_ROWS));
  const rowOffset = k.let("rowOffset", t.div(tiles * TILE_ROWS));
  const rounds = times(shape.rows / finished, (round) => {
    const rowInTile = k.let("rowInTile", rowOffset.add(round * finished));
    return { rowInTile, row: k.let("outputRow", share.output(rowInTile)) };
  });

  return (columns) => {
    const { job } = columns;
    const readers = job.matmuls.flatMap((node) => times(tiles, (i) => columns.reader(node, u32(i), lane)));
    const sums = rows.map(() => readers.map(() => k.var("sum", f32(0))));
    const fetch = (first: U32): Fetched[] =>
      times(ahead, (i) => {
        const block = k.let("block", first.add(i * slices));
        // Even where it changes nothing, this bound spares each load from workgroup memory a clamp.
        const inside = k.let("inside", min(block, blocks - 1));
        return { block, inside, weights: readers.map((reader) => reader.fetch(inside)) };
      });
    const consume = (source: Source, fetched: readonly Fetched[]): void => {
      const add = projection.act === "f32" ? addFloats : addCodes;
      for (const each of fetched) {
        ifBelow(k, each.block, blocks, ragged ? Infinity : blocks, () => add(io, source, rows, each, sums));
      }
    };

    // The first weights are on their way from memory while the prologue runs.
    const early = io.site.capabilities.compact ? [] : fetch(slice);
    const column = k.let("column", columns.column(offset));
    const finishes = rounds.map(({ row }) => prepareEpilogue(io, projection, job, row, column, share.expert));
    const source = prologue();
    consume(source, early);
    if (early.length * slices < blocks) {
      const range = { from: slice.add(early.length * slices), below: blocks, step: ahead * slices };
      k.for("first", range, (first) => consume(source, fetch(first)));
    }

    const stride = threads + TILE_ROWS;
    const ownPartial = (sum: number): U32 => t.add(sum * stride);
    const sumOf = (matmul: number): U32 =>
      rowOffset
        .mod(finished)
        .mul(readers.length)
        .add(offset.div(TILE_ROWS).add(matmul * tiles));
    const inSlice = (first: U32, other: U32): U32 => first.add(other.mul(TILE_ROWS));
    const results = projection.quantizes ? k.workgroup("finished", "f32", finished * BLOCK) : undefined;
    for (const [round, { rowInTile, row }] of rounds.entries()) {
      if (round > 0 || shape.summed) k.barrier();
      const own = sums.slice(round * finished, (round + 1) * finished).flat();
      for (const [index, sum] of own.entries()) partials.store(ownPartial(index), sum);
      k.barrier();
      const finishesOne = k.let(
        "finishesOne",
        rowOffset.lt(finished).and(rowInTile.lt(share.count)).and(columns.has(offset)),
      );
      k.if(finishesOne, () => {
        const totals = job.matmuls.map((_, index) => {
          const first = k.let("firstPartial", sumOf(index).mul(stride).add(lane));
          return sumOver(io, "total", slices, (s) => partials.at(inSlice(first, s)));
        });
        if (results) results.store(t, finishes[round](totals));
        else storeResult(io, job, row, column, finishes[round](totals));
      });
      if (!results) continue;
      k.barrier();
      k.if(finishesOne.and(offset.mod(4).eq(0)), () => {
        const valuesAt = (quad: U32): Quad =>
          vec4f(...times(4, (i) => results.at(t.sub(offset).add(quad.mul(4).add(i)))));
        const quad = k.let("quad", row.mul(runLength(job.matmuls[0])).add(column).div(4));
        storeQuantized(io, job.output, u32(0), quad, valuesAt);
      });
    }
  };
}

/** It takes a block of outputs to each workgroup, and a few of those would be long over a long row. */
function isWorthQuantizing({ jobs, columns }: Projection): boolean {
  return jobs[0].matmuls[0].width > 16 * BLOCK || columns <= 2048;
}

/** Matmuls with few rows, which wait on memory rather than on arithmetic. */
export function gemvKernel(capabilities: Capabilities): GpuKernel {
  return {
    id: "gemv",
    ops: opsWith("matmul"),
    rows: [1, FEW_ROWS],
    declare: declaring({
      ...matmulsIn(
        { act: "int8/g32", operand: "i8", accumulate: "f32" },
        { act: "int15/g32", operand: "i16", accumulate: "f32" },
        { act: "f32", operand: "f32", accumulate: "f32" },
      ),
      ...FORMULAS,
      blend: { scatter: "f32", combine: "f32" },
      copy: { move: "f32" },
      split: { move: "f32" },
      scale: { compute: "f32" },
      rms_norm: { compute: "f32" },
      final_norm: { compute: "f32" },
      act_quant: [TO_INT8, TO_INT15],
    }),
    accepts(group) {
      const projection = projectionOf(group, capabilities);
      // Only a norm's result is quantized to 15 bits here.
      if (group.nodes[group.nodes.length - 1].op === "act_quant:int15/g32") return false;
      if (projection?.quantizes && !isWorthQuantizing(projection)) return false;
      if (!projection || !hasNorms(projection)) return projection !== undefined;
      return fitsNorm(projection, shapeOf(projection, 1, capabilities), capabilities);
    },
    launches(site) {
      const projection = projectionOf(site.group, capabilities) as Projection;
      const launchesFor = (rows: number): Launch[] => {
        const shape = shapeOf(projection, rows, capabilities);
        const tiling = { ...shape, columns: shape.tiles * TILE_ROWS };
        return matmulLaunches(site, "gemv", projection, tiling, (io, rows) => matmul(io, projection, shape, rows));
      };
      const { maxRows } = site.stage;
      if (projection.routed || maxRows === 1) return launchesFor(1);
      if (capabilities.compact) return launchesFor(2);
      const slices = threadsOf(projection, capabilities) / TILE_ROWS;
      const heights = heightsOf(projection, slices, capabilities).filter((rows) => maxRows > rows / 2);
      const variants = [
        launchesFor(ROWS_AT_ONCE),
        ...heights.map((rows) => rowsLaunches(site, projection, slices, rows)),
      ];
      const chosenFor = (count: number): number => heights.filter((rows) => count > rows / 2).length;
      return variants.flatMap((launches, index) =>
        launches.map(
          (launch): Launch => ({
            ...launch,
            workgroups: (step) => (chosenFor(step[site.rows]) === index ? launch.workgroups(step) : undefined),
          }),
        ),
      );
    },
  };
}
