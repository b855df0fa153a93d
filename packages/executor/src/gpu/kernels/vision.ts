// The ops that only vision towers have.
import { type NodeOf, wgsl } from "@plumbline/ir";
import { declaring } from "../../backend/declare.js";
import { ceilDiv } from "../../base/counting.js";
import type { PlannedNode } from "../../plan/plan.js";
import type { GpuKernel, Io } from "../site.js";
import { inputRun, storeValue, vectorOf } from "./activations.js";
import type { F32, U32 } from "./arithmetic.js";
import { outputRow, tokenRow } from "./batch.js";

const { f32, min, select, u32 } = wgsl;

const THREADS = 256;

function clamped(io: Io, { inputs, width, limits }: NodeOf<"clamp">, row: U32, column: U32): F32 {
  const x = io.k.let("x", inputRun(io, inputs[0], row, width).at(column));
  const [least, most] = [0, 1].map((index) => io.k.let("limit", vectorOf(io, limits).at(u32(index))));
  // `min` and `max` may drop a NaN.
  return select(select(x, least, x.lt(least)), most, x.gt(most));
}

function merged(io: Io, { inputs, width, by, count }: NodeOf<"merge">, output: U32, column: U32): F32 {
  const { k } = io;
  const own = k.let("ownRow", outputRow(io, output).row);
  const { position, span } = tokenRow(io, own);
  const { firstPosition, lastPosition } = span();
  const later = k.let("later", lastPosition.sub(position));
  const size = by === "concat" ? width / count : width;
  /** `back` counts from the last row of the run. */
  const valueAt = (back: U32): F32 => {
    const row = own.add(later).sub(min(later.mul(count).add(back), lastPosition.sub(firstPosition)));
    return inputRun(io, inputs[0], row, size).at(column.mod(size));
  };
  if (by === "concat") return valueAt(u32(count - 1).sub(column.div(size)));
  const sum = k.var("sum", f32(0));
  k.for("back", { below: count }, (back) => sum.set(sum.add(valueAt(back))));
  return sum.div(count);
}

/** A thread for each value of the result. */
function byValue<Own extends NodeOf<"clamp" | "merge">>(
  op: Own["op"],
  compute: (io: Io, node: Own, row: U32, column: U32) => F32,
): GpuKernel {
  return {
    id: op,
    ops: [op],
    declare: declaring({ [op]: { compute: "f32" } }),
    launches(site) {
      const node = site.group.nodes[0] as Own & PlannedNode;
      const { name, width } = node;
      const body = (io: Io): void => {
        const { x: column, y: row } = io.k.globalId;
        io.k.if(column.lt(width), () => storeValue(io, name, row, width, column, compute(io, node, row, column)));
      };
      return [site.launch(op, THREADS, (step) => [ceilDiv(width, THREADS), step[site.rows], 1], body)];
    },
  };
}

export const visionKernels = [byValue("clamp", clamped), byValue("merge", merged)];
