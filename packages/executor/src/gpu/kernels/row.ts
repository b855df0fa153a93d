import { isOp, type NodeOf, wgsl } from "@plumbline/ir";
import { declaring } from "../../backend/declare.js";
import { ceilDiv, roundUp } from "../../base/counting.js";
import { BLOCK } from "../packing.js";
import type { GpuKernel, Io } from "../site.js";
import {
  crossedHalves,
  type Floats,
  inputRun,
  layoutOfValue,
  QUADS,
  storeQuad,
  storeQuantized,
  TO_INT8,
  vectorOf,
} from "./activations.js";
import { addDot, type F32, isNonFinite, magnitudeBits, type Quad, type U32 } from "./arithmetic.js";
import { outputRow } from "./batch.js";
import { reduce } from "./loops.js";
import { addendOf, isChain } from "./projection.js";

const { bitcast, dot, f32, inverseSqrt, max, select, u32, vec4f, vec4u } = wgsl;

const THREADS = 256;
/** The bits of 32768: rows with larger values are scaled down, to stay well inside f16's range. */
const F16_CEILING_BITS = 0x47000000;

/** A row's values by quad, zero past its end; `quad` stays below `reach`. */
type RowValues = (quad: U32, reach?: number) => Quad;

/** Deals a row's quads out over all the workgroups that it has. */
function eachQuad({ k }: Io, quads: number, body: (quad: U32) => void): void {
  k.for("quad", { from: k.globalId.x, below: quads, step: k.workgroupCount.x.mul(THREADS) }, body);
}

function normalized(io: Io, x: Floats, norm: NodeOf<"rms_norm" | "final_norm" | "layer_norm">): RowValues {
  const { k } = io;
  const meanOf = (name: string, add: (sum: F32, quad: U32) => F32): F32 => {
    const sum = k.var("sum", f32(0));
    eachQuad(io, x.quads, (quad) => sum.set(add(sum, quad)));
    return k.let(name, reduce(io, `${name}Sum`, THREADS, sum as F32, (a, b) => a.add(b)).div(x.length));
  };
  const mean = norm.op === "layer_norm" && meanOf("mean", (sum, quad) => sum.add(dot(x.quad(quad), vec4f(1))));
  const centred: RowValues = (quad, reach) => {
    if (!mean) return x.quad(quad, reach);
    return x.quad(quad, reach).sub(select(vec4f(0), vec4f(mean), vec4u(0, 1, 2, 3).add(quad.mul(4)).lt(x.length)));
  };
  const meanSquare = meanOf("meanSquare", (sum, quad) => {
    const values = k.let("values", centred(quad));
    return addDot(sum, values, values);
  });
  io.flagNonFinite(isNonFinite(meanSquare));
  const factor = k.let("inverseRms", inverseSqrt(meanSquare.add(norm.epsilon)));
  return (quad, reach) => {
    const scaled = centred(quad, reach).mul(factor).mul(vectorOf(io, norm.weight).quad(quad, reach));
    return norm.op === "layer_norm" && norm.bias ? scaled.add(vectorOf(io, norm.bias).quad(quad, reach)) : scaled;
  };
}

/** Stores the row as f16, divided by the smallest power of two that brings it to at most 32768. */
function storeHalves(io: Io, name: string, row: U32, width: number, values: RowValues): void {
  const { k } = io;
  const quads = roundUp(width, BLOCK) / 4;
  const own = k.var("ownBits", u32(F16_CEILING_BITS));
  eachQuad(io, ceilDiv(width, 4), (quad) => own.set(max(own, magnitudeBits(k, values(quad)))));
  const bits = reduce(io, "rowBits", THREADS, own as U32, (a, b) => max(a, b));
  io.flagNonFinite(isNonFinite(bits));
  const exponent = k.let("exponent", bits.sub(F16_CEILING_BITS).add(0x7fffff).shr(23));
  const shrink = k.let("shrink", bitcast("f32", u32(127).sub(exponent).shl(23)));
  const { codes, scales } = layoutOfValue(io, name, "f16");
  const { buffer, start } = io.output(name, "u32");
  eachQuad(io, quads, (quad) => {
    const scaled = k.let("scaled", values(quad, quads).mul(shrink));
    const word = k.let("word", codes.index({ row, word: quad.mul(2) }).add(start));
    for (const [index, pair] of crossedHalves(scaled).entries()) buffer.store(word.add(index), pair);
  });
  k.if(k.localIndex.eq(0), () => buffer.store(scales.index({ row }).add(start), exponent.add(127).shl(23)));
}

function transformRow(io: Io): void {
  const { nodes } = io.site.group;
  const { op, name, width } = nodes[nodes.length - 1];
  const row = io.k.workgroupId.y;
  const x = inputRun(io, nodes[0].inputs[0], nodes[0].op === "copy" ? outputRow(io, row).row : row, width);
  const norm = nodes.find((node) => isOp(node, "rms_norm", "final_norm", "layer_norm"));
  const own: RowValues = norm ? normalized(io, x, norm) : (quad, reach) => x.quad(quad, reach);
  const sum = nodes.find((node) => node.op === "residual_add");
  const addend = norm && sum && addendOf(sum, norm);
  const residual = addend && inputRun(io, addend, row, width);
  const added: RowValues = residual ? (quad) => own(quad).add(residual.quad(quad)) : own;
  const scale = nodes.find((node) => isOp(node, "scale"));
  const gain = scale && io.k.let("gain", vectorOf(io, scale.weight).at(u32(0)));
  const values: RowValues = gain ? (quad) => added(quad).mul(gain) : added;

  if (op === "act_quant:f16") storeHalves(io, name, row, width, values);
  else if (op === "act_quant:int8/g32") {
    eachQuad(io, x.quads, (quad) => {
      const first = io.k.let("firstQuad", quad.sub(quad.mod(QUADS)));
      storeQuantized(io, name, row, quad, (place) => values(first.add(place)));
    });
  } else eachQuad(io, x.quads, (quad) => storeQuad(io, name, row, width, quad, values(quad)));
}

/** Gathers a row, normalizes it, and converts it or adds a residual to it and scales the sum, in any combination. */
export const rowKernel: GpuKernel = {
  id: "row",
  ops: ["copy", "rms_norm", "final_norm", "layer_norm", "scale", "act_quant"],
  declare: declaring({
    copy: { move: "f32" },
    rms_norm: { compute: "f32" },
    final_norm: { compute: "f32" },
    layer_norm: { compute: "f32" },
    residual_add: { compute: "f32" },
    scale: { compute: "f32" },
    act_quant: [TO_INT8, { compute: "f32", output: "f16" }],
  }),
  accepts: ({ nodes, outputs }) => isChain(nodes) && outputs.length === 1,
  launches(site) {
    const { nodes } = site.group;
    // Only a norm's sums and f16's scale need the whole row in one workgroup.
    const divisible = nodes.every(({ op }) => op === "copy" || op === "act_quant:int8/g32");
    const across = divisible ? ceilDiv(nodes[0].width, 4 * THREADS) : 1;
    return [site.launch("row", THREADS, (step) => [across, step[site.rows], 1], transformRow)];
  },
};
