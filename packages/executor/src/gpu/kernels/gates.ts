import { type Node, type NodeOf, wgsl } from "@plumbline/ir";
import type { ElementwiseOp } from "@plumbline/ir/internal";
import { declaring } from "../../backend/declare.js";
import { ceilDiv, times } from "../../base/counting.js";
import type { GpuKernel, Io } from "../site.js";
import { inputRun, QUADS, storeQuad, storeQuantized, TO_INT8, vectorOf } from "./activations.js";
import { type F32, type Quad, sigmoid, softplus, sumOf, type U32 } from "./arithmetic.js";
import { applyFormula, FORMULAS } from "./formulas.js";

const { exp, max, min, select, vec4f } = wgsl;

const THREADS = 64;

type Operand = (index: number, column: U32) => F32;

export function gdnGate(io: Io, node: NodeOf<"gdn_gates">, which: "beta" | "decay", head: U32, value: F32): F32 {
  if (which === "beta") return sigmoid(io.k, value);
  const step = softplus(io.k, io.k.let("biased", value.add(vectorOf(io, node.bias).at(head))));
  return exp(vectorOf(io, node.rates).at(head).mul(step));
}

function compute(io: Io, node: Node, column: U32, operand: Operand): F32 {
  switch (node.op) {
    case "split": {
      const { first, size, stride } = node;
      return operand(0, column.div(size).mul(stride).add(column.mod(size).add(first)));
    }
    case "concat": {
      const { seam, runs = 1, width } = node;
      const size = width / runs;
      const place = runs > 1 ? column.mod(size) : column;
      const inRun = (at: U32, length: number): U32 => (runs > 1 ? at.add(column.div(size).mul(length)) : at);
      const second = operand(1, inRun(max(place, seam).sub(seam), size - seam));
      return select(second, operand(0, inRun(min(place, seam - 1), seam)), place.lt(seam));
    }
    case "repeat":
      return operand(
        0,
        column
          .div(node.size * node.times)
          .mul(node.size)
          .add(column.mod(node.size)),
      );
    case "stream_mix": {
      const places = times(node.streams, (stream) => column.add(stream * node.width));
      return sumOf(places.map((place) => sigmoid(io.k, operand(1, place)).mul(operand(0, place))));
    }
    case "stream_add": {
      const size = node.width / node.streams;
      const share = sigmoid(io.k, operand(2, column.div(size))).mul(2);
      return operand(0, column).add(share.mul(operand(1, column.mod(size))));
    }
    case "gdn_gates": {
      const heads = node.width / 2;
      const [head, value] = [column.mod(heads), operand(0, column)];
      const [beta, decay] = [gdnGate(io, node, "beta", head, value), gdnGate(io, node, "decay", head, value)];
      return select(decay, beta, column.lt(heads));
    }
    default:
      // The planner gives this kernel only the ops that it declares.
      return applyFormula(
        io.k,
        node as NodeOf<ElementwiseOp>,
        node.inputs.map((_, index) => operand(index, column)),
      );
  }
}

/** One value of a group's input, or of one of its nodes that work a value at a time. */
export function valueAt(io: Io, name: string, row: U32, column: U32): F32 {
  const { k, site } = io;
  const node = site.group.nodes.find((each) => each.name === name);
  if (!node) return k.let("operand", inputRun(io, name, row, site.stage.slots[name].width).at(column));
  const operand: Operand = (index, at) => valueAt(io, node.inputs[index], row, k.let("column", at));
  return k.let("value", compute(io, node, column, operand));
}

function apply(io: Io): void {
  const { k } = io;
  const { nodes } = io.site.group;
  const { op, name, inputs, width } = nodes[nodes.length - 1];
  const { x: quad, y: row } = k.globalId;
  const quadOf = (source: string, index: U32): Quad =>
    vec4f(...times(4, (lane) => valueAt(io, source, row, k.let("column", min(index.mul(4).add(lane), width - 1)))));
  k.if(quad.lt(ceilDiv(width, 4)), () => {
    const first = quad.sub(quad.mod(QUADS));
    if (op === "act_quant:int8/g32")
      storeQuantized(io, name, row, quad, (place) => quadOf(inputs[0], first.add(place)));
    else storeQuad(io, name, row, width, quad, quadOf(name, quad));
  });
}

/** Gates, and the ops that only move values, in any chain. */
export const gatesKernel: GpuKernel = {
  id: "gates",
  ops: ["split", "concat", "repeat", "gdn_gates", "stream_mix", "stream_add"],
  declare: declaring({
    ...FORMULAS,
    split: { move: "f32" },
    concat: { move: "f32" },
    repeat: { move: "f32" },
    gdn_gates: { compute: "f32" },
    stream_mix: { compute: "f32" },
    stream_add: { compute: "f32" },
    act_quant: TO_INT8,
  }),
  accepts: ({ outputs }) => outputs.length === 1,
  launches(site) {
    const across = ceilDiv(site.group.nodes[site.group.nodes.length - 1].width, 4 * THREADS);
    return [site.launch("gates", THREADS, (step) => [across, step[site.rows], 1], apply)];
  },
};
