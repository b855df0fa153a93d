import { type BufferRef, opsWith, wgsl } from "@plumbline/ir";
import type { Var } from "@plumbline/ir/internal";
import { declaring, matmulsIn } from "../../backend/declare.js";
import { ceilDiv, times } from "../../base/counting.js";
import type { Capabilities } from "../device.js";
import { BLOCK, packingOf, TILE_ROWS } from "../packing.js";
import type { GpuKernel, Io } from "../site.js";
import { QUADS, storeQuantized, TO_INT8 } from "./activations.js";
import { addDot, ifBelow, lanesOf, type Quad, type U32 } from "./arithmetic.js";
import { FORMULAS } from "./formulas.js";
import { hasNorms, inputSource, normBytes, normSource, type Source } from "./gemv-source.js";
import { sumOver } from "./loops.js";
import { type Projection, prepareEpilogue, projectionOf, type Rows, runLength, storeResult } from "./projection.js";
import { type Columns, matmulLaunches } from "./tasks.js";
import { blockDot, centred, codeSums, type FetchedBlock } from "./weights.js";

const { f32, fma, min, u32, vec4f } = wgsl;

/** Past this many rows, a tiled kernel is faster. */
export const FEW_ROWS = 32;

/** Rows that share a pass over the weights. With eight, 16 rows were a twentieth faster, and 4 were half again as slow. */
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
}

/** The figures come from sweeps on an H100 and an H200, where shapes near these were within a few percent. */
function shapeOf(projection: Projection, maxRows: number, capabilities: Capabilities): Shape {
  const { workgroupBytes, workgroupThreads = 256, compact } = capabilities;
  const { jobs, quantizes, columns } = projection;
  if (compact) return { threads: 64, rows: Math.min(maxRows, 2), tiles: quantizes ? BLOCK / TILE_ROWS : 1, ahead: 1 };
  const matmuls = jobs[0].matmuls.length;
  const blocks = ceilDiv(columns, BLOCK);
  const outputs = jobs.reduce((sum, job) => sum + job.matmuls[0].width, 0);
  // As many tiles as leave enough workgroups to fill a large GPU, since each repeats the work on the activations.
  const plenty = (workgroups: number): number =>
    2 ** Math.floor(Math.log2(Math.max(1, outputs / TILE_ROWS / workgroups)));
  const mayBeWide = workgroupThreads >= 512 && workgroupBytes >= 32_768;
  if (maxRows > 1) {
    const threads = blocks >= 256 && mayBeWide ? 512 : blocks >= 128 ? 256 : 128;
    // Each sum needs workgroup memory.
    const fits = 4 * (threads + TILE_ROWS) * ROWS_AT_ONCE * matmuls * 2 <= workgroupBytes;
    const tiles = Math.min(plenty(128), fits ? 2 : 1);
    return { threads, rows: ROWS_AT_ONCE, tiles, ahead: 1 };
  }
  // Long rows leave few workgroups, and it takes more threads in each to keep memory busy.
  const wide = blocks >= 128 && mayBeWide;
  const threads = wide ? 512 : 256;
  let tiles = quantizes ? BLOCK / TILE_ROWS : Math.min(plenty(256), 8 / matmuls);
  // Fewer tiles cost less than the two dispatches that a post-norm and its successor would take apart.
  const isCramped = (): boolean => !fitsNorm(projection, { threads, rows: 1, tiles, ahead: 1 }, capabilities);
  while (projection.postNorm && !quantizes && tiles > 1 && isCramped()) tiles /= 2;
  const loads = (tiles * matmuls * packingOf(jobs[0].matmuls[0].weight).low.units) / blocks;
  const ahead = Math.min(ceilDiv(blocks, threads / TILE_ROWS), ceilDiv(wide ? 4 : 8, loads));
  return { threads, rows: 1, tiles, ahead };
}

/** Floats for the threads' sums. Each sum's run is padded by a tile, which spreads the runs over the banks. */
function partialCount(projection: Projection, { threads, rows, tiles }: Shape): number {
  const sums = rows * tiles * projection.jobs[0].matmuls.length;
  return Math.max(sums * (threads + TILE_ROWS), hasNorms(projection) ? QUADS * ceilDiv(projection.columns, BLOCK) : 0);
}

/** Whether a norm's row fits in workgroup memory beside the sums. */
function fitsNorm(projection: Projection, shape: Shape, { workgroupBytes }: Capabilities): boolean {
  return 4 * (partialCount(projection, shape) + BLOCK) + normBytes(projection, shape.threads) <= workgroupBytes;
}

/** One block of each of a thread's weight rows. */
interface Fetched {
  readonly block: U32;
  readonly weights: readonly FetchedBlock[];
}

/** Adds the weights, times that block of every activation row, to `sums[row][weight row]`. */
type Accumulate = (io: Io, source: Source, rows: readonly U32[], fetched: Fetched, sums: Var<"f32">[][]) => void;

const addFloats: Accumulate = (_io, source, rows, { block, weights }, sums) => {
  const values = weights.map((fetched) => fetched.values());
  for (const [r, row] of rows.entries()) {
    const x = source.floats(row, block);
    for (const [w, quads] of values.entries()) {
      sums[r][w].addAssign(quads.reduce((sum, quad, i) => addDot(sum, quad, x[i]), f32(0)));
    }
  }
};

const addCodes: Accumulate = ({ k }, source, rows, { block, weights }, sums) => {
  const levels = weights.map((fetched) => {
    const own = fetched.levels();
    // Taking the zero off the weights costs more than allowing for it in one row's sums, but serves all rows.
    return rows.length > 2 ? { ...own, zero: 0, levels: centred(own).map((word) => k.let("centred", word)) } : own;
  });
  const needSums = levels.filter(({ zero, offsets }) => zero !== 0 || offsets.length > 0);
  const groupCounts = [...new Set(needSums.map(({ scales }) => scales.length))];
  for (const [r, row] of rows.entries()) {
    const { codes, scale } = source.codes(row, block);
    const words = codes.flatMap(lanesOf);
    const totals = new Map(groupCounts.map((groups) => [groups, codeSums(k, words, groups)]));
    for (const [w, weight] of levels.entries()) {
      sums[r][w].set(fma(blockDot(weight, words, totals.get(weight.scales.length) ?? []), scale, sums[r][w]));
    }
  }
};

/**
 * Eight neighbouring threads take the eight rows of a tile, so they read one line of weights and the same
 * activations; the workgroup's other threads take other blocks of those rows. Their sums meet in workgroup memory,
 * so no subgroup operation is needed.
 */
function matmul(io: Io, projection: Projection, shape: Shape, share: Rows): (columns: Columns) => void {
  const { k } = io;
  const { threads, tiles, ahead } = shape;
  const t = k.localIndex;
  const slices = threads / TILE_ROWS;
  const blocks = ceilDiv(projection.columns, BLOCK);
  const ragged = blocks % (ahead * slices) !== 0;
  const partials = k.workgroup("partials", "f32", partialCount(projection, shape));
  const prologue = hasNorms(projection)
    ? normSource(io, projection, threads, partials)
    : () => inputSource(io, projection);
  const lane = k.let("lane", t.mod(TILE_ROWS));
  const slice = k.let("slice", t.div(TILE_ROWS));
  const rows = times(shape.rows, (r) => k.let("row", share.input(u32(r))));
  // Which value this thread finishes, if it finishes one.
  const offset = k.let("offset", t.mod(tiles * TILE_ROWS));
  const rowOffset = k.let("rowOffset", t.div(tiles * TILE_ROWS));
  const row = k.let("outputRow", share.output(rowOffset));

  return (columns) => {
    const { job } = columns;
    const readers = job.matmuls.flatMap((node) => times(tiles, (i) => columns.reader(node, u32(i), lane)));
    const sums = rows.map(() => readers.map(() => k.var("sum", f32(0))));
    const fetch = (first: U32): Fetched[] =>
      times(ahead, (i) => {
        const block = k.let("block", first.add(i * slices));
        const inside = ragged ? k.let("inside", min(block, blocks - 1)) : block;
        return { block, weights: readers.map((reader) => reader.fetch(inside)) };
      });
    const consume = (source: Source, fetched: readonly Fetched[]): void => {
      const add = projection.act === "f32" ? addFloats : addCodes;
      for (const each of fetched) {
        ifBelow(k, each.block, blocks, ragged ? Infinity : blocks, () => add(io, source, rows, each, sums));
      }
    };

    // The first weights are on their way from memory while the prologue runs.
    const early = shape.rows === 1 && !io.site.capabilities.compact ? fetch(slice) : [];
    const column = k.let("column", columns.column(offset));
    const finish = prepareEpilogue(io, projection, job, row, column, share.expert);
    const source = prologue();
    consume(source, early);
    if (early.length * slices < blocks) {
      const range = { from: slice.add(early.length * slices), below: blocks, step: ahead * slices };
      k.for("first", range, (first) => consume(source, fetch(first)));
    }

    const stride = threads + TILE_ROWS;
    const ownPartial = (sum: number): U32 => t.add(sum * stride);
    const sumOf = (matmul: number): U32 => rowOffset.mul(readers.length).add(offset.div(TILE_ROWS).add(matmul * tiles));
    const inSlice = (first: U32, other: U32): U32 => first.add(other.mul(TILE_ROWS));
    for (const [index, sum] of sums.flat().entries()) partials.store(ownPartial(index), sum);
    k.barrier();
    const results = projection.quantizes ? k.workgroup("finished", "f32", BLOCK) : undefined;
    k.if(rowOffset.lt(min(share.count, shape.rows)).and(columns.has(offset)), () => {
      const factor = source.factor?.();
      const totals = job.matmuls.map((_, index) => {
        const first = k.let("firstPartial", sumOf(index).mul(stride).add(lane));
        const total = sumOver(io, "total", slices, (s) => partials.at(inSlice(first, s)));
        return factor ? total.mul(factor) : total;
      });
      if (results) results.store(offset, finish(totals));
      else storeResult(io, job, row, column, finish(totals));
    });
    if (results) storeBlock(io, job.output, results, row.mul(runLength(job.matmuls[0])).add(columns.column(u32(0))));
  };
}

/** Quantizes a block of results, whose first is value number `first` of the whole output. */
function storeBlock(io: Io, output: string, values: BufferRef<"f32">, first: U32): void {
  const { k } = io;
  const valuesAt = (quad: U32): Quad => vec4f(...times(4, (i) => values.at(quad.mul(4).add(i))));
  k.barrier();
  k.if(k.localIndex.lt(QUADS), () => storeQuantized(io, output, u32(0), first.div(4).add(k.localIndex), valuesAt));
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
        { act: "f32", operand: "f32", accumulate: "f32" },
      ),
      ...FORMULAS,
      blend: { scatter: "f32", combine: "f32" },
      copy: { move: "f32" },
      split: { move: "f32" },
      scale: { compute: "f32" },
      rms_norm: { compute: "f32" },
      final_norm: { compute: "f32" },
      act_quant: TO_INT8,
    }),
    accepts(group) {
      const projection = projectionOf(group, capabilities);
      if (!projection || !hasNorms(projection)) return projection !== undefined;
      return fitsNorm(projection, shapeOf(projection, 1, capabilities), capabilities);
    },
    launches(site) {
      const projection = projectionOf(site.group, capabilities) as Projection;
      const shape = shapeOf(projection, projection.routed ? 1 : site.stage.maxRows, capabilities);
      const tiling = { ...shape, columns: shape.tiles * TILE_ROWS };
      return matmulLaunches(site, "gemv", projection, tiling, (io, rows) => matmul(io, projection, shape, rows));
    },
  };
}
