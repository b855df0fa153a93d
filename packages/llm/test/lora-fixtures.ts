import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { decodeValues, encodeValues } from "@plumbline/codecs";
import { golden } from "../../../test/support/goldens.js";
import { mix } from "../../executor/src/base/gumbel.js";
import { parseSafetensors, type RawTensor, safetensors, scratch } from "./checkpoint/fixtures.js";

const TABLES = /(embed_tokens|embeddings|wte|wpe)$/;

export interface Training {
  /** The modules to adapt. By default every matrix, but for experts and the tables and head. */
  readonly targets?: RegExp;
  readonly config?: Record<string, unknown>;
  rankOf?(module: string): number;
  /** What PEFT makes of `config`. */
  scaleOf?(module: string): number;
  readonly seed?: number;
}

export function f32(shape: number[], values: Float32Array): RawTensor {
  return { dtype: "F32", shape, bytes: encodeValues("f32", values) };
}

export function adapterFolder(config: object, tensors: Record<string, RawTensor>): string {
  const folder = scratch();
  writeFileSync(join(folder, "adapter_config.json"), JSON.stringify({ peft_type: "LORA", ...config }));
  writeFileSync(join(folder, "adapter_model.safetensors"), safetensors(tensors));
  return folder;
}

/** A random adapter as PEFT saves one, and its model with W + scale·B·A in place of each W, in transformers' own layout. */
export function trained(folder: string, training: Training = {}): { adapter: string; merged: string } {
  const { targets = /^(?!.*\.experts\.).*\.(layers|h)\./, rankOf = () => 3, scaleOf = () => 2 } = training;
  const tensors = parseSafetensors(readFileSync(join(folder, "model.safetensors")));
  const saved: Record<string, RawTensor> = {};
  let draws = mix(training.seed ?? 1);
  const random = (count: number): Float32Array => new Float32Array(count).map(() => (mix(draws++) / 2 ** 31 - 1) / 8);
  for (const [name, stored] of Object.entries(tensors)) {
    const module = name.replace(/\.weight$/, "");
    if (module === name || stored.shape.length !== 2 || !targets.test(module)) continue;
    // A table, and GPT-2's Conv1D, have a row for each input.
    const isFlipped = TABLES.test(module) || /\.c_\w+$/.test(module);
    const [outputs, inputs] = isFlipped ? stored.shape.toReversed() : stored.shape;
    const rank = rankOf(module);
    const [a, b] = [random(rank * inputs), random(outputs * rank)];
    const merged = decodeValues(stored.dtype === "BF16" ? "bf16" : "f32", stored.bytes).map((value, at) => {
      const [output, input] = isFlipped
        ? [at % outputs, Math.floor(at / outputs)]
        : [Math.floor(at / inputs), at % inputs];
      let sum = 0;
      for (let inner = 0; inner < rank; inner++) sum += b[output * rank + inner] * a[inner * inputs + input];
      return value + scaleOf(module) * sum;
    });
    tensors[name] = f32(stored.shape, merged);
    const partOf = (letter: string): string =>
      TABLES.test(module) ? `lora_embedding_${letter}` : `lora_${letter}.weight`;
    saved[`base_model.model.${module}.${partOf("A")}`] = f32([rank, inputs], a);
    saved[`base_model.model.${module}.${partOf("B")}`] = f32([outputs, rank], b);
    if (TABLES.test(module) || module === "lm_head") saved[`base_model.model.${module}.base_layer.weight`] = stored;
  }
  const merged = scratch();
  writeFileSync(join(merged, "config.json"), readFileSync(join(folder, "config.json")));
  writeFileSync(join(merged, "model.safetensors"), safetensors(tensors));
  return { adapter: adapterFolder({ r: 3, lora_alpha: 6, ...training.config }, saved), merged };
}

export const LLAMA = golden("models/llama");
export const PEFT = golden("models/llama-lora");
