import { PAGE_TOKENS } from "@plumbline/executor/backends";
import { embed, kvWrite, outputRows, pagedAttention, qkNorm, rope, type Value } from "@plumbline/ir";
import type { Mask } from "@plumbline/ir/internal";
import { cases, NUMERICS } from "../define.js";
import { type Fill, filledTable, tokensOf } from "../fills.js";
import type { Random } from "../random.js";
import { ropeOf, type Scene } from "../scene.js";
import { type Script, spanOf, withHistory, withWindowPool } from "../steps.js";

/** Each side of a page, of a chunk of keys, of the length past which keys are split, and of a tile of queries. */
const ONE_ROW = ["0+1", "1+1", "31+1", "32+1", "127+1", "128+1", "511+1", "512+1", "1100+1"];
const FEW_ROWS = ["0+5", "30+4", "126+3", "0+1,33+2,7+1", "600+1,3+2"];
const MANY_ROWS = ["0+33", "0+65", "61+35", "5+33,0+1,130+3"];
const BATCHES = [...ONE_ROW, ...FEW_ROWS, ...MANY_ROWS];

/** It ends with one more row, since only a later step shows what a step has left in the cache. */
export function script(point: { batch: string; fill?: Fill; earlier?: Fill }, random: Random): Script {
  const { batch, fill = "normal", earlier } = point;
  const steps = withHistory(random, batch, fill, earlier);
  const [{ tokens, position, sequence, pages }] = steps[steps.length - 1];
  return [...steps, [spanOf(tokensOf(random, fill, 1), { position: position + tokens.length, sequence, pages })]];
}

/** `layout` is query heads, key heads and a head's size, and then any other size of its values: `4x2x32`. */
export function attention(
  scene: Scene,
  layout: string,
  prepare: "none" | "rope" | "norm_rope" = "none",
  mask?: Mask,
  { softcap, sinks, radius }: { softcap?: number; sinks?: number; radius?: number } = {},
): Value {
  const [heads, kvHeads, headDim, valueDim = headDim] = layout.split("x").map(Number);
  let [q, k, v] = [heads * headDim, kvHeads * headDim, kvHeads * valueDim].map((width) => scene.input(width));
  if (prepare === "norm_rope") [q, k] = [q, k].map((x) => qkNorm(x, scene.norm(headDim)));
  if (prepare !== "none") [q, k] = [q, k].map((x) => rope(x, ropeOf(headDim, "half")));
  const scoring = { softcap, sinks: sinks === undefined ? undefined : scene.vector(heads, sinks) };
  const relativeBias = radius === undefined ? undefined : scene.vector(heads * (2 * radius + 1));
  return pagedAttention(q, kvWrite(k, v, headDim), undefined, mask, { ...scoring, relativeBias });
}

export const attentionCases = [
  ...cases("paged_attention.positions", {
    shapes: { heads: ["4x2x16"], numerics: NUMERICS },
    inputs: { batch: BATCHES, fill: ["normal", "outliers"] },
    build: ({ heads }, scene) => attention(scene, heads),
    script,
  }),
  // Among zeros, one row's key and value are not lost in the bound of hundreds.
  ...cases("paged_attention.fresh", {
    shapes: { heads: ["4x2x16"], numerics: NUMERICS },
    inputs: { batch: ["0+1", "130+1", "520+1", "520+3"], fill: ["normal", "zero"], earlier: ["zero"] },
    build: ({ heads }, scene) => attention(scene, heads),
    script,
  }),
  // Two keys with large scores that are close, and far apart in the context, so that partial softmaxes must be merged.
  ...cases("paged_attention.rivals", {
    shapes: {},
    inputs: { position: [288, 544], rows: [1, 33] },
    build(_, scene) {
      const q = scene.given([1, 0], [1, 0], [1, 0]);
      const k = scene.given([0, 0], [100.03, 0], [99.47, 0]);
      return pagedAttention(q, kvWrite(k, scene.given([0, 0], [1, 0], [0, 1]), 2), 1);
    },
    script({ position, rows }) {
      const history = Array.from({ length: 2 * PAGE_TOKENS }, (_, index) => (index === 40 ? 1 : 0));
      const earlier = Array.from({ length: position / PAGE_TOKENS }, (_, page) => (page === 5 ? 1 : 0));
      return [[spanOf(history)], [spanOf(new Array(rows).fill(2), { position, pages: [...earlier, 2, 3] })]];
    },
  }),
  ...cases("paged_attention.bidirectional", {
    shapes: { heads: ["4x2x16"], numerics: ["exact"] },
    inputs: { batch: ["0+1", "0+2", "0+33", "0+65", "0+5,0+1,0+34", "61+35", "300+1"], fill: ["normal", "outliers"] },
    build: ({ heads }, scene) => attention(scene, heads, "none", "bidirectional"),
    script,
  }),
  ...cases("paged_attention.window", {
    shapes: { window: [1, 5, 40, 600], numerics: ["exact"] },
    inputs: { batch: ["0+1", "4+1", "5+1", "40+1", "131+1", "800+1", "30+4,700+2", "0+65", "125+35", "660+33"] },
    build: ({ window }, scene) => attention(scene, "4x2x16", "rope", { window }),
    script,
  }),
  ...cases("paged_attention.reach", {
    shapes: { reach: ["0-3", "5-1", "40-70"] },
    inputs: { batch: ["0+1", "0+2", "0+65", "0+5,0+1,0+34", "61+35", "130+70"] },
    build({ reach }, scene) {
      const [before, after] = reach.split("-").map(Number);
      return attention(scene, "4x2x16", "none", { before, after });
    },
    script,
  }),
  // Two windows share one cache, which has a pool of its own, beside a cache that keeps everything.
  ...cases("paged_attention.pools", {
    shapes: { pool: [1, 40] },
    inputs: { batch: ["0+1", "32+1", "100+1", "131+1", "800+1", "30+4,700+2", "125+35", "200+33"] },
    build({ pool: window }, scene) {
      const whole = attention(scene, "2x1x16", "rope");
      const cache = kvWrite(scene.input(16), scene.input(16), 16);
      const sliding = (size: number): Value => pagedAttention(scene.input(32), cache, undefined, { window: size });
      return [whole, sliding(window), sliding(1), attention(scene, "2x1x16", "rope", { window })];
    },
    script: (point, random) => withWindowPool(script(point, random), point.pool),
  }),
  ...cases("paged_attention.softcap", {
    shapes: { softcap: [0.5, 50], numerics: NUMERICS },
    inputs: { batch: ["0+1", "131+1", "520+1", "30+4,0+2", "3+34"], fill: ["normal", "outliers"] },
    build: ({ softcap }, scene) => attention(scene, "4x2x16", "rope", "causal", { softcap }),
    script,
  }),
  // A sink of 100 takes all the weight, and overflows a softmax that leaves it out of the peak.
  ...cases("paged_attention.sinks", {
    shapes: { sinks: [2, 100], numerics: NUMERICS },
    inputs: { batch: ["0+1", "131+1", "520+1", "30+4,0+2", "3+34"], fill: ["normal", "outliers"] },
    build: ({ sinks }, scene) => attention(scene, "4x2x16", "rope", "causal", { sinks }),
    script,
  }),
  // Keys are nearer than the bias reaches and further, on both sides.
  ...cases("paged_attention.bias", {
    shapes: { radius: [1, 20], mask: ["bidirectional", "causal"], numerics: NUMERICS },
    inputs: { batch: ["0+1", "0+65", "0+5,0+1,0+34", "61+35", "520+1"] },
    build: ({ radius, mask }, scene) => attention(scene, "4x2x16", "none", mask, { radius }),
    script,
  }),
  ...cases("paged_attention.values", {
    shapes: { heads: ["4x2x10x70", "2x1x72x32"], kv: ["f32", "f16", "q8_0", "fp8"] },
    inputs: { batch: ["0+1", "33+1", "520+1", "30+4,0+2", "3+34"] },
    build: ({ heads }, scene) => attention(scene, heads, "rope"),
    script,
  }),
  ...cases("paged_attention.heads", {
    shapes: { heads: ["3x1x10", "4x1x128", "1x1x256"], numerics: ["fast"] },
    inputs: { batch: ["0+1", "130+1", "520+1", "29+4", "0+34"] },
    build: ({ heads }, scene) => attention(scene, heads),
    script,
  }),
  // What matrix units take: heads that share a pass over the keys or not, values in slices, and sizes that leave threads over.
  ...cases("paged_attention.matrices", {
    shapes: { heads: ["3x1x48x80", "2x2x64x256", "4x1x64"], numerics: ["fast"] },
    inputs: { batch: ["0+33", "61+3,30+34"], fill: ["normal", "outliers"] },
    build: ({ heads }, scene) => attention(scene, heads),
    script,
  }),
  ...cases("paged_attention.matrix_masks", {
    shapes: { reach: ["4-0", "39-0", "40-70"], numerics: ["fast"] },
    inputs: { batch: ["0+65", "0+5,0+1,0+34", "125+35"] },
    build({ reach }, scene) {
      const [before, after] = reach.split("-").map(Number);
      return attention(scene, "4x2x16", "none", after > 0 ? { before, after } : { window: before + 1 });
    },
    script,
  }),
  // Each page's keys outscore the last's, by a little or by a lot, so that the sums so far must be rescaled.
  ...cases("paged_attention.rising", {
    shapes: { rise: [3, 6], numerics: ["fast"] },
    inputs: {},
    build({ rise }, scene) {
      const row = (value: (index: number) => number): number[] => Array.from({ length: 48 }, (_, i) => value(i));
      const pages = [0, 1, 2, 3];
      const q = scene.given(...pages.map((page) => row((i) => (i === 0 ? 1 - page / 16 : 0))));
      const k = scene.given(...pages.map((page) => row((i) => (i === 0 ? rise * page : 0))));
      const v = scene.given(...pages.map((page) => row((i) => (i % 4 === page ? 1 + i : 0))));
      return pagedAttention(q, kvWrite(k, v, 48), 1);
    },
    script() {
      const tokens = Array.from({ length: 4 * PAGE_TOKENS }, (_, position) => Math.floor(position / PAGE_TOKENS));
      return [[spanOf(tokens.slice(0, 60))], [spanOf(tokens.slice(60), { position: 60 })]];
    },
  }),
  ...cases("paged_attention.long", {
    shapes: { heads: ["4x2x16"], numerics: ["fast"] },
    inputs: { batch: ["8191+1", "8400+1", "32766+1", "2046+4", "1000+33"] },
    build: ({ heads }, scene) => attention(scene, heads),
    script,
  }),
  ...cases("paged_attention.fused", {
    shapes: { heads: ["4x2x16"], prepare: ["rope", "norm_rope"], numerics: ["exact"] },
    inputs: { batch: ["0+1", "32+1", "129+1", "520+1", "30+4,0+2", "3+34"], fill: ["normal", "outliers"] },
    build: ({ heads, prepare }, scene) => attention(scene, heads, prepare),
    script,
  }),
  // A span of up to four rows makes its own keys as it attends, even beside a longer one. Wide heads take turns at that.
  ...cases("paged_attention.drafts", {
    shapes: { heads: ["4x2x16", "2x1x256"], window: [1, 600], numerics: ["fast"] },
    inputs: { batch: ["0+4", "1+3,126+4", "510+4", "30+3,7+5,0+2"], earlier: ["zero"] },
    build: ({ heads, window }, scene) => attention(scene, heads, "norm_rope", { window }),
    script,
  }),
  // As in Gemma 4: heads of 512, whose values are normalized too, and a second layer that reads the first one's cache.
  ...cases("paged_attention.shared", {
    shapes: { headDim: [512], numerics: ["fast"] },
    inputs: { batch: ["0+1", "65+1", "520+1", "30+3", "0+33"] },
    build({ headDim }, scene) {
      const normed = (x: Value): Value => qkNorm(x, scene.norm(headDim));
      const turned = (x: Value): Value => rope(normed(x), ropeOf(headDim, "half"));
      const k = scene.input(headDim);
      const cache = kvWrite(turned(k), normed(k), headDim);
      return [2, 1].map((heads) => pagedAttention(turned(scene.input(heads * headDim)), cache));
    },
    script,
  }),
  // Layers that only read a cache need only the output rows.
  ...cases("paged_attention.output_rows", {
    shapes: { headDim: [32], numerics: ["fast"] },
    inputs: { position: [0, 64, 544], outputs: [1, 4, 33] },
    build({ headDim }, scene) {
      const cache = kvWrite(scene.input(headDim), scene.input(headDim), headDim);
      const q = qkNorm(outputRows(scene.input(2 * headDim)), scene.norm(headDim));
      return pagedAttention(rope(q, ropeOf(headDim, "half")), cache, undefined, { window: 530 });
    },
    script({ position, outputs }, random) {
      const span = (rows: number, own: Parameters<typeof spanOf>[1]) => spanOf(tokensOf(random, "normal", rows), own);
      const earlier = Array.from({ length: position / 32 }, (_, step) => [
        span(32, { position: 32 * step, outputs: 0 }),
      ]);
      const other = span(3, { sequence: 1, pages: [31], outputs: Math.min(2, outputs - 1) });
      return [...earlier, [other, span(outputs + 3, { position, outputs })]];
    },
  }),
  // A head of 106 has a whole run of scaled values, then a block and a part of one, and ends inside a quad.
  ...cases("paged_attention.cache", {
    shapes: { kv: ["q8_0", "fp8"], heads: ["4x2x106"] },
    inputs: { batch: ["0+1", "33+1", "520+1", "30+4,0+2", "3+34"], fill: ["normal", "outliers", "zero", "tiny"] },
    build: ({ heads }, scene) => attention(scene, heads),
    script,
  }),
  // Values so small that their f16 scales are subnormal.
  ...cases("paged_attention.faint", {
    shapes: { kv: ["q8_0"] },
    inputs: { batch: ["2+1", "200+1", "520+1", "3+34"] },
    build(_, scene) {
      const [queries, keys, values] = [2 ** 10, 2 ** -10, 2 ** -10].map((scale) =>
        embed(scene.graph, scene.weight("f32", 64, filledTable(scene.random, 64)), "token", scale),
      );
      return pagedAttention(queries, kvWrite(keys, values, 64));
    },
    script,
  }),
  ...cases("paged_attention.cache_fused", {
    shapes: { kv: ["q8_0", "fp8"], heads: ["2x1x32"] },
    inputs: { batch: ["0+1", "3+1", "520+1", "2+4"], fill: ["normal", "huge"] },
    build: ({ heads }, scene) => attention(scene, heads, "norm_rope"),
    script,
  }),
  ...cases("paged_attention.quantized", {
    shapes: { heads: ["2x1x64"], numerics: ["fast"], limit: [64] },
    inputs: { batch: ["0+1", "32+1", "520+1", "2+3", "520+2"] },
    build: ({ heads }, scene) => scene.linear(attention(scene, heads), "q8_0", 19),
    script,
  }),
  // A cache with scales is written by a kernel of its own, so only the conversion is fused.
  ...cases("paged_attention.cache_quantized", {
    shapes: { heads: ["2x1x64"], numerics: ["fast"], kv: ["q8_0"], limit: [64] },
    inputs: { batch: ["2+3", "520+1"] },
    build: ({ heads }, scene) => scene.linear(attention(scene, heads), "q8_0", 19),
    script,
  }),
];
