import { isOp, type NodeOf, wgsl } from "@plumbline/ir";
import type { Format } from "@plumbline/vocab";
import { declaring } from "../../backend/declare.js";
import { ceilDiv, roundUp } from "../../base/counting.js";
import { planesOf, SLAB } from "../layouts/activations.js";
import { BLOCK } from "../packing.js";
import type { GpuKernel, Io, Site } from "../site.js";
import {
  crossedHalves,
  type Floats,
  inputRun,
  layoutOfValue,
  QUADS,
  storeQuad,
  storeQuantized,
  TO_INT8,
  TO_INT15,
  vectorOf,
} from "./activations.js";
import { addDot, type F32, isNonFinite, lanesOf, magnitudeBits, type Quad, type U32 } from "./arithmetic.js";
import { outputRow, tileFromEnd } from "./batch.js";
import { FEW_ROWS } from "./gemv.js";
import { reduce } from "./loops.js";
import { addendOf, isChain } from "./projection.js";
import { addNormed, inverseRms, rowThreads } from "./row-sums.js";

const { bitcast, dot, f32, max, select, u32, vec4f, vec4u } = wgsl;

/** A thread issues this many loads of a sum at once. */
const MOST_UNROLLED = 8;
/** The bits of 32768: rows with larger values are scaled down, to stay well inside f16's range. */
const F16_CEILING_BITS = 0x47000000;

/** A row's values by quad, zero past its end; `quad` stays below `reach`. */
type RowValues = (quad: U32, reach?: number) => Quad;

/** A row's values, which an RMS norm's `factor` has yet to multiply. */
interface Unscaled {
  readonly values: RowValues;
  readonly factor?: F32;
}

function threadsOf({ group, capabilities }: Site): number {
  return rowThreads(group.nodes[0].width, capabilities);
}

function isPrefill({ stage }: Site): boolean {
  return stage.maxRows > FEW_ROWS;
}

/** Deals a row's quads out over all the workgroups that it has. */
function eachQuad({ k, site }: Io, quads: number, body: (quad: U32) => void): void {
  k.for("quad", { from: k.globalId.x, below: quads, step: k.workgroupCount.x.mul(threadsOf(site)) }, body);
}

function normalized(io: Io, x: Floats, norm: NodeOf<"rms_norm" | "final_norm" | "layer_norm">): Unscaled {
  const { k } = io;
  const threads = threadsOf(io.site);
  const rounds = ceilDiv(x.quads, threads);
  // Each of a row's workgroups takes its sums for itself.
  const totalOf = (name: string, add: (sum: F32, quad: U32, reach?: number) => F32): F32 => {
    const sum = k.var("sum", f32(0));
    if (rounds > MOST_UNROLLED || io.site.capabilities.compact) {
      k.for("quad", { from: k.localIndex, below: x.quads, step: threads }, (quad) => sum.set(add(sum, quad)));
    } else for (let i = 0; i < rounds; i++) sum.set(add(sum, k.localIndex.add(i * threads), (i + 1) * threads));
    return reduce(io, name, threads, sum as F32, (a, b) => a.add(b));
  };
  const addQuad = (sum: F32, quad: U32, reach?: number): F32 => sum.add(dot(x.quad(quad, reach), vec4f(1)));
  const mean = norm.op === "layer_norm" && k.let("mean", totalOf("total", addQuad).div(x.length));
  const centred: RowValues = (quad, reach) => {
    if (!mean) return x.quad(quad, reach);
    return x.quad(quad, reach).sub(select(vec4f(0), vec4f(mean), vec4u(0, 1, 2, 3).add(quad.mul(4)).lt(x.length)));
  };
  const squares = totalOf("squares", (sum, quad, reach) => {
    const values = k.let("values", centred(quad, reach));
    return addDot(sum, values, values);
  });
  const factor = inverseRms(io, squares, x.length, norm.epsilon);
  const weighted: RowValues = (quad, reach) => centred(quad, reach).mul(vectorOf(io, norm.weight).quad(quad, reach));
  const bias = norm.op === "layer_norm" && norm.bias && vectorOf(io, norm.bias);
  if (!bias) return { values: weighted, factor };
  return { values: (quad, reach) => addNormed(weighted(quad, reach), factor, bias.quad(quad, reach)) };
}

/** Stores the row as f16, divided by the smallest power of two that brings it to at most 32768. */
function storeHalves(io: Io, name: string, row: U32, width: number, values: RowValues): void {
  const { k } = io;
  const quads = roundUp(width, BLOCK) / 4;
  const own = k.var("ownBits", u32(F16_CEILING_BITS));
  eachQuad(io, ceilDiv(width, 4), (quad) => own.set(max(own, magnitudeBits(k, values(quad)))));
  const bits = reduce(io, "rowBits", threadsOf(io.site), own as U32, (a, b) => max(a, b));
  io.flagNonFinite(isNonFinite(bits));
  const exponent = k.let("exponent", bits.sub(F16_CEILING_BITS).add(0x7fffff).shr(23));
  const shrink = k.let("shrink", bitcast("f32", u32(127).sub(exponent).shl(23)));
  const { codes, scales } = layoutOfValue(io, name, "f16");
  const { buffer, start } = io.output(name, "u32");
  eachQuad(io, quads, (quad) => {
    const scaled = k.let("scaled", values(quad, quads).mul(shrink));
    const word = k.let(
      "word",
      codes.index({ slab: quad.div(SLAB / 4), row, word: quad.mod(SLAB / 4).mul(2) }).add(start),
    );
    for (const [index, pair] of crossedHalves(scaled).entries()) buffer.store(word.add(index), pair);
  });
  k.if(k.localIndex.eq(0), () => buffer.store(scales.index({ row }).add(start), exponent.add(127).shl(23)));
}

/** Stores a norm's result beside its conversion, for a router. The two share a binding of words. */
function keepNormed(io: Io, row: U32, { length, quads }: Floats, values: RowValues): void {
  const { buffer, start } = io.output(io.site.group.outputs[0], "u32");
  eachQuad(io, quads, (quad) => {
    const first = io.k.let("firstWord", row.mul(length).add(quad.mul(4).add(start)));
    const words = lanesOf(io.k.let("kept", bitcast("vec4u", values(quad))));
    for (const [lane, word] of words.entries()) buffer.store(first.add(lane), word);
  });
}

function integerFormatOf(op: string): Format | undefined {
  const format = op.slice("act_quant:".length) as Format;
  return planesOf(format) > 0 ? format : undefined;
}

function transformRow(io: Io): void {
  const { nodes } = io.site.group;
  const { op, name, width } = nodes[nodes.length - 1];
  const row = isPrefill(io.site) ? tileFromEnd(io, "y") : io.k.workgroupId.y;
  const x = inputRun(io, nodes[0].inputs[0], nodes[0].op === "copy" ? outputRow(io, row).row : row, width);
  const norm = nodes.find((node) => isOp(node, "rms_norm", "final_norm", "layer_norm"));
  const { values: unscaled, factor }: Unscaled = norm
    ? normalized(io, x, norm)
    : { values: (quad, reach) => x.quad(quad, reach) };
  const own: RowValues = factor ? (quad, reach) => unscaled(quad, reach).mul(factor) : unscaled;
  const sum = nodes.find((node) => node.op === "residual_add");
  const addend = norm && sum && addendOf(sum, norm);
  const residual = addend && inputRun(io, addend, row, width);
  const added: RowValues = residual && factor ? (quad) => addNormed(unscaled(quad), factor, residual.quad(quad)) : own;
  const scale = nodes.find((node) => isOp(node, "scale"));
  const gain = scale && io.k.let("gain", vectorOf(io, scale.weight).at(u32(0)));
  const values: RowValues = gain ? (quad) => added(quad).mul(gain) : added;

  if (io.site.group.outputs.length > 1) keepNormed(io, row, x, own);
  const format = integerFormatOf(op);
  if (op === "act_quant:f16") storeHalves(io, name, row, width, values);
  else if (format) {
    eachQuad(io, x.quads, (quad) => {
      const first = io.k.let("firstQuad", quad.sub(quad.mod(QUADS)));
      storeQuantized(io, name, row, quad, (place) => unscaled(first.add(place)), { format, factor });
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
    act_quant: [TO_INT8, TO_INT15, { compute: "f32", output: "f16" }],
  }),
  accepts({ nodes, outputs }) {
    const [norm, last] = nodes;
    const keepsNorm = nodes.length === 2 && norm.op === "rms_norm" && isOp(last, "act_quant") && norm.width % 4 === 0;
    return isChain(nodes) && (outputs.length === 1 || keepsNorm);
  },
  launches(site) {
    const { nodes } = site.group;
    // f16's scale needs the whole row in one workgroup. To repeat a norm's sums pays only while the GPU is mostly idle.
    const hasSums = nodes.some((node) => isOp(node, "rms_norm", "final_norm", "layer_norm"));
    const repeats = !isPrefill(site) && !site.capabilities.compact;
    const divisible = nodes.every(({ op }) => op !== "act_quant:f16") && (!hasSums || repeats);
    const across = divisible ? ceilDiv(nodes[0].width, 4 * threadsOf(site)) : 1;
    const launch = site.launch("row", threadsOf(site), (step) => [across, step[site.rows], 1], transformRow);
    return [{ ...launch, keepsLastRows: isPrefill(site) }];
  },
};
