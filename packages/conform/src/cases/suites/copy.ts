import { outputRows } from "@plumbline/ir";
import { cases } from "../define.js";
import { batchOf } from "../steps.js";

export const copyCases = cases("copy", {
  shapes: { width: [45, 512] },
  inputs: { batch: ["0+1", "0+40", "3+4,0+1,9+33"], outputs: ["none", "last", "some", "all"] },
  build: ({ width }, scene) => outputRows(scene.input(width)),
  script: ({ batch, outputs }, random) => [
    batchOf(random, batch, "normal").map((span) => {
      const counts = { none: 0, last: 1, some: random.below(span.outputs + 1), all: span.outputs };
      return { ...span, outputs: counts[outputs] };
    }),
  ],
});
