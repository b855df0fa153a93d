// Quantizing, sampling and a cache can each turn a NaN into a value that looks right, so the step must be rejected.
import { GREEDY } from "@plumbline/executor/internal";
import * as ir from "@plumbline/ir";
import { cases, NUMERICS } from "../define.js";
import type { Scene } from "../scene.js";
import { type Script, spanOf, withHistory } from "../steps.js";
import { attention } from "./attention.js";

const WIDTH = 64;
const POISONS = { nan: Number.NaN, infinity: Number.POSITIVE_INFINITY };

/** Token 0 is sound. Each later one has one poisoned value. */
function poisoned(scene: Scene): ir.Value {
  const row = (value: number): number[] => Array.from({ length: WIDTH }, (_, column) => (column === 37 ? value : 1));
  return scene.given(row(1), ...Object.values(POISONS).map(row));
}

const CHAINS = {
  norm: (x, scene) => ir.rmsNorm(x, scene.norm(WIDTH)),
  head_norm: (x, scene) => ir.qkNorm(x, scene.norm(16)),
  product: (x, scene) => scene.linear(x, "q8_0", 8),
  sample: (x) => ir.sample(ir.outputRows(x)),
} satisfies Record<string, (x: ir.Value, scene: Scene) => ir.Value>;

const inputs = { rows: [1, 33], poison: Object.keys(POISONS) };

function script({ rows, poison, temperature = 0 }: { rows: number; poison: string; temperature?: number }): Script {
  const tokens = [...new Array<number>(rows - 1).fill(0), 1 + Object.keys(POISONS).indexOf(poison)];
  return [[spanOf(tokens, { sampling: { ...GREEDY, temperature, topK: 2 } })]];
}

export const nonFiniteCases = [
  ...cases("non_finite.rows", {
    shapes: { chain: ["norm", "head_norm", "product"], numerics: ["fast"] },
    inputs,
    build: ({ chain }, scene) => CHAINS[chain](poisoned(scene), scene),
    script,
    rejected: true,
  }),
  ...cases("non_finite.fused", {
    shapes: { numerics: NUMERICS, limit: [1] },
    inputs,
    build(_, scene) {
      const x = CHAINS.norm(poisoned(scene), scene);
      return ir.siluMul(CHAINS.product(x, scene), CHAINS.product(x, scene));
    },
    script,
    rejected: true,
  }),
  ...cases("non_finite.logits", {
    shapes: { limit: [2] },
    inputs: { ...inputs, rows: [2], temperature: [0, 1] },
    build: (_, scene) => CHAINS.sample(poisoned(scene)),
    script,
    rejected: true,
  }),
  ...cases("non_finite.codes", {
    shapes: { kv: ["q8_0", "fp8"], limit: [1] },
    inputs,
    build: (_, scene) => ir.pagedAttention(scene.input(WIDTH), ir.kvWrite(scene.input(WIDTH), poisoned(scene), WIDTH)),
    script,
    rejected: true,
  }),
  // Keys and values past the range of an f16 cache.
  ...cases("non_finite.cache", {
    shapes: { heads: ["4x2x16"], numerics: ["fast"] },
    inputs: { batch: ["0+1", "520+1", "0+3"] },
    build: ({ heads }, scene) => attention(scene, heads),
    script: ({ batch }, random) => withHistory(random, batch, "huge", "normal"),
    rejected: true,
  }),
];
