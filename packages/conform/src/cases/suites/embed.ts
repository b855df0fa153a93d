import { add, embed } from "@plumbline/ir";
import { cases } from "../define.js";
import { WEIGHT_FORMATS } from "../scene.js";
import { batchOf, spanOf } from "../steps.js";

const ROWS = 67;

export const embedCases = [
  ...cases("embed.formats", {
    shapes: { format: WEIGHT_FORMATS, limit: [ROWS] },
    inputs: { rows: [1, 9, ROWS] },
    build: ({ format }, scene) => embed(scene.graph, scene.matrix(format, ROWS, 512)),
    script: ({ rows }, random) => [[spanOf(random.permutation(ROWS).slice(0, rows))]],
  }),
  ...cases("embed.widths", {
    shapes: { format: ["f16"], width: [1, 45, 2052] },
    inputs: { rows: [1, 5] },
    build: ({ format, width }, scene) => embed(scene.graph, scene.matrix(format, ROWS, width)),
    script: ({ rows }, random) => [[spanOf(random.permutation(ROWS).slice(0, rows))]],
  }),
  ...cases("embed.positions", {
    shapes: {},
    inputs: { batch: ["0+1", "66+1", "0+67", "31+2,0+3,60+7"] },
    build: (_, scene) => add(scene.input(64), embed(scene.graph, scene.matrix("f32", ROWS, 64), "position")),
    script: ({ batch }, random) => [batchOf(random, batch, "normal")],
  }),
  ...cases("embed.first", {
    shapes: {},
    inputs: { batch: ["0+1", "31+2,0+3"] },
    build: (_, scene) => embed(scene.graph, scene.matrix("f32", 2, 64), "first"),
    script: ({ batch }, random) => [batchOf(random, batch, "normal")],
  }),
  ...cases("embed.scaled", {
    shapes: {},
    inputs: { rows: [1, 5] },
    build: (_, scene) => embed(scene.graph, scene.matrix("f16", ROWS, 45), "token", Math.sqrt(45)),
    script: ({ rows }, random) => [[spanOf(random.permutation(ROWS).slice(0, rows))]],
  }),
  ...cases("embed.split", {
    shapes: { format: ["q4_k"], limit: [4], binding: [20_480] },
    inputs: { first: [0, 134, 270, 296] },
    build: ({ format }, scene) => embed(scene.graph, scene.matrix(format, 300, 256)),
    script: ({ first }) => [[spanOf([first, first + 1, first + 2, first + 3])]],
  }),
];
