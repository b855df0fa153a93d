import { type BufferRef, type Expr, wgsl } from "@plumbline/ir";
import { declaring, matmulsIn } from "../../backend/declare.js";
import { ceilDiv, times } from "../../base/counting.js";
import type { Capabilities, MatrixConfig } from "../device.js";
import { Strided } from "../layouts/strided.js";
import { BLOCK } from "../packing.js";
import type { GpuKernel, Io } from "../site.js";
import { blockOctets, inputRun, layoutOfValue, octetOf, QUADS } from "./activations.js";
import { type F32, lanesOf, type U32, wordAt } from "./arithmetic.js";
import { FORMULAS } from "./formulas.js";
import { FEW_ROWS } from "./gemv.js";
import { rolled } from "./loops.js";
import { hasMatrixUnits, type Sum } from "./matrix-units.js";
import { type Projection, prepareEpilogue, projectionOf, type Rows, storeResult } from "./projection.js";
import { dealt, evenDepth, type Stager, sweep, type TileShape, tilingOf, weightStagers } from "./staging.js";
import { type Columns, matmulLaunches } from "./tasks.js";

const { bitcast, matrixType, subgroupMatrixMultiplyAccumulate, u32, vec4u, zeroMatrix } = wgsl;

/** A workgroup that uses matrices must be a multiple of the largest subgroup, which is at most this. */
const THREADS = 128;
/** A tile is two parts high and two wide. One subgroup multiplies each. */
const PARTS = 4;
const SIDE = 64;
/** Both operands, with a spare piece in each row. */
const WORKGROUP_BYTES = 2 * SIDE * (QUADS + 1) * 16;

/** Workgroup memory in pieces of 16 bytes. Matrices of f32 get an array of their own type, as Metal's loads take. */
class Pieces {
  readonly #memory: BufferRef<"f32" | "vec4u">;
  /** Elements in a piece. */
  readonly #size: number;

  constructor({ k }: Io, { component }: MatrixConfig, count: number) {
    this.#size = component === "f32" ? 4 : 1;
    this.#memory = k.workgroup("staged", component === "f32" ? "f32" : "vec4u", count * this.#size);
  }

  store(index: U32, piece: Expr<"vec4f" | "vec4u">): void {
    if (this.#size === 1) this.#memory.store(index, piece as Expr<"vec4u">);
    else
      for (const [i, value] of lanesOf(piece as Expr<"vec4f">).entries())
        this.#memory.store(index.mul(4).add(i), value);
  }

  float(word: U32): F32 {
    return bitcast("f32", this.#size === 1 ? wordAt(this.#memory as BufferRef<"vec4u">, word) : this.#memory.at(word));
  }

  /** The memory, and the layout of the matrix that starts at a piece of a region. */
  matrixAt(region: Strided<"row" | "piece">, row: U32, piece: U32 | number) {
    const layout = { offset: region.index({ row, piece }).mul(this.#size), stride: region.strides.row * this.#size };
    return [this.#memory, layout] as const;
  }
}

/**
 * A workgroup's tile, whatever the size of its subgroups, which the compiler may choose. Subgroups beyond four only
 * help with staging. Fewer than four take the parts in several passes.
 */
class SubgroupTile {
  readonly #memory: Pieces;
  /** Rows of activations, then of weights. The sums take their place at the end. */
  readonly #operands: Strided<"row" | "piece">;
  readonly #results: Strided<"row" | "piece">;
  /** Values in a piece of an operand, and pieces in a row's step. */
  readonly #values: number;
  readonly #pieces: number;

  constructor(
    private readonly io: Io,
    private readonly projection: Projection,
    private readonly config: MatrixConfig,
    private readonly shape: TileShape,
    private readonly share: Rows,
  ) {
    const { rows, columns, depth } = shape;
    this.#values = config.component === "f32" ? 4 : 8;
    this.#pieces = (depth * BLOCK) / this.#values;
    // Strides are odd, which puts the rows of a matrix in different banks.
    this.#operands = new Strided({ row: rows + columns, piece: this.#pieces + 1 });
    this.#results = new Strided({ row: rows, piece: columns / 4 + 1 });
    this.#memory = new Pieces(io, config, Math.max(this.#operands.end, this.#results.end));
  }

  compute(own: Columns): void {
    const { io, config, shape } = this;
    const { k } = io;
    const stagers = this.#stagers(own);
    const subgroups = k.let("subgroups", u32(THREADS).div(k.subgroupSize));
    k.for("firstPart", { below: PARTS, step: subgroups }, (firstPart) => {
      const part = k.let("part", firstPart.add(k.subgroupId));
      const inPart = (body: () => void): void => k.if(part.lt(PARTS), body);
      const rows = times(shape.rows / 2 / config.rows, (i) =>
        part
          .div(2)
          .mod(2)
          .mul(shape.rows / 2)
          .add(i * config.rows),
      );
      // A part has every other matrix of a row, and so a gate's columns together with the up's.
      const columns = times(shape.columns / 2 / config.columns, (j) =>
        part
          .mod(2)
          .add(2 * j)
          .mul(config.columns),
      );
      const zero = zeroMatrix(matrixType("result", "f32", config.rows, config.columns));
      const sums = rows.map(() => columns.map(() => k.var("sum", zero)));
      const blocks = ceilDiv(this.projection.columns, BLOCK);
      sweep(io, blocks, shape.depth, stagers, () => inPart(() => this.#multiply(rows, columns, sums)));
      inPart(() => {
        for (const [i, row] of rows.entries()) {
          for (const [j, column] of columns.entries()) {
            const [memory, layout] = this.#memory.matrixAt(this.#results, row, column.div(4));
            memory.storeMatrix(sums[i][j], layout);
          }
        }
      });
      k.barrier();
      this.#finish(own, (each) => each.sub(firstPart).lt(subgroups));
      k.barrier();
    });
  }

  #stagers(own: Columns): Stager[] {
    const { io, shape } = this;
    const { k } = io;
    const { source, columns } = this.projection;
    const isHalf = this.config.component === "f16";
    const inBlock = BLOCK / this.#values;
    const inRow = ceilDiv(columns, BLOCK) * inBlock;
    const activations = dealt(k, THREADS, 0, shape.rows * this.#pieces, (item) => {
      const [row, piece] = [item.div(this.#pieces), item.mod(this.#pieces)];
      const from = k.let("from", this.share.input(row));
      const floats = isHalf ? undefined : inputRun(io, source, from, columns);
      const octet = isHalf ? octetOf(io, source, from, columns, piece) : undefined;
      return (block) => {
        const loaded = octet
          ? io.input(source, "vec4u").at(octet.add(block.mul(blockOctets(io, source))))
          : floats?.quad(block.mul(inBlock).add(piece), inRow);
        const x = k.let("x", loaded as Expr<"vec4f" | "vec4u">);
        return () => this.#memory.store(this.#operands.index({ row, piece }), x);
      };
    });
    const weights = weightStagers(io, own, shape, (block, column, inStep) => {
      const first = k.let("to", this.#operands.index({ row: column.add(shape.rows), piece: inStep.mul(inBlock) }));
      const words = isHalf ? block.halves() : [];
      const pieces = isHalf ? times(inBlock, (i) => vec4u(...words.slice(4 * i, 4 * i + 4))) : block.values();
      for (const [i, piece] of pieces.entries()) this.#memory.store(first.add(i), piece);
    });
    return [...activations, ...weights];
  }

  #multiply(rows: readonly U32[], columns: readonly U32[], sums: readonly Sum[][]): void {
    const { config, shape } = this;
    const { k } = this.io;
    const left = matrixType("left", config.component, config.rows, config.depth);
    const right = matrixType("right", config.component, config.depth, config.columns);
    k.for("piece", { below: rolled(this.io, this.#pieces), step: config.depth / this.#values }, (piece) => {
      const ws = columns.map((column) => {
        const [memory, layout] = this.#memory.matrixAt(this.#operands, column.add(shape.rows), piece);
        return k.let("w", memory.loadMatrix(right, { ...layout, columnMajor: true }));
      });
      for (const [i, row] of rows.entries()) {
        const [memory, layout] = this.#memory.matrixAt(this.#operands, row, piece);
        const xs = k.let("x", memory.loadMatrix(left, layout));
        for (const [j, sum] of sums[i].entries()) sum.set(subgroupMatrixMultiplyAccumulate(xs, ws[j], sum));
      }
    });
  }

  /** Takes the sums of this pass's parts from workgroup memory, through the epilogue, to the output. */
  #finish(own: Columns, isInPass: (part: U32) => Expr<"bool">): void {
    const { io, projection, shape, share } = this;
    const { k } = io;
    const { job } = own;
    const outputs = shape.columns / job.matmuls.length;
    const offset = k.let("offset", k.localIndex.mod(outputs));
    const column = k.let("column", own.column(offset));
    k.for("rowInTile", { from: k.localIndex.div(outputs), below: shape.rows, step: THREADS / outputs }, (rowInTile) => {
      const part = rowInTile
        .div(shape.rows / 2)
        .mul(2)
        .add(offset.div(this.config.columns).mod(2));
      k.if(isInPass(part).and(rowInTile.lt(share.count)).and(own.has(offset)), () => {
        const row = k.let("row", share.output(rowInTile));
        const first = k.let("firstWord", this.#results.index({ row: rowInTile }).mul(4).add(offset));
        const scale = this.config.component === "f16" && this.#scaleOf(row);
        const sums = job.matmuls.map((_, index) => this.#memory.float(first.add(index * outputs)));
        const finish = prepareEpilogue(io, projection, job, row, column, share.expert);
        storeResult(io, job, row, column, finish(sums.map((sum) => (scale ? sum.mul(scale) : sum))));
      });
    });
  }

  /** A token's f16 activations have one scale. */
  #scaleOf(row: U32): F32 {
    const { io } = this;
    const { source, routed } = this.projection;
    const word = io.k.let(
      "scaleWord",
      layoutOfValue(io, source, "f16").scales.index({ row: routed ? row.div(routed.used) : row }),
    );
    return io.k.let("rowScale", bitcast("f32", wordAt(io.input(source, "vec4u"), word)));
  }
}

/** Matmuls with many rows on the matrix units that `matrix_tile` cannot use: Apple's, Intel's and AMD's. */
export function subgroupTileKernels(capabilities: Capabilities): GpuKernel[] {
  const { matrixConfig: config, workgroupBytes } = capabilities;
  if (!config || workgroupBytes < WORKGROUP_BYTES || hasMatrixUnits(capabilities)) return [];
  const { component } = config;
  const kernel: GpuKernel = {
    id: "subgroup_tile",
    ops: ["linear", "lm_head", "expert_gate_up", "expert_down"],
    rows: [FEW_ROWS + 1, Infinity],
    isExperimental: true,
    declare: declaring({
      ...matmulsIn({ act: component, operand: component, accumulate: "f32" }),
      ...FORMULAS,
      split: { move: "f32" },
    }),
    accepts(group) {
      const projection = projectionOf(group, capabilities);
      // Only a whole row of f16 is padded to blocks, so the routes within one must be whole blocks.
      return (
        projection !== undefined &&
        (component === "f32" || !projection.routed?.perRoute || projection.columns % BLOCK === 0)
      );
    },
    launches(site) {
      const projection = projectionOf(site.group, capabilities) as Projection;
      const depth = component === "f32" ? 1 : evenDepth(projection.columns, 2);
      // An expert gets only a few of a prompt's rows.
      const shape = { threads: THREADS, rows: projection.routed ? SIDE / 2 : SIDE, columns: SIDE, depth };
      return matmulLaunches(site, "subgroup_tile", projection, tilingOf(projection, shape), (io, rows) => {
        const tile = new SubgroupTile(io, projection, config, shape, rows);
        return (columns) => tile.compute(columns);
      });
    },
  };
  return [kernel];
}
