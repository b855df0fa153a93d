// Attention that keeps only keys, or reads only some of them.
import * as ir from "@plumbline/ir";
import { cases } from "../define.js";
import type { Scene } from "../scene.js";
import { batchOf } from "../steps.js";
import { script } from "./attention.js";

const FORMATS = ["f32", "f16", "q8_0", "fp8"] as const;

/** `layout` is the heads, the size of a key, and that of the latent at its end. */
function latent(scene: Scene, layout: string): ir.Value {
  const [heads, headDim, valueDim] = layout.split("x").map(Number);
  return ir.latentAttention(scene.input(heads * headDim), scene.input(headDim), valueDim, headDim ** -0.5);
}

function sparse(scene: Scene, layout: string, block: number, count: number): ir.Value {
  const [heads, kvHeads, headDim] = layout.split("x").map(Number);
  const [q, k, v] = [heads, kvHeads, kvHeads].map((each) => scene.input(each * headDim));
  const chosen = ir.indexSelect(scene.input(Math.ceil(700 / block)), block, count);
  return ir.sparseAttention(q, ir.kvWrite(k, v, headDim), chosen);
}

export const sparseCases = [
  // The latent starts inside a run of scaled values, and ends inside a line of the CPU's cache.
  ...cases("latent_attention", {
    shapes: { heads: ["5x104x72"], kv: FORMATS },
    inputs: { batch: ["0+1", "64+1", "300+1", "30+4,0+2", "3+34"] },
    build: ({ heads }, scene) => latent(scene, heads),
    script,
  }),
  // GLM-4.7-Flash's head; and more chunks of keys than there are splits.
  ...cases("latent_attention.wide", {
    shapes: { heads: ["2x576x512"], numerics: ["fast"] },
    inputs: { batch: ["65+1", "0+17"] },
    build: ({ heads }, scene) => latent(scene, heads),
    script,
  }),
  ...cases("latent_attention.long", {
    shapes: { heads: ["2x12x8"] },
    inputs: { batch: ["4200+1,2+1"] },
    build: ({ heads }, scene) => latent(scene, heads),
    script,
  }),
  // Blocks of 3 straddle pages. With 5 of them, whole pages and parts of a long context have no key that is chosen.
  ...cases("sparse_attention", {
    shapes: { heads: ["6x1x10"], block: [3], kv: ["f16", "q8_0"] },
    inputs: { batch: ["0+1", "2+1", "17+1", "600+1", "29+4", "3+34", "600+20,1+1"] },
    build: ({ heads, block }, scene) => sparse(scene, heads, block, 5),
    script,
  }),
  ...cases("sparse_attention.many", {
    shapes: { heads: ["4x2x16"], block: [1, 4] },
    inputs: { batch: ["0+1", "127+1", "600+1", "601+3", "290+33"] },
    build: ({ heads, block }, scene) => sparse(scene, heads, block, 70),
    script,
  }),
  ...cases("index_scores", {
    shapes: { kv: FORMATS },
    inputs: { batch: ["0+1", "2+1", "1600+1", "30+4,0+2", "3+34"] },
    build: (_, scene) => ir.indexScores(scene.input(5 * 70), scene.input(70), 3, 540),
    script,
  }),
  // Zeros and sparse rows are full of ties.
  ...cases("index_select", {
    shapes: { count: [5, 300] },
    inputs: { batch: ["0+1", "6+8", "598+5", "1399+1,40+2", "2000+1"], fill: ["normal", "zero", "sparse"] },
    build: ({ count }, scene) => ir.indexSelect(scene.input(700), 2, count),
    script: ({ batch, fill }, random) => [batchOf(random, batch, fill)],
  }),
];
