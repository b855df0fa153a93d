import { ceilDiv } from "../counting.js";
import type { GpuKernel, Io } from "../site.js";
import { inputRun } from "./activations.js";
import { gelu, silu } from "./arithmetic.js";
import { declared } from "./pipelines.js";

const THREADS = 256;

function apply(io: Io): void {
  const { k } = io;
  const [node] = io.site.group.nodes;
  const { op, name, inputs, width } = node;
  const { x: column, y: row } = k.globalId;
  k.if(column.lt(width), () => {
    const [a, b] = inputs.map((input) => k.let("operand", inputRun(io, input, row, width).at(column)));
    const { buffer, start } = io.output(name, "f32");
    const value = op === "gelu" ? gelu(k, a, node.form) : op === "silu_mul" ? silu(k, a).mul(b) : a.add(b);
    buffer.store(row.mul(width).add(column.add(start)), value);
  });
}

/** The ops that are usually a product's epilogue, on their own. */
export const elementwiseKernel: GpuKernel = {
  id: "elementwise",
  ops: ["residual_add", "silu_mul", "gelu"],
  declare: (node) => declared(node),
  launches(site) {
    const across = ceilDiv(site.group.nodes[0].width, THREADS);
    return [site.launch("elementwise", THREADS, (step) => [across, step[site.rows], 1], apply)];
  },
};
