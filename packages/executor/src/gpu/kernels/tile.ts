import type { Layout } from "@plumbline/codecs";
import { scaledRunOf } from "@plumbline/codecs/internal";
import { opsWith, wgsl } from "@plumbline/ir";
import type { Var } from "@plumbline/ir/internal";
import { declaring, matmulsIn } from "../../backend/declare.js";
import { hasOffsets } from "../../backend/weight-bytes.js";
import { ceilDiv, times } from "../../base/counting.js";
import type { Capabilities } from "../device.js";
import { BLOCK, packingOf } from "../packing.js";
import type { GpuKernel, Io } from "../site.js";
import { inputRun, loadCodeBlock, QUADS } from "./activations.js";
import { addDot, lanesOf, type U32 } from "./arithmetic.js";
import { blockDot, codeSums } from "./block-dot.js";
import { FORMULAS } from "./formulas.js";
import { rolled } from "./loops.js";
import { type Projection, prepareEpilogue, projectionOf, type Rows, storeResult } from "./projection.js";
import { dealt, evenDepth, type Stager, sweep, type TileShape, tilingOf, weightStagers } from "./staging.js";
import { type Columns, matmulLaunches } from "./tasks.js";
import { centred } from "./weights.js";

const { bitcast, f32, fma, vec4f, vec4u } = wgsl;

/** Threads form a square of this side; each owns every sixteenth row and column, so neighbours read other banks. */
const SIDE = 16;

/** Where a thread works, and the sums `[row][column]` that it owns. */
interface Owner {
  readonly rows: U32[];
  readonly columns: U32[];
  readonly sums: Var<"f32">[][];
  /** The row of the input for a row of the tile. */
  inputRow(row: U32): U32;
}

/** Declares an operand format's workgroup memory, and returns how a job fills and multiplies it. */
type Operands = (share: Columns, owner: Owner) => { stagers: Stager[]; multiply(): void };

function floatOperands(io: Io, { source, columns: width }: Projection, shape: TileShape): Operands {
  const { k } = io;
  const { threads, rows, columns } = shape;
  const xs = k.workgroup("xs", "vec4f", QUADS * rows);
  const ws = k.workgroup("ws", "vec4f", QUADS * columns);
  // Skewed, so that the threads that stage one row's quads write to different banks.
  const xAt = (quad: U32, row: U32): U32 => quad.mul(rows).add(row.xor(quad));
  return (share, owner) => ({
    stagers: [
      ...dealt(k, threads, 0, rows * QUADS, (item) => {
        const x = inputRun(io, source, owner.inputRow(item.div(QUADS)), width);
        return (block) => {
          const values = k.let("x", x.quad(block.mul(QUADS).add(item.mod(QUADS)), QUADS * ceilDiv(width, BLOCK)));
          return () => xs.store(xAt(item.mod(QUADS), item.div(QUADS)), values);
        };
      }),
      ...weightStagers(io, share, shape, (block, column) => {
        for (const [quad, values] of block.values().entries()) ws.store(column.add(quad * columns), values);
      }),
    ],
    multiply: () =>
      k.for("quad", { below: rolled(io, QUADS) }, (quad) => {
        const w = owner.columns.map((column) => k.let("w", ws.at(quad.mul(columns).add(column))));
        for (const [i, row] of owner.rows.entries()) {
          const x = k.let("x", xs.at(xAt(quad, row)));
          for (const [j, sum] of owner.sums[i].entries()) sum.set(addDot(sum, x, w[j]));
        }
      }),
  });
}

/** Each block is staged as three quads: its two halves, then its scales and its sums or offsets. */
function integerOperands(io: Io, { source, columns: width }: Projection, shape: TileShape): Operands {
  const { k } = io;
  const { threads, rows, columns, depth } = shape;
  const xs = k.workgroup("xs", "vec4u", 3 * depth * rows);
  const ws = k.workgroup("ws", "vec4u", 3 * depth * columns);
  const xAt = (inStep: U32, quad: number, row: U32): U32 => inStep.mul(3 * rows).add(row.add(quad * rows));
  const wAt = (inStep: U32, quad: number, column: U32): U32 => inStep.mul(3 * columns).add(column.add(quad * columns));

  return (share, owner) => {
    const layouts = share.job.matmuls.map(({ weight }) => packingOf(weight).layout as Layout);
    const needsSums = layouts.some(hasOffsets);
    const stagers = [
      ...dealt(k, threads, columns * depth, rows * depth, (item) => {
        const [row, inStep] = [k.let("row", item.mod(rows)), k.let("inStep", item.div(rows))];
        const inputRow = k.let("inputRow", owner.inputRow(row));
        return (block) => {
          const { codes, scale } = loadCodeBlock(io, source, inputRow, width, block.add(inStep));
          return () => {
            const sums = needsSums ? codeSums(k, codes.flatMap(lanesOf), 2).map((sum) => bitcast("u32", sum)) : [0, 0];
            const quads = [...codes, vec4u(bitcast("u32", scale), 0, ...sums)];
            for (const [quad, words] of quads.entries()) xs.store(xAt(inStep, quad, row), words);
          };
        };
      }),
      ...weightStagers(io, share, shape, (fetched, column, inStep) => {
        const block = fetched.levels();
        const levels = centred(block);
        const [scales, offsets] = [block.scales, block.offsets].map((some) => [some[0] ?? 0, some[1] ?? 0]);
        const factors = bitcast("vec4u", vec4f(...scales, ...offsets));
        const quads = [vec4u(...levels.slice(0, 4)), vec4u(...levels.slice(4)), factors];
        for (const [quad, words] of quads.entries()) ws.store(wAt(inStep, quad, column), words);
      }),
    ];

    const multiplyBlock = (inStep: U32): void => {
      const weights = owner.columns.map((column, j) => {
        const layout = layouts[Math.floor((j * layouts.length) / owner.columns.length)];
        const [low, high, factors] = times(3, (quad) => k.let("w", ws.at(wAt(inStep, quad, column))));
        const floats = lanesOf(factors).map((word) => bitcast("f32", word));
        const groups = BLOCK / scaledRunOf(layout);
        const offsets = hasOffsets(layout) ? floats.slice(2, 2 + groups) : [];
        return { levels: [low, high].flatMap(lanesOf), zero: 0, scales: floats.slice(0, groups), offsets };
      });
      for (const [i, row] of owner.rows.entries()) {
        const [low, high, factors] = times(3, (quad) => k.let("x", xs.at(xAt(inStep, quad, row))));
        const halves = [bitcast("i32", factors.z), bitcast("i32", factors.w)];
        for (const [j, sum] of owner.sums[i].entries()) {
          const sums = weights[j].scales.length === 2 ? halves : [halves[0].add(halves[1])];
          sum.set(fma(blockDot(weights[j], [low, high].flatMap(lanesOf), sums), bitcast("f32", factors.x), sum));
        }
      }
    };
    return { stagers, multiply: () => k.for("inStep", { below: depth }, multiplyBlock) };
  };
}

function matmul(io: Io, projection: Projection, shape: TileShape, share: Rows): (columns: Columns) => void {
  const { k } = io;
  const operands = (projection.act === "f32" ? floatOperands : integerOperands)(io, projection, shape);
  const down = k.let("down", k.localIndex.div(SIDE));
  const across = k.let("across", k.localIndex.mod(SIDE));
  const rows = times(shape.rows / SIDE, (i) => down.add(i * SIDE));
  const columns = times(shape.columns / SIDE, (j) => across.add(j * SIDE));

  return (own) => {
    const { job } = own;
    const sums = rows.map(() => columns.map(() => k.var("sum", f32(0))));
    const { stagers, multiply } = operands(own, { rows, columns, sums, inputRow: share.input });
    sweep(io, ceilDiv(projection.columns, BLOCK), shape.depth, stagers, multiply);

    const outputs = columns.length / job.matmuls.length;
    for (const [i, rowInTile] of rows.entries()) {
      const row = k.let("row", share.output(rowInTile));
      for (const [j, offset] of columns.slice(0, outputs).entries()) {
        k.if(rowInTile.lt(share.count).and(own.has(offset)), () => {
          const column = k.let("column", own.column(offset));
          const totals = job.matmuls.map((_, index) => sums[i][j + index * outputs]);
          storeResult(io, job, row, column, prepareEpilogue(io, projection, job, row, column, share.expert)(totals));
        });
      }
    }
  };
}

function shapeOf({ act, columns, routed, jobs }: Projection, { compact }: Capabilities): TileShape {
  const threads = SIDE * SIDE;
  if (compact) return { threads, rows: 32, columns: 32, depth: 1 };
  const depth = act === "f32" ? 1 : evenDepth(columns, 2);
  // A router's few columns would leave most of a GPU idle under large tiles.
  if (jobs[0].matmuls[0].op === "router") return { threads, rows: SIDE, columns: SIDE, depth };
  // An expert gets only a few of a prompt's rows.
  return { threads, rows: routed ? 32 : 64, columns: 64, depth };
}

/** Matmuls with many rows on any device: both operands pass through workgroup memory, and sums stay in registers. */
export function tileKernel(capabilities: Capabilities): GpuKernel {
  return {
    id: "tile",
    ops: opsWith("matmul"),
    declare: declaring({
      ...matmulsIn(
        { act: "int8/g32", operand: "i8", accumulate: "f32" },
        { act: "f32", operand: "f32", accumulate: "f32" },
      ),
      ...FORMULAS,
      split: { move: "f32" },
    }),
    accepts: (group) => projectionOf(group, capabilities) !== undefined,
    launches(site) {
      const projection = projectionOf(site.group, capabilities) as Projection;
      const shape = shapeOf(projection, capabilities);
      const tiling = tilingOf(projection, shape);
      return matmulLaunches(site, "tile", projection, tiling, (io, rows) => matmul(io, projection, shape, rows));
    },
  };
}
