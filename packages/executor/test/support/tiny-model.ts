import { encodeValues } from "@plumbline/codecs";
import * as ir from "@plumbline/ir";
import type { WeightReader } from "../../src/backend/backend.js";
import { mix } from "../../src/base/gumbel.js";

export { GREEDY } from "../../src/backend/backend.js";

const DEFAULTS = {
  seed: 1,
  /** Of the matrices. Vectors are f32. */
  format: "f32" as ir.WeightFormat,
  vocabulary: 97,
  width: 64,
  hidden: 96,
  layers: 2,
  heads: 4,
  kvHeads: 2,
  headDim: 32,
  qkNorm: false,
  /** As Gemma has: a norm of what each block adds to the residual stream. */
  postNorms: false,
  /** On q, k and v. */
  bias: false,
  /** Starts each layer with a convolution and a gated delta net. */
  recurrent: false,
  /** For each layer, its sliding window; 0, or none, for a layer that sees every key. */
  windows: [] as number[],
  /** Whether every layer attends to the first one's KV cache. */
  sharedCache: false,
  /** How many positions a row can have for rope. */
  axes: 1,
  /** How many LoRA adapters each layer's queries have. */
  adapters: 0,
  pairing: "half" as ir.Rope["pairing"],
};

export type TinyOptions = Partial<typeof DEFAULTS>;

export interface TinyModel {
  /** Its outputs are "logits" and "token". */
  readonly graph: ir.Graph;
  readonly read: WeightReader;
  readonly vocabulary: number;
}

export function randomTokens(count: number, seed = 1, vocabulary = DEFAULTS.vocabulary): number[] {
  return Array.from({ length: count }, (_, index) => mix(mix(seed) + index) % vocabulary);
}

/** A Llama-shaped transformer with seeded random weights. */
export function tinyModel(options: TinyOptions = {}): TinyModel {
  const settings = { ...DEFAULTS, ...options };
  const { format, vocabulary, width, hidden, heads, kvHeads, headDim, pairing } = settings;
  const builder = new ir.GraphBuilder();
  const stored = new Map<string, Uint8Array>();
  let draws = mix(settings.seed);
  const uniform = (): number => mix(draws++) / 2 ** 31 - 1;

  function weight(stem: string, type: ir.WeightFormat, rows: number, columns: number, fill: () => number): ir.Weight {
    const name = builder.scoped(`${stem}.weight`);
    stored.set(name, encodeValues(type, Float32Array.from({ length: rows * columns }, fill)));
    return { name, format: type, rows, columns };
  }
  function projection(stem: string, rows: number, columns: number, biased = false): ir.Projection {
    const matrix = weight(stem, format, rows, columns, () => (2 * uniform()) / Math.sqrt(columns));
    return { weight: matrix, ...(biased && { bias: weight(`${stem}_bias`, "f32", 1, rows, () => uniform() / 4) }) };
  }
  function norm(stem: string, length: number): ir.Norm {
    return { weight: weight(stem, "f32", 1, length, () => 1 + uniform() / 4), epsilon: 1e-5 };
  }

  const frequencies = Array.from({ length: headDim / 2 }, (_, pair) => 10000 ** ((-2 * pair) / headDim));
  const axes = settings.axes > 1 && { axes: frequencies.map((_, pair) => pair % settings.axes) };
  const rope = { headDim, pairing, frequencies, magnitude: 1, ...axes };
  let layer = 0;
  let cache: ir.Value | undefined;

  function adapted(base: ir.Value, x: ir.Value): ir.Value {
    const { adapters } = settings;
    const table = [adapters, 0, ...Array.from({ length: adapters }, (_, index) => [index, 1]).flat()];
    const routes = ir.embed(
      builder,
      weight("routes", "f32", adapters + 1, 2, () => table.shift() as number),
      "adapter",
    );
    const a = weight("lora_a", "f32", 8 * adapters, x.width, uniform);
    return ir.lora(base, x, routes, a, weight("lora_b", "f32", base.width * adapters, 8, uniform));
  }

  function attention(x: ir.Value): ir.Value {
    let q = ir.linear(x, projection("q", heads * headDim, width, settings.bias), "q");
    let k = ir.linear(x, projection("k", kvHeads * headDim, width, settings.bias), "k");
    const v = ir.linear(x, projection("v", kvHeads * headDim, width, settings.bias), "v");
    if (settings.adapters > 0) q = adapted(q, x);
    if (settings.qkNorm) {
      q = ir.qkNorm(q, norm("q_norm", headDim));
      k = ir.qkNorm(k, norm("k_norm", headDim));
    }
    const mask = settings.windows[layer] ? { window: settings.windows[layer] } : "causal";
    const queries = ir.rope(q, rope);
    if (!cache || !settings.sharedCache) cache = ir.kvWrite(ir.rope(k, rope), v, headDim);
    const attended = ir.pagedAttention(queries, cache, undefined, mask);
    return ir.linear(attended, projection("o", width, heads * headDim), "o");
  }
  function feedForward(x: ir.Value): ir.Value {
    const gate = ir.linear(x, projection("gate", hidden, width), "gate_up");
    const up = ir.linear(x, projection("up", hidden, width), "gate_up");
    return ir.linear(ir.siluMul(gate, up), projection("down", width, hidden), "down");
  }
  function deltaNet(x: ir.Value): ir.Value {
    const shape = { heads, keyHeads: kvHeads, keyDim: headDim, valueDim: headDim };
    const channels = ir.channelsOf(shape);
    const [window, state] = [ir.windowState(builder, channels, 3), ir.headsState(builder, shape)];
    const mixed = ir.linear(x, projection("qkv", channels, width), "qkvz");
    const ba = ir.linear(x, projection("ba", 2 * heads, width), "ba");
    const convolved = ir.conv1dUpdate(mixed, window, { taps: weight("taps", "f32", 1, 3 * channels, uniform) });
    const qkv = ir.l2Norm(convolved, 2 * kvHeads, headDim, 1e-6);
    // It forgets slowly, so that a wrong state shows long after.
    const rates = weight("rates", "f32", 1, heads, () => -0.01);
    const gates = ir.gdnGates(ba, { rates, bias: weight("dt", "f32", 1, heads, uniform) });
    const recalled = ir.rmsNorm(ir.gdnRecurrence(qkv, gates, state, shape), norm("gdn_norm", heads * headDim));
    return ir.linear(recalled, projection("gdn_out", width, heads * headDim), "gdn_out");
  }
  function block(input: ir.Value): ir.Value {
    const x = settings.recurrent ? ir.add(input, deltaNet(input)) : input;
    const post = (y: ir.Value, stem: string): ir.Value => (settings.postNorms ? ir.rmsNorm(y, norm(stem, width)) : y);
    const attended = ir.add(x, post(attention(ir.rmsNorm(x, norm("attn_norm", width))), "post_attn_norm"));
    return ir.add(attended, post(feedForward(ir.rmsNorm(attended, norm("ffn_norm", width))), "post_ffn_norm"));
  }

  let x = ir.embed(builder, weight("embedding", format, vocabulary, width, uniform));
  for (; layer < settings.layers; layer++) x = builder.scope(`blk.${layer}`, () => block(x));
  const last = ir.finalNorm(ir.outputRows(x), norm("output_norm", width));
  const logits = ir.lmHead(last, projection("output", vocabulary, width)).named("logits");

  const read: WeightReader = async ({ name, rows }, firstRow, rowCount) => {
    const bytes = stored.get(name) as Uint8Array;
    const rowBytes = bytes.length / rows;
    return bytes.slice(firstRow * rowBytes, (firstRow + rowCount) * rowBytes);
  };
  return { graph: builder.finish(logits, ir.sample(logits).named("token")), read, vocabulary };
}
