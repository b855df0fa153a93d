import { opsWith, wgsl } from "@plumbline/ir";
import { declaring, matmulsIn } from "../../backend/declare.js";
import { ceilDiv, times } from "../../base/counting.js";
import type { Capabilities } from "../device.js";
import { BLOCK, partsOf } from "../packing.js";
import type { GpuKernel, Io } from "../site.js";
import type { F32, U32 } from "./arithmetic.js";
import { FORMULAS } from "./formulas.js";
import { type Projection, prepareEpilogue, projectionOf, type Rows, storeResult } from "./projection.js";
import { evenDepth, sweep, type TileShape, tilingOf } from "./staging.js";
import { type Columns, matmulLaunches } from "./tasks.js";
import { floatOperands, integerOperands } from "./tile-operands.js";

/** Threads form a grid this wide. Each owns every so many rows and columns, so neighbours read other banks. */
const ACROSS = 16;

/** Takes a thread's sums for one row of the tile through the epilogue, to the output. */
function storeRow(
  io: Io,
  projection: Projection,
  own: Columns,
  share: Rows,
  rowInTile: U32,
  offsets: readonly U32[],
  sums: readonly F32[],
): void {
  const { k } = io;
  const { job } = own;
  const row = k.let("row", share.output(rowInTile));
  const outputs = offsets.slice(0, offsets.length / job.matmuls.length);
  const columns = outputs.map((offset) => k.let("column", own.column(offset)));
  // With no test between them, a row's loads are all under way at once.
  const isWhole = job.matmuls.every(
    ({ weight }) =>
      !projection.routed &&
      weight.rows % (outputs.length * ACROSS) === 0 &&
      partsOf(weight, io.site.capabilities).length === 1,
  );
  const finishes = columns.map((column) => prepareEpilogue(io, projection, job, row, column, share.expert));
  for (const [j, finish] of finishes.entries()) {
    const totals = job.matmuls.map((_, index) => sums[j + index * outputs.length]);
    const store = (): void => storeResult(io, job, row, columns[j], finish(totals));
    if (isWhole) store();
    else k.if(own.has(outputs[j]), store);
  }
}

function matmul(io: Io, projection: Projection, shape: TileShape, share: Rows): (columns: Columns) => void {
  const { k } = io;
  const t = k.localIndex;
  const operands = (projection.act === "f32" ? floatOperands : integerOperands)(io, projection, shape);
  const high = shape.threads / ACROSS;
  // Each four threads are a square, since NVIDIA's GPUs serve a wide load sooner where neighbours share addresses.
  const square = k.let("square", t.div(4));
  const down = k.let(
    "down",
    square
      .div(ACROSS / 2)
      .mul(2)
      .add(t.div(2).mod(2)),
  );
  const across = k.let(
    "across",
    square
      .mod(ACROSS / 2)
      .mul(2)
      .add(t.mod(2)),
  );
  const rows = times(shape.rows / high, (i) => down.add(i * high));
  const columns = times(shape.columns / ACROSS, (j) => across.add(j * ACROSS));

  return (own) => {
    const sums = rows.map(() => columns.map(() => k.var("sum", wgsl.f32(0))));
    const { stagers, multiply } = operands(own, { rows, columns, sums, inputRow: share.input });
    sweep(io, ceilDiv(projection.columns, BLOCK), shape.depth, stagers, multiply);
    for (const [i, row] of rows.entries()) {
      k.if(row.lt(share.count), () => storeRow(io, projection, own, share, row, columns, sums[i]));
    }
  };
}

/** From sweeps on an H200, where larger tiles and a second buffer were no quicker: the dot products set the pace. */
function shapeOf({ act, columns, routed, jobs }: Projection, { compact, workgroupBytes }: Capabilities): TileShape {
  if (compact) return { threads: 256, rows: 32, columns: 32, depth: 1 };
  const [first, up] = jobs[0].matmuls;
  const isRoomy = workgroupBytes >= 32_768;
  const depth = act === "f32" ? 1 : evenDepth(columns, isRoomy && !up ? 4 : 2);
  // A router's few columns would leave most of a GPU idle under large tiles.
  if (first.op === "router") return { threads: 256, rows: ACROSS, columns: ACROSS, depth };
  // Half as many threads, with twice the sums each, make up for a short step.
  const threads = isRoomy && act !== "f32" && (routed || depth < 4) ? 128 : 256;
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
