import type { NodeOf } from "@plumbline/ir";
import { type ElementwiseOp, elementwiseOps } from "@plumbline/ir/internal";
import { declaring } from "../../backend/declare.js";
import { ceilDiv } from "../../base/counting.js";
import type { GpuKernel, Io } from "../site.js";
import { inputRun, storeValue } from "./activations.js";
import { applyFormula, FORMULAS } from "./formulas.js";

const THREADS = 256;

function apply(io: Io): void {
  const { k } = io;
  const node = io.site.group.nodes[0] as NodeOf<ElementwiseOp>;
  const { name, inputs, width } = node;
  const { x: column, y: row } = k.globalId;
  k.if(column.lt(width), () => {
    const operands = inputs.map((input) => k.let("operand", inputRun(io, input, row, width).at(column)));
    storeValue(io, name, row, width, column, applyFormula(k, node, operands));
  });
}

/** The ops that are usually a matmul's epilogue, on their own. */
export const elementwiseKernels = (["unary", "gated", "binary"] as const).map(
  (id): GpuKernel => ({
    id,
    ops: elementwiseOps(id),
    declare: declaring(FORMULAS),
    launches(site) {
      const across = ceilDiv(site.group.nodes[0].width, THREADS);
      return [site.launch(id, THREADS, (step) => [across, step[site.rows], 1], apply)];
    },
  }),
);
