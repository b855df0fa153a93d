import { type BufferRef, type Expr, wgsl } from "@plumbline/ir";
import { declaring, matmulsIn } from "../../backend/declare.js";
import { ceilDiv, times } from "../../base/counting.js";
import type { Capabilities } from "../device.js";
import { BLOCK } from "../packing.js";
import type { GpuKernel, Io } from "../site.js";
import { layoutOfValue } from "./activations.js";
import { sumOf, type U32, wordAt } from "./arithmetic.js";
import { FORMULAS } from "./formulas.js";
import { FEW_ROWS } from "./gemv.js";
import { hasMatrixUnits, type MatrixUnits, OCTET, type Sum } from "./matrix-units.js";
import { type Projection, prepareEpilogue, projectionOf, type Rows, storeResult } from "./projection.js";
import { dealt, evenDepth, type Stager, sweep, type TileShape, tilingOf, weightStagers } from "./staging.js";
import { type Columns, matmulLaunches } from "./tasks.js";

const { bitcast, matrixType, subgroupMatrixMultiplyAccumulate, vec4u, zeroMatrix } = wgsl;

/** Results whose loads a thread issues before it stores any. */
const BATCH = 8;

interface MatrixShape extends TileShape {
  /** The side of a subgroup matrix. */
  readonly side: number;
  /** The subgroups form a grid of this many rows and columns over the tile. */
  readonly down: number;
  readonly across: number;
  /** That many such grids divide each step between them, which keeps a workgroup busy on a small tile. */
  readonly layers: number;
}

/** A workgroup's tile: both operands pass through workgroup memory a step at a time, and so do the sums at the end. */
class MatrixTile {
  readonly #x: BufferRef<"vec4u">;
  readonly #staged: BufferRef<"vec4u">;
  readonly #rowOctets: number;
  readonly #stepOctets: number;
  /** Strides are odd, which puts the rows of a matrix in different banks. */
  readonly #stride: number;
  readonly #resultStride: number;
  readonly #gridRow: U32;
  readonly #firstColumn: U32;
  readonly #layer: U32;

  constructor(
    private readonly io: Io,
    private readonly projection: Projection,
    private readonly shape: MatrixShape,
    private readonly share: Rows,
  ) {
    const { k } = io;
    const { rows, columns, depth, side, down, across, layers } = shape;
    this.#rowOctets = (ceilDiv(projection.columns, BLOCK) * BLOCK) / OCTET;
    this.#stepOctets = (depth * BLOCK) / OCTET;
    this.#stride = this.#stepOctets + 1;
    this.#resultStride = columns / 4 + 1;
    const length = Math.max((rows + columns) * this.#stride, layers * down * side * this.#resultStride);
    this.#staged = k.workgroup("staged", "vec4u", length);
    this.#x = io.input(projection.source, "vec4u");
    // The remainders change nothing, but show the compiler that no matrix is out of bounds, so that it drops its tests.
    this.#gridRow = k.let("gridRow", k.subgroupId.div(across).mod(down));
    this.#firstColumn = k.let("firstColumn", k.subgroupId.mod(across).mul(columns / across));
    this.#layer = k.let("layer", k.subgroupId.div(across * down).mod(layers));
  }

  compute(own: Columns): void {
    const { io, shape } = this;
    const { rows, columns, depth, side, down, across } = shape;
    const zero = zeroMatrix(matrixType("result", "f32", side, side));
    const sums = times(rows / down / side, () => times(columns / across / side, () => io.k.var("sum", zero)));
    sweep(io, ceilDiv(this.projection.columns, BLOCK), depth, this.#stagers(own), () => this.#multiply(sums));
    for (const [index, band] of sums.entries()) this.#finish(own, band, index * down * side);
  }

  #stagers(own: Columns): Stager[] {
    const { io, shape, share } = this;
    const { k } = io;
    const activations = dealt(k, shape.threads, 0, shape.rows * this.#stepOctets, (item) => {
      const [row, octet] = [item.div(this.#stepOctets), item.mod(this.#stepOctets)];
      const from = k.let("from", share.input(row).mul(this.#rowOctets).add(octet));
      return (block) => {
        const values = k.let("x", this.#x.at(from.add(block.mul(BLOCK / OCTET))));
        return () => this.#staged.store(row.mul(this.#stride).add(octet), values);
      };
    });
    const weights = weightStagers(io, own, shape, (block, column, inStep) => {
      const words = block.halves();
      const rowStart = column.add(shape.rows).mul(this.#stride);
      const first = k.let("to", rowStart.add(inStep.mul(BLOCK / OCTET)));
      for (let i = 0; i < BLOCK / OCTET; i++) this.#staged.store(first.add(i), vec4u(...words.slice(4 * i, 4 * i + 4)));
    });
    return [...activations, ...weights];
  }

  #multiply(sums: readonly Sum[][]): void {
    const { k } = this.io;
    const { rows, side, down, layers } = this.shape;
    const [left, right] = [matrixType("left", "f16", side, side), matrixType("right", "f16", side, side)];
    const ownOctets = this.#stepOctets / layers;
    for (let octet = 0; octet < ownOctets; octet += side / OCTET) {
      const inRow = this.#layer.mul(ownOctets).add(octet);
      const at = (row: U32) => ({ offset: row.mul(this.#stride).add(inRow), stride: this.#stride });
      const ws = sums[0].map((_, j) =>
        k.let(
          "w",
          this.#staged.loadMatrix(right, { ...at(this.#firstColumn.add(rows + j * side)), columnMajor: true }),
        ),
      );
      for (const [i, band] of sums.entries()) {
        const xs = k.let("x", this.#staged.loadMatrix(left, at(this.#gridRow.add(i * down).mul(side))));
        for (const [j, sum] of band.entries()) sum.set(subgroupMatrixMultiplyAccumulate(xs, ws[j], sum));
      }
    }
  }

  /** A matrix's values have no known owner, so a band of rows passes through workgroup memory to the epilogue. */
  #finish(own: Columns, band: readonly Sum[], firstRow: number): void {
    const { io, projection, share } = this;
    const { k } = io;
    const { threads, columns, side, down, layers } = this.shape;
    const { job } = own;
    const stride = this.#resultStride;
    const bandRows = down * side;
    const ownStart = this.#layer
      .mul(down)
      .add(this.#gridRow)
      .mul(side * stride);
    for (const [j, sum] of band.entries()) {
      this.#staged.storeMatrix(sum, { offset: ownStart.add(this.#firstColumn.add(j * side).div(4)), stride });
    }
    k.barrier();

    const outputs = columns / job.matmuls.length;
    const rowsAtOnce = threads / outputs;
    const batch = Math.min(BATCH, bandRows / rowsAtOnce);
    const offset = k.let("offset", k.localIndex.mod(outputs));
    const column = k.let("column", own.column(offset));
    const sumAt = (rowInBand: U32, matmul: number): Expr<"f32"> => {
      const word = k.let("word", rowInBand.mul(4 * stride).add(offset.add(matmul * outputs)));
      const inLayer = (layer: number): U32 => wordAt(this.#staged, word.add(4 * layer * bandRows * stride));
      return sumOf(times(layers, (layer) => bitcast("f32", inLayer(layer))));
    };
    k.for("first", { from: k.localIndex.div(outputs), below: bandRows, step: batch * rowsAtOnce }, (first) => {
      const stores = times(batch, (i) => {
        const rowInBand = k.let("rowInBand", first.add(i * rowsAtOnce));
        const row = k.let("row", share.output(rowInBand.add(firstRow)));
        const token = projection.routed ? row.div(projection.routed.used) : row;
        const scaleWord = k.let("scaleWord", layoutOfValue(io, projection.source, "f16").scales.index({ row: token }));
        const scale = k.let("rowScale", bitcast("f32", wordAt(this.#x, scaleWord)));
        const finish = prepareEpilogue(io, projection, job, row, column, share.expert);
        return () => {
          const result = k.let("result", finish(job.matmuls.map((_, index) => sumAt(rowInBand, index).mul(scale))));
          const wanted = rowInBand.add(firstRow).lt(share.count).and(own.has(offset));
          k.if(wanted, () => storeResult(io, job, row, column, result));
        };
      });
      for (const store of stores) store();
    });
    k.barrier();
  }
}

/**
 * From sweeps on an H200. Smaller tiles keep a large GPU full when the matrix is small. Where it can, each shape gives
 * every thread a block of each matmul to stage, since a load that only some threads use is not issued early.
 */
function shapeOf(projection: Projection, { side, subgroupSize }: MatrixUnits): MatrixShape {
  const weightRows = projection.jobs.flatMap((job) => job.matmuls).reduce((sum, { width }) => sum + width, 0);
  const gated = projection.jobs[0].matmuls.length > 1;
  const large = weightRows >= 2560;
  if (projection.routed || (large && gated)) {
    // A low and wide tile. An expert gets only a few of a prompt's rows, and a gate and an up each take half the width.
    const [threads, depth] = [8 * subgroupSize, evenDepth(projection.columns, 2)];
    return {
      threads,
      rows: 4 * side,
      columns: Math.min(16 * side, threads),
      depth,
      side,
      down: 1,
      across: 8,
      layers: 1,
    };
  }
  const tile = (large ? 8 : 4) * side;
  const depth = evenDepth(projection.columns, large || (weightRows >= 2048 && !gated) ? 2 : 4);
  const [down, across, layers] = [2, large ? 4 : 2, depth === 4 && !gated ? 2 : 1];
  const threads = down * across * layers * subgroupSize;
  return { threads, rows: tile, columns: tile, depth, side, down, across, layers };
}

/** Matmuls with many rows on matrix units: f16 operands, f32 sums. */
export function matrixTileKernels(capabilities: Capabilities): GpuKernel[] {
  if (!hasMatrixUnits(capabilities)) return [];
  const kernel: GpuKernel = {
    id: "matrix_tile",
    isExperimental: true,
    ops: ["linear", "lm_head", "expert_gate_up", "expert_down"],
    rows: [FEW_ROWS + 1, Infinity],
    declare: declaring({
      ...matmulsIn({ act: "f16", operand: "f16", accumulate: "f32" }),
      ...FORMULAS,
      split: { move: "f32" },
    }),
    accepts(group) {
      const projection = projectionOf(group, capabilities);
      // Only a whole row is padded to blocks, so the routes within one must be whole blocks.
      return projection !== undefined && (!projection.routed?.perRoute || projection.columns % BLOCK === 0);
    },
    launches(site) {
      const projection = projectionOf(site.group, capabilities) as Projection;
      const shape = shapeOf(projection, capabilities.matrix);
      return matmulLaunches(site, "matrix_tile", projection, tilingOf(projection, shape), (io, rows) => {
        const tile = new MatrixTile(io, projection, shape, rows);
        return (columns) => tile.compute(columns);
      });
    },
  };
  return [kernel];
}
