import * as ir from "@plumbline/ir";
import { cases, NUMERICS } from "../define.js";
import type { Scene } from "../scene.js";
import { batchOf } from "../steps.js";

const WIDTH = 96;

/** A graph's output is never fused with another, so a group's several results are copied on their way out. */
function copied(x: ir.Value): ir.Value {
  return ir.split(x, 0, x.width);
}

function qkv(x: ir.Value, scene: Scene): ir.Value[] {
  const results = [scene.linear(x, "q4_0", 45, true), scene.linear(x, "q8_0", 83), scene.linear(x, "q5_1", 67, true)];
  return results.map(copied);
}

/** Like a gated delta net's: four matmuls, two of them with very few outputs. */
function qkvz(x: ir.Value, scene: Scene): ir.Value[] {
  const results = [45, 3, 19, 1].map((width) => scene.linear(x, "q4_0", width));
  return results.map(copied);
}

function gated(x: ir.Value, scene: Scene, width = 45): ir.Value {
  return ir.siluMul(scene.linear(x, "q4_0", width), scene.linear(x, "q4_1", width, true));
}

function normed(x: ir.Value, scene: Scene): ir.Value {
  return ir.rmsNorm(x, scene.norm(x.width));
}

const MATMUL_CHAINS = {
  qkv,
  gated,
  gelu: (x, scene) => ir.gelu(scene.linear(x, "q4_0", 45, true)),
  relu2: (x, scene) => ir.relu2(scene.linear(x, "q4_0", 45, true)),
  residual: (x, scene) => ir.add(x, scene.linear(x, "q4_0", WIDTH)),
} satisfies Record<string, (x: ir.Value, scene: Scene) => ir.Value | ir.Value[]>;

const NORM_CHAINS = {
  qkv: (x, scene) => qkv(normed(x, scene), scene),
  gated: (x, scene) => gated(normed(x, scene), scene),
  relu2: (x, scene) => ir.relu2(scene.linear(normed(x, scene), "q4_0", 45)),
  qkvz: (x, scene) => qkvz(normed(x, scene), scene),
  feed_forward: (x, scene) => scene.linear(gated(normed(x, scene), scene, 64), "q8_0", 19),
} satisfies Record<string, (x: ir.Value, scene: Scene) => ir.Value | ir.Value[]>;

/** As in Gemma: the residual stream gains a normalized value, and is read both by the next norm and after it. */
function postNormed(width: number, scene: Scene, block: (x: ir.Value) => ir.Value | ir.Value[]): ir.Value[] {
  const stream = ir.add(scene.input(width), normed(scene.input(width), scene));
  return [copied(stream), block(stream)].flat();
}

function namesOf<Name extends string>(chains: Record<Name, unknown>): Name[] {
  return Object.keys(chains) as Name[];
}

export const fusionCases = [
  ...cases("fusion.products", {
    shapes: { chain: namesOf(MATMUL_CHAINS), numerics: NUMERICS },
    inputs: { rows: [1, 5, 32, 66], fill: ["normal", "outliers", "zero"] },
    build: ({ chain }, scene) => MATMUL_CHAINS[chain](scene.input(WIDTH), scene),
  }),
  // Matrices of one format lie end to end, with their biases. One that is used twice cannot.
  ...cases("fusion.stacks", {
    shapes: { last: ["like", "unbiased", "repeated"], numerics: ["fast"], limit: [33] },
    inputs: { rows: [1, 3, 9, 33] },
    build({ last }, scene) {
      const x = normed(scene.input(WIDTH), scene);
      const first = { weight: scene.matrix("q4_0", 48, WIDTH), bias: scene.vector(48) };
      const results = [ir.linear(x, first, "o"), scene.linear(x, "q4_0", 16, true)];
      const again = () => ir.linear(x, { ...first, bias: scene.vector(48) }, "o");
      return [...results, last === "repeated" ? again() : scene.linear(x, "q4_0", 21, last === "like")].map(copied);
    },
  }),
  // A workgroup shares out the tiles of so wide a gate.
  ...cases("fusion.wide_gate", {
    shapes: { numerics: ["fast"], limit: [1] },
    inputs: { fill: ["normal"] },
    build(_, scene) {
      const x = normed(scene.input(64), scene);
      const [gate, up] = [0, 1].map(() => ir.linear(x, { weight: scene.matrix("q4_0", 12_320, 64) }, "gate_up"));
      return scene.linear(ir.siluMul(gate, up), "q8_0", 3);
    },
  }),
  // As before a mixture: the router reads the norm's result as it is, and the experts read it converted.
  ...cases("fusion.kept_norm", {
    shapes: { numerics: ["fast"], limit: [33] },
    inputs: { rows: [1, 5, 33], fill: ["normal", "outliers"] },
    build(_, scene) {
      const x = normed(scene.input(WIDTH), scene);
      return [copied(x), scene.linear(x, "q4_0", 19)];
    },
  }),
  ...cases("fusion.router", {
    shapes: { numerics: ["fast"], limit: [1] },
    inputs: { fill: ["normal", "outliers", "zero"] },
    build(_, scene) {
      const x = normed(scene.input(1056), scene);
      return [copied(ir.router(x, { weight: scene.matrix("f32", 5, 1056) })), scene.linear(x, "q4_0", 19)];
    },
  }),
  // A gate and an up share a tile, whose shape depends on their size.
  ...cases("fusion.gated_tiles", {
    shapes: { size: ["45x256", "64x32", "403x256"], numerics: ["fast"], limit: [4096] },
    inputs: { rows: [33] },
    build({ size }, scene) {
      const [width, columns] = size.split("x").map(Number);
      return gated(scene.input(columns), scene, width);
    },
  }),
  ...cases("fusion.opt_in", {
    shapes: { fuse: ["tanh_gelu"], numerics: NUMERICS },
    inputs: { rows: [1, 5, 33], fill: ["normal", "outliers"] },
    build: (_, scene) => ir.gelu(scene.linear(scene.input(WIDTH), "q4_0", 45, true), "erf"),
  }),
  ...cases("fusion.normed_opt_in", {
    shapes: { fuse: ["tanh_gelu"], limit: [1] },
    inputs: { fill: ["normal"] },
    build: (_, scene) => ir.gelu(scene.linear(normed(scene.input(WIDTH), scene), "q4_0", 45), "erf"),
  }),
  ...cases("fusion.norms", {
    shapes: { chain: namesOf(NORM_CHAINS), width: [1056], numerics: NUMERICS, limit: [1] },
    inputs: { fill: ["normal", "outliers", "zero", "sparse", "comb", "tiny", "huge"] },
    build: ({ chain, width }, scene) => NORM_CHAINS[chain](scene.input(width), scene),
  }),
  ...cases("fusion.post_norms", {
    shapes: { chain: ["qkv", "gated", "feed_forward"], numerics: NUMERICS, limit: [1] },
    inputs: { fill: ["normal", "outliers", "zero", "sparse", "comb", "tiny"] },
    build: ({ chain }, scene) => postNormed(1056, scene, (x) => NORM_CHAINS[chain](x, scene)),
  }),
  // A row that ends within a quad. With more rows, the first norm and the sum run apart from the matmuls.
  ...cases("fusion.odd_post_norms", {
    shapes: { limit: [5] },
    inputs: { rows: [1, 5], fill: ["normal", "outliers", "zero"] },
    build: (_, scene) =>
      postNormed(45, scene, (stream) => {
        const x = normed(stream, scene);
        return ir.geluMul(scene.linear(x, "f16", 19), scene.linear(x, "f16", 19));
      }),
  }),
  // As in Gemma 4: the sum is scaled, and a layer that shares a cache has only queries.
  ...cases("fusion.scaled_post_norms", {
    shapes: { numerics: ["fast"], limit: [2] },
    inputs: { rows: [1, 2], fill: ["normal", "outliers", "zero"] },
    build(_, scene) {
      const stream = ir.scaleBy(ir.add(scene.input(WIDTH), normed(scene.input(WIDTH), scene)), scene.vector(1, 3));
      return [stream, scene.linear(normed(stream, scene), "q4_0", 19)].map(copied);
    },
  }),
  // Likewise: a matmul reads the sum with no second norm, and gates some columns of a wider input.
  ...cases("fusion.slice_gated", {
    shapes: { numerics: NUMERICS, limit: [33] },
    inputs: { rows: [1, 2, 5, 33], fill: ["normal", "outliers"] },
    build: ({ numerics }, scene) =>
      postNormed(WIDTH, scene, (stream) => {
        const result = ir.geluMul(scene.linear(stream, "q4_0", 32), ir.split(scene.input(165), 101, 32));
        return numerics === "fast" ? scene.linear(result, "q8_0", 8) : copied(result);
      }),
  }),
  ...cases("fusion.capped_head", {
    shapes: { numerics: ["fast"], limit: [1] },
    inputs: { fill: ["normal", "outliers"] },
    build(_, scene) {
      const last = ir.finalNorm(ir.outputRows(scene.input(WIDTH)), scene.norm(WIDTH));
      return ir.softcap(ir.lmHead(last, { weight: scene.matrix("q8_0", 67, WIDTH) }), 1.5);
    },
  }),
  ...cases("fusion.converted", {
    shapes: { norm: ["rms", "layer"], numerics: ["fast"] },
    inputs: { rows: [1, 5, 33], fill: ["normal", "outliers", "shifted", "zero"] },
    build({ norm }, scene) {
      const x = scene.input(WIDTH);
      const y =
        norm === "rms" ? normed(x, scene) : ir.layerNorm(x, { ...scene.norm(WIDTH), bias: scene.vector(WIDTH) });
      return scene.linear(y, "q4_0", 65, true);
    },
  }),
  ...cases("fusion.head", {
    shapes: { numerics: NUMERICS, limit: [8] },
    inputs: { batch: ["0+1", "0+7", "0+2,5+3"], fill: ["normal", "outliers", "tiny"] },
    build(_, scene) {
      const last = ir.finalNorm(ir.outputRows(scene.input(WIDTH)), scene.norm(WIDTH));
      return ir.lmHead(last, { weight: scene.matrix("q8_0", 67, WIDTH) });
    },
    script: ({ batch, fill }, random) => [batchOf(random, batch, fill).map((span) => ({ ...span, outputs: 1 }))],
  }),
];
