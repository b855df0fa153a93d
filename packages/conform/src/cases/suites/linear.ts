import { linear, lmHead, outputRows, rmsNorm, siluMul, split } from "@plumbline/ir";
import { cases, NUMERICS } from "../define.js";
import { FILLS } from "../fills.js";
import { WEIGHT_FORMATS } from "../scene.js";

export const linearCases = [
  ...cases("linear.formats", {
    shapes: { format: WEIGHT_FORMATS, numerics: NUMERICS },
    inputs: { rows: [1, 3, 17, 33], fill: ["normal", "outliers", "sparse", "zero"] },
    build: ({ format }, scene) => scene.linear(scene.input(512), format, 19),
  }),
  // Weights so small that their f16 scales are subnormal, as many in real K-quants are.
  ...cases("linear.faint", {
    shapes: { format: ["q4_0", "q8_0", "q4_k", "q6_k", "iq2_xs"], numerics: ["fast"] },
    inputs: { rows: [1, 33], fill: ["sparse"] },
    build({ format }, scene) {
      const weight = scene.matrix(format, 9, 256, format === "q4_0" ? 2 ** -8 : 2 ** -4);
      return linear(scene.input(256), { weight }, "o");
    },
  }),
  ...cases("linear.edges", {
    shapes: { format: ["q4_0"], columns: [96], width: [1, 65], numerics: NUMERICS },
    inputs: { rows: [1, 2, 5, 9, 32, 33, 64, 65], fill: ["normal", "tiny", "huge", "integers"] },
    build: ({ format, columns, width }, scene) => scene.linear(scene.input(columns), format, width, true),
  }),
  // A tile's shape follows from how many a full step would have.
  ...cases("linear.tiles", {
    shapes: { width: [19, 141, 269, 533], numerics: ["fast"], limit: [4096] },
    inputs: { rows: [33, 131] },
    build: ({ width }, scene) => scene.linear(scene.input(512), "q4_0", width),
  }),
  ...cases("linear.odd", {
    shapes: { format: ["f16"], columns: [1, 45, 172], numerics: ["fast"] },
    inputs: { rows: [1, 7, 35], fill: ["normal", "sparse", "huge"] },
    build: ({ format, columns }, scene) => scene.linear(scene.input(columns), format, 33, true),
  }),
  ...cases("linear.decode", {
    shapes: { format: ["f16", "q8_0", "q4_k", "q6_k"], columns: [2304], numerics: NUMERICS, limit: [1] },
    inputs: { fill: FILLS },
    build: ({ format, columns }, scene) => scene.linear(scene.input(columns), format, 19),
  }),
  // The row lengths of an 8B model.
  ...cases("linear.long", {
    shapes: { format: ["q8_0"], columns: [4096, 14_336], numerics: NUMERICS },
    inputs: { rows: [1, 32, 33], fill: ["sparse", "comb"] },
    build: ({ format, columns }, scene) => scene.linear(scene.input(columns), format, 8),
  }),
  ...cases("linear.normed", {
    shapes: { columns: [4128], numerics: NUMERICS, limit: [1] },
    inputs: { fill: ["sparse", "comb"] },
    build({ columns }, scene) {
      const x = rmsNorm(scene.input(columns), scene.norm(columns));
      return siluMul(scene.linear(x, "q4_0", 32), scene.linear(x, "q4_0", 32));
    },
  }),
  // Their codebooks take the fused kernel past WebGPU's eight storage bindings.
  ...cases("linear.codebooks", {
    shapes: { numerics: ["fast"], limit: [1] },
    inputs: { fill: ["normal"] },
    build(_, scene) {
      const x = rmsNorm(scene.input(256), scene.norm(256));
      return (["iq3_xxs", "iq2_xxs", "iq4_nl"] as const).map((format) => split(scene.linear(x, format, 8), 0, 8));
    },
  }),
  ...cases("linear.integers", {
    shapes: { format: ["f16"], columns: [14_336] },
    inputs: { rows: [1, 33], fill: ["integers"] },
    build({ format, columns }, scene) {
      const values = Array.from({ length: 8 * columns }, () => 1 + scene.random.below(7));
      return linear(scene.input(columns), { weight: scene.weight(format, columns, values) }, "down");
    },
  }),
  // Kernels take larger tiles when there are enough of them to fill a GPU.
  ...cases("linear.tall", {
    shapes: { format: ["q4_0"], width: [8219], numerics: ["fast"], limit: [1, 40] },
    inputs: { rows: [1, 3, 33] },
    build: ({ format, width }, scene) => scene.linear(scene.input(64), format, width),
  }),
  ...cases("linear.split", {
    shapes: { format: ["q8_0"], numerics: ["fast"], limit: [33], binding: [147_456] },
    inputs: { rows: [1, 2, 33], fill: ["normal", "sparse"] },
    build: ({ format }, scene) => scene.linear(scene.input(512), format, 290, true),
  }),
  ...cases("lm_head", {
    shapes: { format: ["q6_k"], numerics: NUMERICS },
    inputs: { rows: [1, 4, 34], fill: ["normal", "outliers"] },
    build: ({ format }, scene) => lmHead(outputRows(scene.input(512)), { weight: scene.matrix(format, 19, 512) }),
  }),
  // Weights of 8 bits and weights with offsets, in more rows than the CPU sums at once.
  ...cases("lm_head.formats", {
    shapes: { format: ["q8_0", "q4_1"], numerics: ["fast"] },
    inputs: { rows: [1, 2, 32], fill: ["outliers", "sparse", "tiny", "huge"] },
    build: ({ format }, scene) => lmHead(outputRows(scene.input(64)), { weight: scene.matrix(format, 275, 64) }),
  }),
];
