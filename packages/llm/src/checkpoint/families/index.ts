import { type Tensor, unfused } from "../../formats/tensor.js";
import type { Family, ModelConfig } from "../checkpoint.js";
import { bert } from "./bert.js";
import type { FamilyFormat } from "./family.js";
import { gemma3 } from "./gemma3.js";
import { gpt2 } from "./gpt2.js";
import { lfm2 } from "./lfm2.js";
import { llama } from "./llama.js";
import { nemotronH, nemotronHMoe } from "./nemotron-h.js";
import { phi3 } from "./phi3.js";
import { qwen2, qwen3, qwen3moe } from "./qwen.js";
import { qwen35, qwen35moe } from "./qwen35.js";

export const FAMILIES: Readonly<Record<Family, FamilyFormat>> = {
  llama,
  qwen2,
  qwen3,
  qwen3moe,
  qwen35,
  qwen35moe,
  nemotron_h: nemotronH,
  nemotron_h_moe: nemotronHMoe,
  lfm2,
  phi3,
  gemma3,
  gpt2,
  bert,
};

/** The tensors that the architecture reads in place of a stored one. */
export function unpacked(tensor: Tensor, config: ModelConfig): Tensor[] {
  const { unpack = unfused } = FAMILIES[config.family];
  return unpack(tensor, config);
}
