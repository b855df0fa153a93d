import { add, outputRows, rmsNorm } from "@plumbline/ir";
import { cases, NUMERICS } from "../define.js";
import { batchOf } from "../steps.js";

const gathering = cases("copy", {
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

// A backend may leave out the rows of a prompt that no output row needs.
const unwanted = cases("copy.last_rows", {
  shapes: { numerics: NUMERICS, limit: [270] },
  inputs: { batch: ["0+270", "0+131,0+130"], outputs: [0, 2] },
  build(_, scene) {
    const x = scene.input(32);
    return outputRows(add(x, scene.linear(rmsNorm(x, scene.norm(32)), "q8_0", 32)));
  },
  script: ({ batch, outputs }, random) => [batchOf(random, batch, "normal").map((span) => ({ ...span, outputs }))],
});

export const copyCases = [...gathering, ...unwanted];
