// Decoding's matmul for more than four rows of integer activations. It gives each row the bits that the gemv gives it alone.
import { type BufferRef, wgsl } from "@plumbline/ir";
import type { Var } from "@plumbline/ir/internal";
import { ceilDiv, roundUp, times } from "../../base/counting.js";
import type { Capabilities } from "../device.js";
import { planesOf } from "../layouts/activations.js";
import { Strided } from "../layouts/strided.js";
import { BLOCK, TILE_ROWS } from "../packing.js";
import type { Io, Launch, Site } from "../site.js";
import { loadCodeBlock, QUADS } from "./activations.js";
import { lanesOf, type U32 } from "./arithmetic.js";
import { blockDot, codeSums } from "./block-dot.js";
import { sumOver } from "./loops.js";
import { type Matmul, type Projection, prepareEpilogue, type Rows, storeResult } from "./projection.js";
import { dealt, type Stager, sweep } from "./staging.js";
import { type Columns, matmulLaunches } from "./tasks.js";
import { centred, factorCount, type LevelBlock } from "./weights.js";

const { bitcast, f32, fma, min, select, u32, vec2f, vec4f } = wgsl;

/** Rows whose sums meet in workgroup memory at a time. Those of two weight rows take as much of it as 16 rows of codes. */
const FINISHED = 8;

interface Shape {
  /** Threads that share out a row of weights, a block each in a step. It decides the order of the sums. */
  readonly slices: number;
  /** Tiles of each matmul's weights. */
  readonly tiles: number;
  /** Activation rows. */
  readonly rows: number;
}

/** A step's activations pass through workgroup memory, while each thread holds a block of its weight rows in registers. */
class RowsTile {
  /** The codes, and at the end the threads' sums. */
  readonly #staged: BufferRef<"vec4u">;
  /** Each block's scale, and the sum of its codes. */
  readonly #factors: BufferRef<"vec2f">;
  readonly #codeAt: Strided<"row" | "quad" | "slice">;
  readonly #factorAt: Strided<"pair" | "slice" | "row">;
  readonly #sumAt: Strided<"quad" | "matmul" | "tile" | "slice" | "lane">;
  readonly #finished: number;
  readonly #blocks: number;
  readonly #slice: U32;

  constructor(
    private readonly io: Io,
    private readonly projection: Projection,
    private readonly shape: Shape,
    private readonly share: Rows,
  ) {
    const { k } = io;
    const { slices, tiles, rows } = shape;
    const matmul = projection.jobs[0].matmuls.length;
    this.#blocks = ceilDiv(projection.columns, BLOCK);
    this.#finished = rows > FINISHED ? FINISHED : 4;
    this.#codeAt = new Strided({ row: rows, quad: 2 * planesOf(projection.act), slice: slices });
    this.#factorAt = new Strided({ pair: rows / 2, slice: slices, row: 2 });
    this.#sumAt = new Strided({ quad: this.#finished / 4, matmul, tile: tiles, slice: slices, lane: TILE_ROWS });
    this.#staged = k.workgroup("staged", "vec4u", Math.max(this.#codeAt.end, this.#sumAt.end));
    this.#factors = k.workgroup("factors", "vec2f", this.#factorAt.end);
    this.#slice = k.let("slice", k.localIndex.div(TILE_ROWS).mod(slices));
  }

  compute(own: Columns): void {
    const { k } = this.io;
    const { slices, tiles, rows } = this.shape;
    const held = own.job.matmuls.flatMap((node) => times(tiles, (tile) => this.#weights(own, node, tile)));
    const weights = held.map(({ block }) => block);
    const sums = times(rows, () => held.map(() => k.var("sum", f32(0))));
    const stagers = [...held.map(({ stager }) => stager), ...this.#activations(weights)];
    // A second copy of the code crowds the instruction cache. On an H200 it paid only for these.
    const peels = this.projection.jobs.length === 1 && (rows <= 8 || own.job.matmuls.length > 1);
    sweep(this.io, roundUp(this.#blocks, slices), slices, stagers, () => this.#multiply(weights, sums), { peels });
    this.#finish(own, sums);
  }

  /** This thread's block of a weight row, and what decodes the next step's in its place. */
  #weights(own: Columns, node: Matmul, tile: number): { block: LevelBlock; stager: Stager } {
    const { k } = this.io;
    const reader = own.reader(node, u32(tile), k.localIndex.mod(TILE_ROWS));
    const { scales, offsets } = factorCount(node.weight);
    const levels = times(QUADS, () => k.var("levels", u32(0)));
    const factors = times(scales + offsets, () => k.var("factor", f32(0)));
    const stager: Stager = (first) => {
      const fetched = reader.fetch(k.let("block", min(first.add(this.#slice), this.#blocks - 1)));
      return () => {
        const decoded = fetched.levels();
        for (const [quad, word] of centred(decoded).entries()) levels[quad].set(word);
        for (const [index, factor] of [...decoded.scales, ...decoded.offsets].entries()) factors[index].set(factor);
      };
    };
    return { block: { levels, zero: 0, scales: factors.slice(0, scales), offsets: factors.slice(scales) }, stager };
  }

  #activations(weights: readonly LevelBlock[]): Stager[] {
    const { io, share } = this;
    const { k } = io;
    const { source, columns, act } = this.projection;
    const { slices, rows } = this.shape;
    const blocks = this.#blocks;
    const needsTotals = weights.some(({ offsets }) => offsets.length === 1);
    return dealt(k, slices * TILE_ROWS, 0, rows * slices, (item) => {
      const [row, slice] = [k.let("row", item.div(slices).mod(rows)), k.let("inStep", item.mod(slices))];
      const run = k.let("run", share.input(row));
      return (first) => {
        const block = k.let("block", first.add(slice));
        const { codes, scale } = loadCodeBlock(io, source, run, columns, min(block, blocks - 1), act);
        return () => {
          for (const [quad, words] of codes.entries())
            this.#staged.store(this.#codeAt.index({ row, quad, slice }), words);
          const total = f32(needsTotals ? codeSums(k, codes.flatMap(lanesOf), 1)[0] : 0);
          // A scale of zero leaves a sum as it is, with no branch between the loads and their use.
          const inside = blocks % slices === 0 ? scale : select(f32(0), scale, block.lt(blocks));
          this.#factors.store(this.#factorAt.index({ pair: row.div(2), slice, row: row.mod(2) }), vec2f(inside, total));
        };
      };
    });
  }

  #multiply(weights: readonly LevelBlock[], sums: readonly Var<"f32">[][]): void {
    const { k } = this.io;
    const slice = this.#slice;
    const hasHalves = weights.some(({ offsets }) => offsets.length === 2);
    for (const [row, own] of sums.entries()) {
      const codes = times(2 * planesOf(this.projection.act), (quad) =>
        lanesOf(k.let("x", this.#staged.at(this.#codeAt.index({ row, quad, slice })))),
      ).flat();
      const factors = k.let("factors", this.#factors.at(this.#factorAt.index({ pair: row >> 1, slice, row: row % 2 })));
      const byHalf = hasHalves ? codeSums(k, codes, 2) : [];
      for (const [w, weight] of weights.entries()) {
        const value = blockDot(weight, codes, weight.offsets.length === 2 ? byHalf : [], factors.y);
        own[w].set(fma(value, factors.x, own[w]));
      }
    }
  }

  #finish(own: Columns, sums: readonly Var<"f32">[][]): void {
    const { io, projection, share } = this;
    const { k } = io;
    const { slices, tiles, rows } = this.shape;
    const { job } = own;
    const t = k.localIndex;
    const [sumAt, finished, columns] = [this.#sumAt, this.#finished, tiles * TILE_ROWS];
    // Neighbouring threads finish the four rows of a quad, and so read neighbouring words.
    const offset = k.let("offset", t.div(4).mod(columns));
    const quad = k.let("quad", t.div(4 * columns).mod(finished / 4));
    const column = k.let("column", own.column(offset));
    const first = k.let("firstSum", sumAt.index({ quad, tile: offset.div(TILE_ROWS), lane: offset.mod(TILE_ROWS) }));
    const rounds = times(rows / finished, (round) => {
      const rowInTile = k.let("rowInTile", quad.mul(4).add(t.mod(4).add(finished * round)));
      const row = k.let("outputRow", share.output(rowInTile));
      return { rowInTile, row, finish: prepareEpilogue(io, projection, job, row, column) };
    });

    for (const [round, { rowInTile, row, finish }] of rounds.entries()) {
      if (round > 0) k.barrier();
      for (let i = 0; i < finished / 4; i++) {
        for (const w of sums[0].keys()) {
          const four = vec4f(...times(4, (r) => sums[finished * round + 4 * i + r][w]));
          this.#staged.store(sumAt.index({ quad: i, tile: w }, t), bitcast("vec4u", four));
        }
      }
      k.barrier();
      k.if(
        t
          .lt(finished * columns)
          .and(rowInTile.lt(share.count))
          .and(own.has(offset)),
        () => {
          const totals = job.matmuls.map((_, matmul) =>
            sumOver(io, "total", slices, (slice) =>
              bitcast("f32", this.#staged.at(sumAt.index({ matmul, slice }, first)).at(t.mod(4))),
            ),
          );
          storeResult(io, job, row, column, finish(totals));
        },
      );
    }
  }
}

/** The rows that a workgroup may take, fewest first. `slices` is the gemv's own for this matmul. */
export function heightsOf({ act, jobs }: Projection, slices: number, { workgroupBytes }: Capabilities): number[] {
  if (act === "f32") return [];
  // On an H200, 16 rows lost with 15-bit codes, and gained nothing where each of several formats has its own code.
  const isUniform = jobs.every(({ matmuls }) => matmuls[0].weight.format === jobs[0].matmuls[0].weight.format);
  const heights = isUniform && planesOf(act) === 1 ? [8, 16] : [8];
  return heights.filter((rows) => rows * slices * (BLOCK * planesOf(act) + 8) <= workgroupBytes);
}

export function rowsLaunches(site: Site, projection: Projection, slices: number, rows: number): Launch[] {
  const shape = { slices, rows, tiles: 2 / projection.jobs[0].matmuls.length };
  const tiling = { threads: slices * TILE_ROWS, rows, columns: TILE_ROWS * shape.tiles };
  return matmulLaunches(site, "gemv_rows", projection, tiling, (io, share) => {
    const tile = new RowsTile(io, projection, shape, share);
    return (columns) => tile.compute(columns);
  });
}
