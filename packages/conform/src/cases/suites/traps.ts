// Inputs on which other runtimes have given wrong answers.
import * as ir from "@plumbline/ir";
import { cases, NUMERICS } from "../define.js";
import { type Script, spanOf } from "../steps.js";

const MIB = 2 ** 20;
/** Through the decode kernels and the prompt kernels. */
const inputs = { rows: [1, 33] };

function script({ rows }: { rows: number }): Script {
  return [[spanOf(repeated(0, rows))]];
}

function repeated(value: number, length: number): number[] {
  return new Array<number>(length).fill(value);
}

/** With rows of 1,024 in q8_0, this many fit in a binding of 128 MiB. */
const SEAM = 123_360;

export const trapCases = [
  // The square of 800 overflows f16, and the norm then comes out as a finite 0.
  ...cases("trap.norm_overflow", {
    shapes: { numerics: ["fast"] },
    inputs,
    build: (_, scene) =>
      ir.rmsNorm(scene.given([800, ...repeated(0, 63)]), {
        weight: scene.weight("f32", 64, repeated(1, 64)),
        epsilon: 1e-5,
      }),
    script,
  }),
  ...cases("trap.large_activation", {
    shapes: { format: ["f16", "q4_0"], numerics: ["fast"] },
    inputs,
    build: ({ format }, scene) =>
      ir.linear(
        scene.given([70_000, ...repeated(0, 255)]),
        { weight: scene.weight(format, 256, repeated(2 ** -8, 256)) },
        "o",
      ),
    script,
  }),
  // These two go wrong where a kernel assumes a subgroup size.
  ...cases("trap.sum", {
    shapes: {},
    inputs,
    build(_, scene) {
      const counting = scene.given(Array.from({ length: 256 }, (_, index) => index + 1));
      return ir.linear(counting, { weight: scene.weight("f32", 256, repeated(1, 256)) }, "o");
    },
    script,
  }),
  ...cases("trap.product", {
    shapes: {},
    inputs: { rows: [1, 64] },
    build: (_, scene) => scene.linear(scene.input(128), "f32", 45),
  }),
  // These overflow `exp` or `tanh` in their textbook forms.
  ...cases("trap.activations", {
    shapes: {},
    inputs,
    build(_, scene) {
      const x = scene.given([20.625, -13.24, -100, 100]);
      return [ir.gelu(x), ir.siluMul(x, scene.given([1, 1, 1, 1]))];
    },
    script,
  }),
  ...cases("trap.softmax", {
    shapes: { numerics: NUMERICS },
    inputs: { rows: [2, 34] },
    build(_, scene) {
      const [q, k] = [scene.given([100, 0], [100, 0]), scene.given([10, 0], [10, 0])];
      return ir.pagedAttention(q, ir.kvWrite(k, scene.given([1, 0], [0, 1]), 2), 1);
    },
    script: ({ rows }) => [[spanOf(Array.from({ length: rows }, (_, row) => row % 2))]],
  }),
  // A table of 165 MB, over WebGPU's default binding limit, as the embedding and as the head.
  ...cases("trap.binding_limit", {
    shapes: { binding: [128 * MIB], limit: [4] },
    inputs: {},
    build(_, scene) {
      const weight = scene.matrix("q8_0", 151_936, 1024);
      const x = ir.embed(scene.graph, weight);
      return [x, ir.lmHead(ir.outputRows(x), { weight })];
    },
    script: () => [[spanOf([0, SEAM - 1, SEAM, 151_935], { outputs: 1 })]],
  }),
  // One dimension of a dispatch holds 65,535 workgroups, and the smallest workgroup takes 8 rows of a matrix.
  ...cases("trap.dispatch_limit", {
    shapes: { tiles: [65_535, 65_536, 65_537], limit: [2] },
    inputs: {},
    build: ({ tiles }, scene) => scene.linear(scene.input(8), "f16", 8 * tiles),
  }),
];
