import { type Node, type NodeOf, wgsl } from "@plumbline/ir";
import { pipelineOf } from "@plumbline/vocab";
import { declaring } from "../../backend/declare.js";
import { ceilDiv } from "../../base/counting.js";
import type { GpuKernel, Io } from "../site.js";
import { inputRun, storeValue } from "./activations.js";
import { type F32, sigmoid, type U32 } from "./arithmetic.js";
import { sumOver } from "./loops.js";
import { addendOf, isChain } from "./projection.js";

const { fma, u32 } = wgsl;

const THREADS = 128;

/** What a blend multiplies a route's result by. */
export function routeWeight(io: Io, { inputs, used }: NodeOf<"blend">, row: U32, route: U32): F32 {
  return io.k.let("routeWeight", inputRun(io, inputs[1], row, 2 * used).at(route.add(used)));
}

/**
 * Issues the loads for one value of a blend, and of any `residual_add` after it. It returns what stores that value, given
 * each route's result times its weight.
 */
export function prepareBlend(io: Io, node: NodeOf<"blend">, residual: Node | undefined, row: U32, column: U32) {
  const { k } = io;
  const { inputs, used, width } = node;
  const [, , shared, gate] = inputs;
  const own = (input: string): F32 => k.let("operand", inputRun(io, input, row, width).at(column));
  const [base, stream] = [shared && own(shared), residual && own(addendOf(residual, node) as string)];
  const gated = gate && k.let("gate", inputRun(io, gate, row, 1).at(u32(0)));
  return (weighted: (route: U32) => F32): void => {
    let sum = sumOver(io, "sum", used, weighted);
    if (base) sum = gated ? fma(base, sigmoid(k, gated), sum) : sum.add(base);
    storeValue(io, (residual ?? node).name, row, width, column, stream ? sum.add(stream) : sum);
  };
}

function mix(io: Io): void {
  const [first, residual] = io.site.group.nodes;
  const node = first as NodeOf<"blend">;
  const { inputs, used, width } = node;
  const { x: column, y: row } = io.k.globalId;
  const resultOf = (route: U32): F32 => inputRun(io, inputs[0], row.mul(used).add(route), width).at(column);
  io.k.if(column.lt(width), () => {
    const finish = prepareBlend(io, node, residual, row, column);
    finish((route) => routeWeight(io, node, row, route).mul(resultOf(route)));
  });
}

export const BLENDS = ({ inputs }: Node) => [
  pipelineOf("blend", { scatter: "f32", combine: inputs.length > 2 ? "f32" : "none" }),
];

export const blendKernel: GpuKernel = {
  id: "blend",
  ops: ["blend"],
  declare: declaring({
    blend: BLENDS,
    residual_add: { compute: "f32" },
  }),
  accepts: ({ nodes, outputs }) => outputs.length === 1 && isChain(nodes),
  launches(site) {
    const across = ceilDiv(site.group.nodes[0].width, THREADS);
    return [site.launch("blend", THREADS, (step) => [across, step[site.rows], 1], mix)];
  },
};

/** It has no program: the runner writes what the host supplies. */
export const receiveKernel: GpuKernel = {
  id: "receive",
  ops: ["receive"],
  declare: declaring({ receive: { move: "f32" } }),
  launches: () => [],
};
