import type { Node, ProgramBuilder } from "@plumbline/ir";
import { ceilDiv } from "../../base/counting.js";
import type { GpuKernel, Io } from "../site.js";
import { inputRun } from "./activations.js";
import { type F32, gelu, silu } from "./arithmetic.js";
import { declared } from "./pipelines.js";

const THREADS = 256;

function resultOf(k: ProgramBuilder, node: Node, a: F32, b: F32): F32 {
  if (node.op === "gelu") return gelu(k, a, node.form);
  if (node.op === "gelu_mul") return gelu(k, a, "tanh").mul(b);
  return node.op === "silu_mul" ? silu(k, a).mul(b) : a.add(b);
}

function apply(io: Io): void {
  const { k } = io;
  const [node] = io.site.group.nodes;
  const { name, inputs, width } = node;
  const { x: column, y: row } = k.globalId;
  k.if(column.lt(width), () => {
    const [a, b] = inputs.map((input) => k.let("operand", inputRun(io, input, row, width).at(column)));
    const { buffer, start } = io.output(name, "f32");
    buffer.store(row.mul(width).add(column.add(start)), resultOf(k, node, a, b));
  });
}

/** The ops that are usually a product's epilogue, on their own. */
export const elementwiseKernel: GpuKernel = {
  id: "elementwise",
  ops: ["residual_add", "ep_reduce", "silu_mul", "gelu_mul", "gelu"],
  declare: (node) => declared(node),
  launches(site) {
    const across = ceilDiv(site.group.nodes[0].width, THREADS);
    return [site.launch("elementwise", THREADS, (step) => [across, step[site.rows], 1], apply)];
  },
};
