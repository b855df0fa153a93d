import type { Family } from "../checkpoint.js";
import { bert } from "./bert.js";
import type { FamilyFormat } from "./family.js";
import { gpt2 } from "./gpt2.js";
import { lfm2 } from "./lfm2.js";
import { llama } from "./llama.js";
import { nemotronH, nemotronHMoe } from "./nemotron-h.js";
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
  gpt2,
  bert,
};
