import { type BufferRef, type Expr, wgsl } from "@plumbline/ir";
import type { Var } from "@plumbline/ir/internal";
import { declaring, matmulsIn } from "../../backend/declare.js";
import { ceilDiv, times } from "../../base/counting.js";
import type { Capabilities } from "../device.js";
import { SLAB, SLAB_ROWS } from "../layouts/activations.js";
import { BLOCK } from "../packing.js";
import type { GpuKernel, Io } from "../site.js";
import { blockOctets, layoutOfValue, octetOf } from "./activations.js";
import { sumOf, type U32, wordAt } from "./arithmetic.js";
import { FORMULAS } from "./formulas.js";
import { FEW_ROWS } from "./gemv.js";
import { hasMatrixUnits, type MatrixUnits, OCTET, type Sum } from "./matrix-units.js";
import { type Projection, prepareEpilogue, projectionOf, type Rows, storeResult } from "./projection.js";
import { dealt, evenDepth, type Stager, sweep, type TileShape, tilingOf, weightStagers } from "./staging.js";
import { type Columns, matmulLaunches } from "./tasks.js";

const { bitcast, matrixType, min, subgroupMatrixMultiplyAccumulate, u32, vec4u, zeroMatrix } = wgsl;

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
  /** How many turns ahead matrices of activations are loaded from storage. With 0, they pass through workgroup memory. */
  readonly ahead: number;
}

type Left = Expr<`subgroup_matrix_left<${string}>`>;

/** Gives a turn's matrix of activations for one band of rows. `use` multiplies it. */
type Activations = (turn: number, band: number, upcoming: U32, use: (xs: Left) => void) => void;

/** A workgroup's tile: the weights pass through workgroup memory a step at a time, and so do the sums at the end. */
class MatrixTile {
  readonly #x: BufferRef<"vec4u">;
  readonly #staged: BufferRef<"vec4u">;
  readonly #stepOctets: number;
  /** A subgroup takes its share of a step in this many turns, a matrix deep each. */
  readonly #turns: number;
  /** Rows of activations in workgroup memory. The weights come after them. */
  readonly #stagedRows: number;
  /** Strides are odd, which puts the rows of a matrix in different banks. */
  readonly #stride: number;
  readonly #resultStride: number;
  /** Rows of the grid whose sums pass through workgroup memory at a time: as many as take no more of it than a step. */
  readonly #finished: number;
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
    this.#turns = (depth * BLOCK) / side / layers;
    this.#stagedRows = shape.ahead > 0 ? 0 : rows;
    this.#stepOctets = (depth * BLOCK) / OCTET;
    this.#stride = this.#stepOctets + 1;
    this.#resultStride = columns / 4 + 1;
    const operands = (this.#stagedRows + columns) * this.#stride;
    const resultsOf = (gridRows: number): number => layers * gridRows * side * this.#resultStride;
    this.#finished = [down, down / 2].find((gridRows) => gridRows >= 1 && resultsOf(gridRows) <= operands) ?? 1;
    const length = Math.max(operands, resultsOf(this.#finished));
    this.#staged = k.workgroup("staged", "vec4u", length);
    this.#x = io.input(projection.source, "vec4u", { isSized: shape.ahead > 0 });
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
    const activations = shape.ahead > 0 ? this.#fromStorage() : this.#fromStaged();
    const blocks = ceilDiv(this.projection.columns, BLOCK);
    sweep(io, blocks, depth, this.#stagers(own), (upcoming) => this.#multiply(sums, activations, upcoming));
    for (const [index, band] of sums.entries()) {
      io.k.for("firstGridRow", { below: down, step: this.#finished }, (first) => this.#finish(own, band, index, first));
    }
  }

  #stagers(own: Columns): Stager[] {
    const { io, shape, share } = this;
    const { k } = io;
    const { source, columns } = this.projection;
    const activations = dealt(k, shape.threads, 0, this.#stagedRows * this.#stepOctets, (item) => {
      const [row, octet] = [item.div(this.#stepOctets), item.mod(this.#stepOctets)];
      const from = octetOf(io, source, share.input(row), columns, octet);
      return (block) => {
        const values = k.let("x", this.#x.at(from.add(block.mul(blockOctets(io, source)))));
        return () => this.#staged.store(row.mul(this.#stride).add(octet), values);
      };
    });
    const weights = weightStagers(io, own, shape, (block, column, inStep) => {
      const words = block.halves();
      const rowStart = column.add(this.#stagedRows).mul(this.#stride);
      const first = k.let("to", rowStart.add(inStep.mul(BLOCK / OCTET)));
      for (let i = 0; i < BLOCK / OCTET; i++) this.#staged.store(first.add(i), vec4u(...words.slice(4 * i, 4 * i + 4)));
    });
    return [...activations, ...weights];
  }

  /** Where a turn's matrices start within a step. */
  #octetOf(turn: number): U32 {
    return this.#layer
      .mul(this.#turns)
      .add(turn)
      .mul(this.shape.side / OCTET);
  }

  #rowOf(band: number): U32 {
    return this.#gridRow.add(band * this.shape.down).mul(this.shape.side);
  }

  #stagedAt(row: U32, turn: number) {
    return { offset: row.mul(this.#stride).add(this.#octetOf(turn)), stride: this.#stride };
  }

  #fromStaged(): Activations {
    const left = matrixType("left", "f16", this.shape.side, this.shape.side);
    return (turn, band, _upcoming, use) =>
      use(this.io.k.let("x", this.#staged.loadMatrix(left, this.#stagedAt(this.#rowOf(band), turn))));
  }

  /** Each matrix waits in registers, and is loaded anew as soon as it has been used. That leaves room for more workgroups. */
  #fromStorage(): Activations {
    const { io, share } = this;
    const { k } = io;
    const { source, columns } = this.projection;
    const { rows, side, down, ahead } = this.shape;
    const turns = this.#turns;
    const firstRow = k.let("firstRow", share.input(u32(0)).add(this.#rowOf(0)));
    const { codes } = layoutOfValue(io, source, "f16");
    const [slabOctets, rowOctets] = [codes.strides.slab / 4, codes.strides.row / 4];
    const first = octetOf(io, source, firstRow, columns, this.#octetOf(0));
    const within = (turn: number, band: number): number =>
      Math.floor((turn * side) / SLAB) * slabOctets + ((turn * side) % SLAB) / OCTET + band * down * side * rowOctets;
    const reach = within(turns - 1, rows / down / side - 1) + (side - 1) * rowOctets + side / OCTET;
    const load = (block: U32, turn: number, band: number): Left => {
      // The bound changes nothing, but spares each load ten instructions of tests.
      const start = min(first.add(block.mul(blockOctets(io, source))), codes.end / 4 - reach);
      const layout = { offset: start.add(within(turn, band)), stride: rowOctets };
      return this.#x.loadMatrix(matrixType("left", "f16", side, side), layout);
    };
    const waiting: Var<Left["type"]>[][] = times(ahead, (turn) =>
      times(rows / down / side, (band) => k.var("x", load(u32(0), turn, band))),
    );
    const current = k.var("current", u32(0));
    return (turn, band, upcoming, use) => {
      const xs = waiting[turn % ahead][band];
      use(xs);
      xs.set(load(turn + ahead < turns ? current : upcoming, (turn + ahead) % turns, band));
      if (turn === turns - 1 && band === 0) current.set(upcoming);
    };
  }

  #multiply(sums: readonly Sum[][], activations: Activations, upcoming: U32): void {
    const { k } = this.io;
    const { side } = this.shape;
    const right = matrixType("right", "f16", side, side);
    for (let turn = 0; turn < this.#turns; turn++) {
      const ws = sums[0].map((_, j) => {
        const layout = this.#stagedAt(this.#firstColumn.add(this.#stagedRows + j * side), turn);
        return k.let("w", this.#staged.loadMatrix(right, { ...layout, columnMajor: true }));
      });
      for (const [i, band] of sums.entries()) {
        activations(turn, i, upcoming, (xs) => {
          for (const [j, sum] of band.entries()) sum.set(subgroupMatrixMultiplyAccumulate(xs, ws[j], sum));
        });
      }
    }
  }

  /** A matrix's values have no known owner, so a band of rows passes through workgroup memory to the epilogue. */
  #finish(own: Columns, band: readonly Sum[], index: number, firstGridRow: U32): void {
    const { io, projection, share } = this;
    const { k } = io;
    const { threads, columns, side, down, layers } = this.shape;
    const { job } = own;
    const stride = this.#resultStride;
    const bandRows = this.#finished * side;
    const firstRow = k.let("firstFinished", firstGridRow.add(index * down).mul(side));
    const ownStart = this.#layer
      .mul(this.#finished)
      .add(this.#gridRow.mod(this.#finished))
      .mul(side * stride);
    k.if(this.#gridRow.sub(firstGridRow).lt(this.#finished), () => {
      for (const [j, sum] of band.entries()) {
        this.#staged.storeMatrix(sum, { offset: ownStart.add(this.#firstColumn.add(j * side).div(4)), stride });
      }
    });
    k.barrier();

    const outputs = columns / job.matmuls.length;
    const rowsAtOnce = threads / outputs;
    const batch = Math.max(1, Math.min(BATCH, bandRows / rowsAtOnce));
    const offset = k.let("offset", k.localIndex.mod(outputs));
    const column = k.let("column", own.column(offset));
    const sumAt = (rowInBand: U32, matmul: number): Expr<"f32"> => {
      const word = k.let("word", rowInBand.mul(4 * stride).add(offset.add(matmul * outputs)));
      const inLayer = (layer: number): U32 => wordAt(this.#staged, word.add(4 * layer * bandRows * stride));
      return sumOf(times(layers, (layer) => bitcast("f32", inLayer(layer))));
    };
    k.for("first", { from: k.localIndex.div(outputs), below: bandRows, step: batch * rowsAtOnce }, (first) => {
      const stores = times(batch, (i) => {
        const rowInBand = k.let("rowInBand", first.add(i * rowsAtOnce).mod(bandRows));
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

/** A tile's rows and columns in matrices, its depth at most, its subgroups down and across, and its layers at most. */
type Outline = readonly [rows: number, columns: number, depth: number, down: number, across: number, layers: number];

/** The multiprocessors of the H200 on which these were swept. Fewer are kept full by any of them. */
const PROCESSORS = 132;

/** Small workgroups that share a multiprocessor, and so stage and multiply at different times, beat large ones. */
function outlineOf({ jobs, routed }: Projection, maxRows: number): Outline {
  const gated = jobs[0].matmuls.length > 1;
  // Low and wide, since an expert gets only a few of a prompt's rows.
  if (routed) return gated ? [4, 16, 2, 1, 8, 1] : [4, 8, 1, 1, 4, 1];
  const weightRows = jobs.flatMap((job) => job.matmuls).reduce((sum, { width }) => sum + width, 0);
  const tilesEach = (weightRows * maxRows) / (64 * SLAB_ROWS) / PROCESSORS;
  // Three of the shallow ones fit a multiprocessor, but half their threads stage a gate's blocks for nothing.
  if (gated) return [8, 4, tilesEach > 3 ? 4 : 2, 4, 1, 1];
  if (tilesEach > 1) return [8, 4, tilesEach > 2 ? 2 : 4, 4, 1, 1];
  return tilesEach > 0.5 ? [8, 4, 4, 4, 1, 2] : [4, 4, 8, 2, 1, 4];
}

function shapeOf(projection: Projection, maxRows: number, { side, subgroupSize }: MatrixUnits): MatrixShape {
  const [rows, columns, deepest, down, across, mostLayers] = outlineOf(projection, maxRows);
  const depth = evenDepth(projection.columns, deepest);
  const layers = Math.min(mostLayers, depth);
  const threads = down * across * layers * subgroupSize;
  // Each thread finishes one column.
  const widest = threads * projection.jobs[0].matmuls.length;
  // An expert's rows are scattered, and so must be gathered.
  const ahead = projection.routed ? 0 : Math.min(4, (depth * BLOCK) / side / layers);
  return {
    threads,
    rows: rows * side,
    columns: Math.min(columns * side, widest),
    depth,
    side,
    down,
    across,
    layers,
    ahead,
  };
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
      const shape = shapeOf(projection, site.stage.maxRows, capabilities.matrix);
      return matmulLaunches(site, "matrix_tile", projection, tilingOf(projection, shape), (io, rows) => {
        const tile = new MatrixTile(io, projection, shape, rows);
        return (columns) => tile.compute(columns);
      });
    },
  };
  return [kernel];
}
