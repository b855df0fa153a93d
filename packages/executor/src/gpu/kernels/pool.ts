import { type NodeOf, wgsl } from "@plumbline/ir";
import { declaring } from "../../backend/declare.js";
import { ceilDiv } from "../../base/counting.js";
import { Strided } from "../layouts/strided.js";
import type { GpuKernel, Io } from "../site.js";
import { inputRun, storeQuad } from "./activations.js";
import type { Quad, U32 } from "./arithmetic.js";
import { outputRow, tokenRow } from "./batch.js";
import { foldOver } from "./loops.js";

const { f32, max, min, vec4f } = wgsl;

/** A workgroup takes this many quads of a row, and deals the rows out among its slices. */
const LANES = 16;
const SLICES = 16;

function pool(io: Io, { name, inputs, width, by, fromSecondPart }: NodeOf<"pool">): void {
  const { k } = io;
  const { x: across, y: output } = k.workgroupId;
  const [lane, slice] = [k.let("lane", k.localIndex.mod(LANES)), k.let("slice", k.localIndex.div(LANES))];
  const quads = ceilDiv(width, 4);
  const quad = k.let("quad", across.mul(LANES).add(lane));
  const lastRow = k.let("lastRow", outputRow(io, output).row);
  const { position, span } = tokenRow(io, lastRow);
  const { firstPosition, secondPart } = span();
  const rowBefore = (back: U32): Quad => inputRun(io, inputs[0], lastRow.sub(back), width).quad(min(quad, quads - 1));
  const store = (values: () => Quad): void =>
    k.if(slice.eq(0).and(quad.lt(quads)), () => storeQuad(io, name, output, width, quad, values()));
  if (by === "first") {
    store(() => rowBefore(position.sub(firstPosition)));
    return;
  }

  const first = fromSecondPart ? min(max(firstPosition, secondPart), position) : firstPosition;
  const count = k.let("count", position.sub(first).add(1));
  const combine = (a: Quad, b: Quad): Quad => (by === "max" ? max(a, b) : a.add(b));
  // A maximum is none the worse for meeting a row twice.
  const initial = k.let("initial", by === "max" ? rowBefore(wgsl.u32(0)) : vec4f(0));
  const own = k.var("own", initial);
  k.for("back", { from: slice, below: count, step: SLICES }, (back) => own.set(combine(own, rowBefore(back))));

  const layout = new Strided({ slice: SLICES, lane: LANES });
  const partial = k.workgroup("partial", "vec4f", layout.end);
  partial.store(k.localIndex, own);
  k.barrier();
  store(() => {
    const all = foldOver(io, "all", SLICES, initial, (total, each) =>
      combine(total, partial.at(layout.index({ slice: each, lane }))),
    );
    return by === "max" ? all : all.div(f32(count));
  });
}

export const poolKernel: GpuKernel = {
  id: "pool",
  ops: ["pool"],
  declare: declaring({ pool: { compute: "f32" } }),
  launches(site) {
    const node = site.group.nodes[0] as NodeOf<"pool">;
    return [
      site.launch(
        "pool",
        SLICES * LANES,
        (step) => [ceilDiv(node.width, 4 * LANES), step.outputs, 1],
        (io) => pool(io, node),
      ),
    ];
  },
};
