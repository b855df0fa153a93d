import { type NodeOf, wgsl } from "@plumbline/ir";
import { declaring } from "../../backend/declare.js";
import { ceilDiv, times } from "../../base/counting.js";
import { BLOCK } from "../packing.js";
import type { GpuKernel, Io } from "../site.js";
import { Floats, inputRun, QUADS, storeQuad, storeQuantized, storeValue, TO_INT8 } from "./activations.js";
import { addDot, type F32, isNonFinite, lanesOf, type Quad, sigmoid, silu, type U32 } from "./arithmetic.js";
import { reduce } from "./loops.js";

const { abs, f32, inverseSqrt, max, select, sqrt, vec4f } = wgsl;

const THREADS = 32;

function eachIndex({ k }: Io, name: string, count: number, body: (index: U32) => void): void {
  k.for(name, { from: k.localIndex, below: count, step: THREADS }, body);
}

/** The sum, over the whole workgroup, of what `add` adds for each index below `count`. */
function squaresOf(io: Io, count: number, add: (sum: F32, index: U32) => F32): F32 {
  const sum = io.k.var("sum", f32(0));
  eachIndex(io, "i", count, (index) => sum.set(add(sum, index)));
  const squares = reduce(io, "squares", THREADS, sum as F32, (a, b) => a.add(b));
  io.flagNonFinite(isNonFinite(squares));
  return squares;
}

function gatedNorm(io: Io, node: NodeOf<"gated_rms_norm" | "grouped_rms_norm">): void {
  const { k } = io;
  const { size, width, weight, epsilon } = node;
  const gateFirst = node.op === "gated_rms_norm" && node.gateFirst;
  const { x: run, y: row } = k.workgroupId;
  const index = k.let("run", row.mul(width / size).add(run));
  const [x, z] = node.inputs.map((name) => inputRun(io, name, index, size));
  const vector = io.vector(weight);
  const scales = new Floats(k, vector.buffer, run.mul(size).mod(weight.columns).add(vector.start), size);
  const gated = (quad: U32): Quad => {
    if (!z) return x.quad(quad);
    const gates = lanesOf(k.let("z", z.quad(quad)));
    return x.quad(quad).mul(vec4f(...times(4, (lane) => silu(k, gates[lane]))));
  };

  const squares = squaresOf(io, x.quads, (sum, quad) => {
    const values = k.let("values", gateFirst ? gated(quad) : x.quad(quad));
    return addDot(sum, values, values);
  });
  const factor = k.let("inverseRms", inverseSqrt(squares.div(size).add(epsilon)));
  const normed = (quad: U32): Quad => k.let("normed", gated(quad).mul(factor).mul(scales.quad(quad)));
  const { op, name } = io.site.group.nodes[io.site.group.nodes.length - 1];
  eachIndex(io, "quad", x.quads, (quad) => {
    if (op === node.op) return storeQuad(io, name, index, size, quad, normed(quad));
    const first = k.let("firstQuad", quad.sub(quad.mod(QUADS)));
    storeQuantized(io, name, row, k.let("rowQuad", run.mul(x.quads).add(quad)), (place) => normed(first.add(place)));
  });
}

/** The workgroups past the last head copy the rest of the row. */
function l2Norm(io: Io, { name, inputs, width, heads, headDim, epsilon }: NodeOf<"l2_norm">): void {
  const { k } = io;
  const { x: head, y: row } = k.workgroupId;
  const x = inputRun(io, inputs[0], row, width);
  const first = k.let("first", head.mul(headDim));
  const factor = k.var("factor", f32(1));
  k.if(head.lt(heads), () => {
    const squares = squaresOf(io, headDim, (sum, dim) => {
      const value = k.let("value", x.at(first.add(dim)));
      return sum.add(value.mul(value));
    });
    factor.set(inverseSqrt(squares.add(epsilon)));
  });
  eachIndex(io, "dim", headDim, (dim) => {
    const column = k.let("column", first.add(dim));
    k.if(column.lt(width), () => storeValue(io, name, row, width, column, x.at(column).mul(factor)));
  });
}

function gateStream(io: Io, { name, inputs, width, streams }: NodeOf<"stream_gate">): void {
  const { k } = io;
  const size = width / streams;
  const { x: stream, y: row } = k.workgroupId;
  const index = k.let("run", row.mul(streams).add(stream));
  const [key, query, value] = inputs.map((input, i) => inputRun(io, input, i < 2 ? index : row, size));
  const sum = squaresOf(io, key.quads, (total, i) =>
    addDot(total, k.let("key", key.quad(i)), k.let("q", query.quad(i))),
  );
  const root = k.let("root", sqrt(max(abs(sum).mul(size ** -0.5), 1e-6)));
  const signed = k.let("signed", select(select(f32(0), root, sum.gt(0)), root.neg(), sum.lt(0)));
  const share = k.let("share", sigmoid(k, signed));
  eachIndex(io, "quad", value.quads, (quad) => storeQuad(io, name, index, size, quad, value.quad(quad).mul(share)));
}

type RunNode = NodeOf<"gated_rms_norm" | "grouped_rms_norm" | "l2_norm" | "stream_gate">;

/** How many runs a node's rows have, and what a workgroup does with one. */
function runsOf(node: RunNode): [count: number, body: (io: Io) => void] {
  if (node.op === "l2_norm") return [ceilDiv(node.width, node.headDim), (io) => l2Norm(io, node)];
  if (node.op === "stream_gate") return [node.streams, (io) => gateStream(io, node)];
  return [node.width / node.size, (io) => gatedNorm(io, node)];
}

/** The norms and gates that take a row run by run, a workgroup to each. */
export const runNormKernel: GpuKernel = {
  id: "run_norm",
  ops: ["gated_rms_norm", "grouped_rms_norm", "l2_norm", "stream_gate"],
  declare: declaring({
    gated_rms_norm: { compute: "f32" },
    grouped_rms_norm: { compute: "f32" },
    l2_norm: { compute: "f32" },
    stream_gate: { compute: "f32" },
    act_quant: TO_INT8,
  }),
  accepts: ({ nodes: [norm, quantizer], outputs }) =>
    !quantizer || (outputs.length === 1 && norm.op === "gated_rms_norm" && norm.size % BLOCK === 0),
  launches(site) {
    const node = site.group.nodes[0] as RunNode;
    const [runs, body] = runsOf(node);
    return [site.launch(node.op, THREADS, (step) => [runs, step[site.rows], 1], body)];
  },
};
