import { wgsl } from "@plumbline/ir";
import { ceilDiv, times } from "../counting.js";
import type { Capabilities } from "../device.js";
import { BLOCK } from "../packing.js";
import type { GpuKernel, Io } from "../site.js";
import { type Quad, type U32, wordAt } from "./arithmetic.js";
import { FEW_ROWS } from "./gemv.js";
import { declared } from "./pipelines.js";
import { type Projection, prepareEpilogue, projectionOf, storeResult } from "./projection.js";
import { dealt, evenDepth, sweep, type TileShape, tilingOf, weightStagers } from "./staging.js";
import { type Columns, productLaunches, type Rows } from "./tasks.js";

const { bitcast, matrixType, pack2x16float, subgroupMatrixMultiplyAccumulate, vec4u, zeroMatrix } = wgsl;

/** f16 values in one 16-byte element of workgroup memory. */
const OCTET = 8;

interface MatrixShape extends TileShape {
  /** The side of a subgroup matrix. */
  readonly side: number;
  /** The subgroups form a grid of this many rows and columns over the tile. */
  readonly down: number;
  readonly across: number;
}

function halves(a: Quad, b: Quad) {
  return vec4u(...[a.xy, a.zw, b.xy, b.zw].map((pair) => pack2x16float(pair)));
}

function product(io: Io, projection: Projection, shape: MatrixShape, share: Rows): (columns: Columns) => void {
  const { k } = io;
  const { threads, rows, columns, depth, side, down, across } = shape;
  const blocks = ceilDiv(projection.columns, BLOCK);
  const rowOctets = (blocks * BLOCK) / OCTET;
  const stepOctets = (depth * BLOCK) / OCTET;
  // An odd stride puts the rows of a matrix in different banks.
  const stride = stepOctets + 1;
  const resultStride = columns / 4 + 1;
  const staged = k.workgroup("staged", "vec4u", Math.max((rows + columns) * stride, down * side * resultStride));
  const x = io.input(projection.source, "vec4u");

  const gridRow = k.let("gridRow", k.subgroupId.div(across));
  const firstColumn = k.let("firstColumn", k.subgroupId.mod(across).mul(columns / across));
  const [left, right, result] = [
    matrixType("left", "f16", side, side),
    matrixType("right", "f16", side, side),
    matrixType("result", "f32", side, side),
  ] as const;
  const outputs = columns / projection.jobs[0].products.length;

  return (own) => {
    const { job } = own;
    const sums = times(rows / down / side, () =>
      times(columns / across / side, () => k.var("sum", zeroMatrix(result))),
    );
    const stagers = [
      ...dealt(k, threads, 0, rows * stepOctets, (item) => {
        const [row, octet] = [item.div(stepOctets), item.mod(stepOctets)];
        const from = k.let("from", share.input(row).mul(rowOctets).add(octet));
        return (block) => {
          const values = k.let("x", x.at(from.add(block.mul(BLOCK / OCTET))));
          return () => staged.store(row.mul(stride).add(octet), values);
        };
      }),
      ...weightStagers(io, own, shape, (block, column, inStep) => {
        const values = block.values();
        const first = k.let(
          "to",
          column
            .add(rows)
            .mul(stride)
            .add(inStep.mul(BLOCK / OCTET)),
        );
        for (let i = 0; i < BLOCK / OCTET; i++) staged.store(first.add(i), halves(values[2 * i], values[2 * i + 1]));
      }),
    ];
    sweep(io, blocks, depth, stagers, () => {
      for (let octet = 0; octet < stepOctets; octet += side / OCTET) {
        const at = (row: U32) => ({ offset: row.mul(stride).add(octet), stride });
        const ws = sums[0].map((_, j) =>
          k.let("w", staged.loadMatrix(right, { ...at(firstColumn.add(rows + j * side)), columnMajor: true })),
        );
        for (const [i, band] of sums.entries()) {
          const xs = k.let("x", staged.loadMatrix(left, at(gridRow.add(i * down).mul(side))));
          for (const [j, sum] of band.entries()) sum.set(subgroupMatrixMultiplyAccumulate(xs, ws[j], sum));
        }
      }
    });

    // A matrix's values have no known owner, so each band of rows passes through workgroup memory to the epilogue.
    for (const [i, band] of sums.entries()) {
      for (const [j, sum] of band.entries()) {
        const offset = gridRow.mul(side * resultStride).add(firstColumn.add(j * side).div(4));
        staged.storeMatrix(sum, { offset, stride: resultStride });
      }
      k.barrier();
      k.for("item", { from: k.localIndex, below: down * side * outputs, step: threads }, (item) => {
        const rowInTile = k.let("rowInTile", item.div(outputs).add(i * down * side));
        k.if(rowInTile.lt(share.count).and(own.has(item.mod(outputs))), () => {
          const row = k.let("row", share.output(rowInTile));
          const column = k.let("column", own.column(item.mod(outputs)));
          const scaleWord = k.let("scaleWord", row.add(io.site.stage.maxRows * rowOctets * 4));
          const scale = k.let("rowScale", bitcast("f32", wordAt(x, scaleWord)));
          const word = k.let(
            "word",
            item
              .div(outputs)
              .mul(4 * resultStride)
              .add(item.mod(outputs)),
          );
          const totals = job.products.map((_, index) =>
            bitcast("f32", wordAt(staged, word.add(index * outputs))).mul(scale),
          );
          storeResult(io, job, row, column, prepareEpilogue(io, projection, job, row, column)(totals));
        });
      });
      k.barrier();
    }
  };
}

function shapeOf(projection: Projection, { side, subgroupSize }: NonNullable<Capabilities["matrix"]>): MatrixShape {
  const weightRows = projection.jobs.flatMap((job) => job.products).reduce((sum, { width }) => sum + width, 0);
  // Smaller tiles keep a large GPU full when the matrix is small.
  const [down, tile] = weightRows >= 8192 ? [4, 8 * side] : [2, 4 * side];
  const across = 2;
  const depth = evenDepth(projection.columns, 2);
  return { threads: down * across * subgroupSize, rows: tile, columns: tile, depth, side, down, across };
}

/** Products with many rows on matrix units: f16 operands, f32 sums. */
export function matrixTileKernels(capabilities: Capabilities): GpuKernel[] {
  const { matrix, workgroupBytes, compact } = capabilities;
  if (!matrix || compact || workgroupBytes < 2560 * matrix.side || matrix.subgroupSize > 32) return [];
  const kernel: GpuKernel = {
    id: "matrix_tile",
    ops: ["linear", "lm_head"],
    rows: [FEW_ROWS + 1, Infinity],
    declare: (node) => declared(node, ["f16"]),
    accepts: (group) => projectionOf(group, capabilities) !== undefined,
    launches(site) {
      const projection = projectionOf(site.group, capabilities) as Projection;
      const shape = shapeOf(projection, matrix);
      const tiling = tilingOf(projection, shape);
      return productLaunches(site, "matrix_tile", projection, tiling, (io, rows) =>
        product(io, projection, shape, rows),
      );
    },
  };
  return [kernel];
}
