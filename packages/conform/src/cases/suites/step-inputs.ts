// What a span can carry beside its tokens.
import { add, embed, lmHead, lora, outputRows, receive, rope, type Value } from "@plumbline/ir";
import { cases } from "../define.js";
import { ropeOf } from "../scene.js";
import { batchOf } from "../steps.js";

export const stepInputCases = [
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
  // A network's input comes with each span, and not with the step.
  ...cases("receive.supplied", {
    shapes: {},
    inputs: { batch: ["0+1", "31+2,0+4,60+7"] },
    build: (_, scene) => add(receive(scene.graph, 45).named("x"), scene.input(45)),
    script: ({ batch }, random) => [
      batchOf(random, batch, "normal").map((span) => {
        const rows = Float32Array.from({ length: span.tokens.length * 45 }, () => random.normal());
        return { ...span, embeddings: [{ node: "x", position: span.position, rows }] };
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
      const adapted = (rank: number, width: number): Value =>
        lora(
          scene.linear(x, "q8_0", width),
          x,
          routes,
          scene.matrix("f32", 2 * rank, 64),
          scene.matrix("f32", 2 * width, rank),
        );
      // Two that read one input, and of those one that joins the residual stream.
      return [adapted(8, 24), add(x, adapted(16, 64))];
    },
    script: ({ batch, first }, random) => [
      batchOf(random, batch, "normal").map((span, index) => ({ ...span, adapter: (first + index) % 3 })),
    ],
  }),
  // A head's rows are output rows, and its width need not fill a tile. Only the second adapter changes it.
  ...cases("embed.adapter.head", {
    shapes: {},
    inputs: { batch: ["0+1", "0+2,0+1,5+3"] },
    build(_, scene) {
      const x = outputRows(scene.input(45));
      const routes = embed(scene.graph, scene.weight("f32", 2, [1, 0, 1, 0, 0, 1.5]), "adapter");
      const base = lmHead(x, { weight: scene.matrix("f16", 21, 45) });
      return lora(base, x, routes, scene.matrix("bf16", 40, 45), scene.matrix("bf16", 24, 40));
    },
    script: ({ batch }, random) => [
      batchOf(random, batch, "normal").map((span, index) => ({ ...span, adapter: 2 - index })),
    ],
  }),
  // The second part starts before a span, within one, and after one.
  ...cases("embed.part", {
    shapes: {},
    inputs: { batch: ["0+1", "0+40", "0+3,9+2,2+5"], second: [0, 4] },
    build: (_, scene) => embed(scene.graph, scene.matrix("f32", 2, 45), "part"),
    script: ({ batch, second }, random) => [
      batchOf(random, batch, "normal").map((span) => ({ ...span, secondPart: second })),
    ],
  }),
  // Each row has three positions that are not its place in the cache, and the pairs take turns among them.
  ...cases("rope.positions", {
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
  }),
];
