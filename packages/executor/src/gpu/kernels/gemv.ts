import { opsWith, wgsl } from "@plumbline/ir";
import type { Var } from "@plumbline/ir/internal";
import { declaring, matmulsIn } from "../../backend/declare.js";
import { ceilDiv, roundUp, times } from "../../base/counting.js";
import type { Group } from "../../plan/plan.js";
import type { Capabilities } from "../device.js";
import { BLOCK, TILE_ROWS } from "../packing.js";
import { type GpuKernel, type Io, type Launch, onlyIf } from "../site.js";
import { storeQuantized, TO_INT8, TO_INT15 } from "./activations.js";
import { addDot, ifBelow, lanesOf, type Quad, type U32 } from "./arithmetic.js";
import { blockDot, codeSums } from "./block-dot.js";
import { FORMULAS } from "./formulas.js";
import { heightsOf, rowsLaunches } from "./gemv-rows.js";
import { fitsNorm, partialCount, type Shape, shapeOf, threadsOf } from "./gemv-shape.js";
import { hasNorms, inputSource, normSource, type Source, summedSource } from "./gemv-source.js";
import { Held, hidden, type Keep, sumOver } from "./loops.js";
import { BLENDS, prepareBlend, routeWeight } from "./mixture.js";
import { type Projection, prepareEpilogue, projectionOf, type Rows, runLength, storeResult } from "./projection.js";
import { type Columns, matmulLaunches } from "./tasks.js";
import { choiceBytes } from "./top-k.js";
import { centred, type FetchedBlock } from "./weights.js";

const { f32, fma, min, u32, vec4f } = wgsl;

/** Past this many rows, a tiled kernel is faster. */
export const FEW_ROWS = 32;

/** Rows that share a pass over the weights. */
const ROWS_AT_ONCE = 4;

/** One block of each of a thread's weight rows. */
interface Fetched {
  readonly block: U32;
  readonly weights: readonly FetchedBlock[];
}

/** Decodes the weights for this many rows. What it gives adds them, times that block of one row, to the row's sums. */
type Accumulate = (io: Io, source: Source, rows: number, fetched: Fetched) => (row: U32, sums: Var<"f32">[]) => void;

const addFloats: Accumulate = (_io, source, _rows, { block, weights }) => {
  const values = weights.map((fetched) => fetched.values());
  return (row, sums) => {
    const x = source.floats(row, block);
    for (const [w, quads] of values.entries()) {
      sums[w].addAssign(quads.reduce((sum, quad, i) => addDot(sum, quad, x[i]), f32(0)));
    }
  };
};

const addCodes: Accumulate = ({ k }, source, rows, { block, weights }) => {
  const levels = weights.map((fetched) => {
    const own = fetched.levels();
    // Taking the zero off the weights costs more than allowing for it in one row's sums, but serves all rows.
    return rows > 2 ? { ...own, zero: 0, levels: centred(own).map((word) => k.let("centred", word)) } : own;
  });
  const needSums = levels.filter(({ zero, offsets }) => zero !== 0 || offsets.length > 0);
  const groupCounts = [...new Set(needSums.map(({ scales }) => scales.length))];
  return (row, sums) => {
    const { codes, scale, total } = source.codes(row, block);
    const words = codes.flatMap(lanesOf);
    const unknown = groupCounts.filter((groups) => groups > 1 || !total);
    const byGroups = new Map(unknown.map((groups) => [groups, codeSums(k, words, groups)]));
    for (const [w, weight] of levels.entries()) {
      sums[w].set(fma(blockDot(weight, words, byGroups.get(weight.scales.length) ?? [], total), scale, sums[w]));
    }
  };
};

/**
 * Eight neighbouring threads take the eight rows of a tile, so they read one line of weights and the same
 * activations; the workgroup's other threads take other blocks of those rows. Their sums meet in workgroup memory,
 * so no subgroup operation is needed. The order of a result's sums depends on nothing but the number of threads.
 */
function matmul(io: Io, projection: Projection, shape: Shape, share: Rows): (columns: Columns) => void {
  const { k } = io;
  const { threads, teams, tiles, ahead, finished } = shape;
  const { blend, quantizes } = projection;
  const slices = threads / TILE_ROWS;
  const blocks = ceilDiv(projection.columns, BLOCK);
  const step = ahead * slices;
  const partials = k.workgroup("partials", "f32", partialCount(projection, shape));
  const prologue = hasNorms(projection)
    ? normSource(io, projection, teams * threads, partials)
    : () => (shape.summed ? summedSource(io, projection, threads, share, rows, partials) : inputSource(io, projection));
  const t = k.let("member", k.localIndex.mod(threads));
  const team = teams > 1 ? k.let("team", k.localIndex.div(threads).mod(teams)) : u32(0);
  const firstTile = blend ? u32(0) : team.mul(tiles);
  const lane = k.let("lane", t.mod(TILE_ROWS));
  const slice = k.let("slice", t.div(TILE_ROWS));
  const rows = times(shape.rows, (r) => k.let("row", share.input(u32(r))));
  const eachRow = (body: (r: number) => void, r = 0): void => {
    const rest = (): void => {
      body(r);
      if (r + 1 < rows.length) eachRow(body, r + 1);
    };
    if (shape.skipsRows && r >= 2) k.if(share.count.gt(r), rest);
    else rest();
  };
  // Which of its team's values this thread finishes, if it finishes one.
  const width = tiles * TILE_ROWS;
  const offset = k.let("offset", t.mod(width));
  const rowOffset = k.let("rowOffset", t.div(width));
  const rounds = times(shape.rows / finished, (round) => {
    const rowInTile = k.let("rowInTile", rowOffset.add(round * finished));
    return { rowInTile, row: k.let("outputRow", share.output(rowInTile)) };
  });

  return (columns) => {
    const { job } = columns;
    const readers = job.matmuls.flatMap((node) => times(tiles, (i) => columns.reader(node, firstTile.add(i), lane)));
    const sums = rows.map(() => readers.map(() => k.var("sum", f32(0))));
    const fetch = (first: U32, keep: Keep = (name, value) => k.let(name, value)): Fetched[] =>
      times(ahead, (i) => {
        const block = keep("block", first.add(i * slices));
        // Even where it changes nothing, this bound spares each load from workgroup memory a clamp.
        const inside = k.let("inside", min(block, blocks - 1));
        return { block, weights: readers.map((reader) => reader.fetch(inside, keep)) };
      });
    const consume = (fetched: readonly Fetched[]): void => {
      const accumulate = projection.act === "f32" ? addFloats : addCodes;
      for (const { block, weights } of fetched) {
        ifBelow(k, block, blocks, roundUp(blocks, step), () => {
          const add = accumulate(io, source, rows.length, { block: k.let("inside", min(block, blocks - 1)), weights });
          eachRow((r) => add(rows[r], sums[r]));
        });
      }
    };

    // The first weights are on their way from memory while the prologue runs.
    const held = new Held(k);
    const early = io.site.capabilities.compact ? [] : fetch(slice, held.first);
    const place = k.let("place", firstTile.mul(TILE_ROWS).add(offset));
    const column = k.let("column", columns.column(place));
    const finishes = rounds.map(({ row }) =>
      prepareEpilogue(io, blend ? {} : projection, job, row, column, share.expert),
    );
    const blended = blend && prepareBlend(io, blend, projection.epilogue, k.workgroupId.y, column);
    const weight = blend && routeWeight(io, blend, k.workgroupId.y, team);
    const source = prologue();
    // A layer's programs must fit the instruction cache together, so one copy of the code serves every turn. A long
    // loop over several rows was slower that way on an H200.
    if (early.length > 0 && blocks > step && (shape.rows === 1 || blocks <= 4 * step)) {
      k.for("next", { from: step, below: roundUp(blocks, step) + 1, step: hidden(io, step) }, (next) => {
        consume(early);
        k.if(next.lt(blocks), () => void fetch(slice.add(next), held.again()));
      });
    } else {
      consume(early);
      const rest = { from: slice.add(early.length * slices), below: blocks, step };
      if (early.length * slices < blocks) k.for("first", rest, (first) => consume(fetch(first)));
    }

    const stride = threads + TILE_ROWS;
    const teamStart = k.let("teamStart", team.mul(finished * readers.length * stride));
    const sumOf = (matmul: number): U32 =>
      rowOffset
        .mod(finished)
        .mul(readers.length)
        .add(offset.div(TILE_ROWS).add(matmul * tiles));
    const inSlice = (first: U32, other: U32): U32 => first.add(other.mul(TILE_ROWS));
    const results = quantizes || blend ? k.workgroup("finished", "f32", teams * width) : undefined;
    for (const [round, { rowInTile, row }] of rounds.entries()) {
      if (round > 0 || shape.summed) k.barrier();
      const own = sums.slice(round * finished, (round + 1) * finished).flat();
      for (const [index, sum] of own.entries()) partials.store(teamStart.add(t).add(index * stride), sum);
      k.barrier();
      const finishesOne = k.let(
        "finishesOne",
        rowOffset.lt(finished).and(rowInTile.lt(share.count)).and(columns.has(place)),
      );
      k.if(finishesOne, () => {
        const totals = job.matmuls.map((_, index) => {
          const first = k.let("firstPartial", sumOf(index).mul(stride).add(lane).add(teamStart));
          return sumOver(io, "total", slices, (s) => partials.at(inSlice(first, s)));
        });
        const result = finishes[round](totals);
        if (results) results.store(team.mul(width).add(offset), weight ? weight.mul(result) : result);
        else storeResult(io, job, row, column, result);
      });
      if (!results) continue;
      k.barrier();
      if (blended) {
        k.if(finishesOne.and(team.eq(0)), () => blended((route) => results.at(route.mul(width).add(offset))));
        continue;
      }
      k.if(finishesOne.and(offset.mod(4).eq(0)), () => {
        const valuesAt = (quad: U32): Quad =>
          vec4f(...times(4, (i) => results.at(place.div(BLOCK).mul(BLOCK).add(quad.mul(4).add(i)))));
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

/** The load-time check must know from the logits alone which experts are chosen, and with a bias it could not. */
function takesChoice(projection: Projection, { outputs }: Group, capabilities: Capabilities): boolean {
  const { choice, routed } = projection;
  const bytes = 4 * (partialCount(projection, shapeOf(projection, 1, capabilities)) + BLOCK);
  return (
    !choice?.bias && outputs.length === 2 && bytes + choiceBytes(routed?.experts ?? 0) <= capabilities.workgroupBytes
  );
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
      blend: BLENDS,
      copy: { move: "f32" },
      split: { move: "f32" },
      top_k: { score: "f32" },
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
      // Each route takes a tile's threads at least, and some devices have only 256 in a workgroup.
      if (projection?.blend && projection.blend.used * TILE_ROWS > 256) return false;
      if (projection?.choice) return takesChoice(projection, group, capabilities);
      if (!projection || !hasNorms(projection)) return projection !== undefined;
      return fitsNorm(projection, shapeOf(projection, 1, capabilities), capabilities);
    },
    launches(site) {
      const projection = projectionOf(site.group, capabilities) as Projection;
      const launchesFor = (rows: number): Launch[] => {
        const shape = shapeOf(projection, rows, capabilities);
        const { threads, teams, tiles } = shape;
        const tiling = { threads: teams * threads, rows, columns: (projection.blend ? 1 : teams) * tiles * TILE_ROWS };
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
        launches.map((launch) => onlyIf((step) => chosenFor(step[site.rows]) === index, launch)),
      );
    },
  };
}
