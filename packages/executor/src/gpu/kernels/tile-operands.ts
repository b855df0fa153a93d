// How the portable matmul keeps a step of both operands in workgroup memory, and multiplies them.
import { wgsl } from "@plumbline/ir";
import type { Var } from "@plumbline/ir/internal";
import { ceilDiv, times } from "../../base/counting.js";
import { Strided } from "../layouts/strided.js";
import { BLOCK } from "../packing.js";
import type { Io } from "../site.js";
import { inputRun, layoutOfValue, QUADS } from "./activations.js";
import { addDot, lanesOf, sumOf, type U32, wordAt } from "./arithmetic.js";
import { blockDot } from "./block-dot.js";
import { EACH_BYTE } from "./levels.js";
import { rolled } from "./loops.js";
import type { Projection } from "./projection.js";
import { dealt, type Stager, type TileShape, weightStagers } from "./staging.js";
import type { Columns } from "./tasks.js";
import { centred, factorCount } from "./weights.js";

const { bitcast, dot4I8Packed, fma, u32, vec4u } = wgsl;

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

export function floatOperands(io: Io, { source, columns: width }: Projection, shape: TileShape): Operands {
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

/** A block is staged as two halves of 16 bytes, and beside them its scales and its sums or offsets. */
export function integerOperands(io: Io, { source, columns: width, jobs }: Projection, shape: TileShape): Operands {
  const { k } = io;
  const { threads, rows, columns, depth } = shape;
  const counts = jobs.flatMap(({ matmuls }) => matmuls.map(({ weight }) => factorCount(weight)));
  const factor = Math.max(...counts.map(({ scales, offsets }) => scales + offsets));
  // Spare rows put the halves that neighbouring threads stage in different banks.
  const xAt = new Strided({ half: 2 * depth, row: rows + 4 / depth });
  const wAt = new Strided({ half: 2 * depth, column: columns });
  const xScaleAt = new Strided({ block: depth, row: rows + 32 / depth });
  const wFactorAt = new Strided({ block: depth, factor, column: columns });
  const xs = k.workgroup("xs", "vec4u", xAt.end);
  const ws = k.workgroup("ws", "vec4u", wAt.end);
  const xScales = k.workgroup("xScales", "f32", xScaleAt.end);
  const wFactors = k.workgroup("wFactors", "f32", wFactorAt.end);
  const xSums = counts.some(({ offsets }) => offsets > 0) ? k.workgroup("xSums", "i32", xAt.end) : undefined;
  const input = io.input(source, "vec4u");
  const firstScale = layoutOfValue(io, source, "int8/g32").scales.start;

  return (share, owner) => {
    const own = share.job.matmuls.map(({ weight }) => factorCount(weight));
    const sums = own.some(({ offsets }) => offsets > 0) ? xSums : undefined;
    const halves = dealt(k, threads, 0, rows * depth * 2, (item) => {
      const [row, half] = [k.let("row", item.div(2 * depth).mod(rows)), k.let("half", item.mod(2 * depth))];
      const from = k.let(
        "from",
        owner
          .inputRow(row)
          .mul((2 * width) / BLOCK)
          .add(half),
      );
      return (block) => {
        const codes = k.let("codes", input.at(from.add(block.mul(2))));
        return () => {
          xs.store(xAt.index({ half, row }), codes);
          sums?.store(xAt.index({ half, row }), sumOf(lanesOf(codes).map((word) => dot4I8Packed(word, EACH_BYTE))));
        };
      };
    });
    const scales = dealt(k, threads, threads - rows * depth, rows * depth, (item) => {
      const [row, block] = [k.let("row", item.div(depth).mod(rows)), k.let("inStep", item.mod(depth))];
      const from = k.let(
        "from",
        owner
          .inputRow(row)
          .mul(width / BLOCK)
          .add(block.add(firstScale)),
      );
      return (first) => {
        const scale = k.let("codeScale", bitcast("f32", wordAt(input, k.let("scaleWord", from.add(first)))));
        return () => xScales.store(xScaleAt.index({ block, row }), scale);
      };
    });
    const weights = weightStagers(io, share, shape, (fetched, column, block) => {
      const decoded = fetched.levels();
      const levels = centred(decoded);
      for (const half of [0, 1]) {
        const at = wAt.index({ half: block.mul(2).add(half), column });
        ws.store(at, vec4u(...levels.slice(4 * half, 4 * half + 4)));
      }
      for (const [factor, value] of [...decoded.scales, ...decoded.offsets].entries()) {
        wFactors.store(wFactorAt.index({ block, factor, column }), value);
      }
    });

    const multiplyBlock = (block: U32): void => {
      const bothHalves = [block.mul(2), block.mul(2).add(1)];
      const weights = owner.columns.map((column, j) => {
        const { scales, offsets } = own[Math.floor((j * own.length) / owner.columns.length)];
        const levels = bothHalves.flatMap((half) => lanesOf(k.let("w", ws.at(wAt.index({ half, column })))));
        const factors = times(scales + offsets, (factor) =>
          k.let("wFactor", wFactors.at(wFactorAt.index({ block, factor, column }))),
        );
        return { levels, zero: 0, scales: factors.slice(0, scales), offsets: factors.slice(scales) };
      });
      for (const [i, row] of owner.rows.entries()) {
        const codes = bothHalves.flatMap((half) => lanesOf(k.let("x", xs.at(xAt.index({ half, row })))));
        const scale = k.let("xScale", xScales.at(xScaleAt.index({ block, row })));
        const byHalf = sums ? bothHalves.map((half) => k.let("xSum", sums.at(xAt.index({ half, row })))) : [];
        const whole = sums ? [k.let("xSum", sumOf(byHalf))] : [];
        for (const [j, sum] of owner.sums[i].entries()) {
          sum.set(fma(blockDot(weights[j], codes, weights[j].scales.length === 2 ? byHalf : whole), scale, sum));
        }
      }
    };
    const multiply = (): void => {
      for (let block = 0; block < depth; block++) multiplyBlock(u32(block));
    };
    return { stagers: [...halves, ...scales, ...weights], multiply };
  };
}
