import { add, embed, lora } from "@plumbline/ir";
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
  // The host's rows replace one table's, unscaled, in the last rows but one of each span. The other table is still read.
  ...cases("embed.supplied", {
    shapes: {},
    inputs: { batch: ["0+1", "4+35", "31+2,0+4,60+7"] },
    build: (_, scene) => add(embed(scene.graph, scene.matrix("f16", 1000, 45), "token", 3).named("x"), scene.input(45)),
    script: ({ batch }, random) => [
      batchOf(random, batch, "normal").map((span) => {
        const count = Math.ceil(span.tokens.length / 2);
        const rows = Float32Array.from({ length: count * 45 }, () => random.normal());
        const position = span.position + Math.max(0, span.tokens.length - count - 1);
        return { ...span, embeddings: [{ node: "x", position, rows }] };
      }),
    ],
  }),
  // Spans take no adapter, the first and the second in turn.
  ...cases("embed.adapter", {
    shapes: {},
    inputs: { batch: ["0+1", "0+2,0+1,5+3", "0+1,0+34,0+2"], first: [0, 2] },
    build(_, scene) {
      const x = scene.input(64);
      const routes = embed(scene.graph, scene.weight("f32", 2, [2, 0, 0, 0.5, 1, 2]), "adapter");
      return lora(
        scene.linear(x, "q8_0", 24),
        x,
        routes,
        scene.matrix("f32", 2 * 8, 64),
        scene.matrix("f32", 2 * 24, 8),
      );
    },
    script: ({ batch, first }, random) => [
      batchOf(random, batch, "normal").map((span, index) => ({ ...span, adapter: (first + index) % 3 })),
    ],
  }),
  ...cases("embed.split", {
    shapes: { format: ["q4_k"], limit: [4], binding: [20_480] },
    inputs: { first: [0, 134, 270, 296] },
    build: ({ format }, scene) => embed(scene.graph, scene.matrix(format, 300, 256)),
    script: ({ first }) => [[spanOf([first, first + 1, first + 2, first + 3])]],
  }),
];
