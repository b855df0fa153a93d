import { rope } from "@plumbline/ir";
import { cases } from "../define.js";
import { ropeOf } from "../scene.js";
import { batchOf } from "../steps.js";

const plainCases = cases("rope", {
  shapes: { pairing: ["half", "adjacent"], headDim: [15, 32, 128] },
  inputs: { batch: ["0+1", "1+1", "0+33", "32760+8", "5+2,4095+3,0+1"], fill: ["normal", "outliers", "sparse"] },
  // Heads of 15 and of 128 are turned only in part.
  build: ({ pairing, headDim }, scene) =>
    rope(scene.input(3 * headDim), ropeOf(headDim, pairing, Math.min(headDim, 32), 1.25)),
  script: ({ batch, fill }, random) => [batchOf(random, batch, fill)],
});

/** Each row has three positions that are not its place in the cache, and the pairs take turns among them. */
const positionCases = cases("rope.positions", {
  shapes: {},
  inputs: { batch: ["0+1", "3+33", "5+2,40+3"], axes: [1, 3] },
  build(_, scene) {
    const settings = ropeOf(16, "half");
    return rope(scene.input(32), { ...settings, axes: settings.frequencies.map((_, pair) => pair % 3) });
  },
  script: ({ batch, axes }, random) => [
    batchOf(random, batch, "normal").map((span) => ({
      ...span,
      ropePositions: span.tokens.map(() => Array.from({ length: axes }, () => random.below(5000))),
    })),
    // No angle of that step may be remembered for these positions.
    batchOf(random, batch, "normal"),
  ],
});

export const ropeCases = [...plainCases, ...positionCases];
