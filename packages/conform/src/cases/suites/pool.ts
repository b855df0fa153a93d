import { pool } from "@plumbline/ir";
import { cases } from "../define.js";
import { batchOf } from "../steps.js";

// A second part starts with its span, within it, or past its end; the wider shapes take no notice of it.
// Every row of the last span is an output row.
export const poolCases = cases("pool", {
  shapes: { by: ["mean", "max", "first"], width: [45, 132] },
  inputs: { batch: ["0+1", "0+70", "3+4,0+17,9+33"], second: [0, 12], fill: ["normal", "outliers", "shifted"] },
  build: ({ by, width }, scene) => pool(scene.input(width), by, { fromSecondPart: width === 45 }),
  script: ({ batch, second, fill }, random) => [
    batchOf(random, batch, fill).map((span, index, { length }) => ({
      ...span,
      secondPart: second,
      outputs: index > 0 && index === length - 1 ? span.outputs : 1,
    })),
  ],
});
