import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { golden } from "../../../../test/support/goldens.js";
import { type LoadOptions, loadModel } from "../../src/index.js";
import { type QuantizeOptions, type QuantizeResult, quantizeModel } from "../../src/quantize/index.js";
import { type RawTensor, safetensors, scratch } from "../checkpoint/fixtures.js";

export const QUIET = { onNotice: () => {} };

export const TEXT = Array.from(
  { length: 24 },
  (_, index) => `On day ${index * 37} the ${["river", "old keeper", "wind"][index % 3]} rose, and we wrote it down.`,
).join("\n");

export function model(name: string): string {
  return golden(`models/${name}`);
}

export async function quantized(source: string, options: QuantizeOptions): Promise<QuantizeResult & { out: string }> {
  const out = options.out ?? join(scratch(), "out.gguf");
  return { out, ...(await quantizeModel(source, { out, threads: 1, backend: "cpu", ...QUIET, ...options })) };
}

export function formatsOf({ tensors }: QuantizeResult): Record<string, string> {
  return Object.fromEntries(tensors.map(({ name, format }) => [name, format]));
}

export async function logitsOf(source: string, tokens: number[], options: LoadOptions = {}): Promise<number[][]> {
  const settings: LoadOptions = { backend: "cpu", numerics: "exact", threads: 1, tokenizer: false, ...QUIET };
  const loaded = await loadModel(source, { ...settings, ...options });
  const rows: number[][] = [];
  for await (const row of loaded.logits(tokens)) rows.push([...row]);
  await loaded.dispose();
  return rows;
}

export function greatestDifference(a: number[][], b: number[][]): number {
  const others = b.flat();
  return a.flat().reduce((greatest, value, index) => Math.max(greatest, Math.abs(value - others[index])), 0);
}

interface Shape {
  readonly hidden: number;
  readonly inner: number;
  readonly config?: Record<string, unknown>;
  /** Changes a tensor's values before it is saved. */
  edit?(name: string, values: Float32Array): void;
}

/** A tied Llama of one layer and two heads, with biased attention and no tokenizer. */
export function smallLlama({ hidden, inner, config, edit }: Shape): string {
  const shapes: Record<string, number[]> = {
    "embed_tokens.weight": [32, hidden],
    "norm.weight": [hidden],
    "layers.0.input_layernorm.weight": [hidden],
    "layers.0.post_attention_layernorm.weight": [hidden],
    "layers.0.mlp.gate_proj.weight": [inner, hidden],
    "layers.0.mlp.up_proj.weight": [inner, hidden],
    "layers.0.mlp.down_proj.weight": [hidden, inner],
  };
  for (const role of "qkvo") {
    shapes[`layers.0.self_attn.${role}_proj.weight`] = [hidden, hidden];
    shapes[`layers.0.self_attn.${role}_proj.bias`] = [hidden];
  }
  const tensors = Object.entries(shapes).map(([name, shape], seed): [string, RawTensor] => {
    const scale = shape.length === 1 ? 1 : 2 / Math.sqrt(shape[1]);
    const length = shape.reduce((a, b) => a * b);
    const values = Float32Array.from({ length }, (_, index) => scale * Math.sin((index + seed) ** 2));
    edit?.(name, values);
    return [name, { dtype: "F32", shape, bytes: new Uint8Array(values.buffer) }];
  });
  const folder = scratch();
  writeFileSync(join(folder, "model.safetensors"), safetensors(Object.fromEntries(tensors)));
  const usual = { model_type: "llama", num_hidden_layers: 1, num_attention_heads: 2, max_position_embeddings: 64 };
  const all = { ...usual, hidden_size: hidden, tie_word_embeddings: true, attention_bias: true, ...config };
  writeFileSync(join(folder, "config.json"), JSON.stringify(all));
  return folder;
}
