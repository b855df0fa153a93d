import { clampTo, kvWrite, mergeRows, pagedAttention, type WeightFormat } from "@plumbline/ir";
import { cases, NUMERICS } from "../define.js";
import { FILLS } from "../fills.js";
import { batchOf } from "../steps.js";
import { attention, script } from "./attention.js";

export const visionCases = [
  ...cases("clamp", {
    shapes: { width: [45, 260] },
    inputs: { rows: [1, 5], fill: FILLS },
    build: ({ width }, scene) => clampTo(scene.input(width), scene.weight("f32", 2, [-0.25, 0.75])),
  }),
  // A span that is not whole runs has its first row in place of those that it lacks.
  ...cases("merge", {
    shapes: { by: ["concat", "mean"], width: [45, 260] },
    inputs: { batch: ["0+4", "0+68", "3+8,0+18,9+33"], fill: ["normal", "outliers"] },
    build: ({ by, width }, scene) => mergeRows(scene.input(width), by, 4),
    script: ({ batch, fill }, random) => [
      batchOf(random, batch, fill).map((span) => ({ ...span, outputs: Math.ceil(span.tokens.length / 4) })),
    ],
  }),
  // The step's first span is an image, and any other is text. Windows are narrower than an image, and wider.
  ...cases("paged_attention.images", {
    shapes: { window: [0, 5, 40], numerics: NUMERICS },
    inputs: { batch: ["7+1", "3+9", "30+4,0+5", "520+3", "61+35", "29+36,0+34"] },
    build({ window }, scene) {
      const [q, k, v] = [64, 32, 32].map((width) => scene.input(width));
      return pagedAttention(q, kvWrite(k, v, 16), undefined, window ? { window } : "causal", { imageRows: 64 });
    },
    script(point, random) {
      const steps = script(point, random);
      const [image, ...texts] = steps[steps.length - 2];
      return steps.with(-2, [{ ...image, bidirectional: true }, ...texts]);
    },
  }),
  // SigLIP's heads of 72 are no whole number of matrices.
  ...cases("paged_attention.padded", {
    shapes: { heads: ["2x2x72", "2x1x24x8"], numerics: ["fast"] },
    inputs: { batch: ["0+33", "0+5,0+65"], fill: ["normal", "outliers"] },
    build: ({ heads }, scene) => attention(scene, heads, "none", "bidirectional"),
    script,
  }),
  // Each side of a group of `int13/g128`, and more outputs than the CPU rounds the weights of at once.
  ...cases("linear.tower", {
    shapes: { matrix: ["f16x19x45", "bf16x9x128", "f32x267x140"], numerics: ["fast"], tower: [true] },
    inputs: { rows: [1, 35], fill: ["normal", "outliers", "sparse", "tiny", "huge"] },
    build({ matrix }, scene) {
      const [format, width, columns] = matrix.split("x");
      return scene.linear(scene.input(Number(columns)), format as WeightFormat, Number(width), true);
    },
  }),
  // Likewise for the keys; and eight heads to a key make more queries than the CPU takes at once.
  ...cases("paged_attention.tower", {
    shapes: { heads: ["2x2x72", "8x1x12x20"], numerics: ["fast"], tower: [true] },
    // With outliers, rounded scores could be off by so much that the softmax has no bound.
    inputs: { batch: ["0+1", "0+5,0+65", "125+3", "255+6"], fill: ["normal", "sparse"] },
    build: ({ heads }, scene) => attention(scene, heads, "none", "bidirectional"),
    script,
  }),
];
