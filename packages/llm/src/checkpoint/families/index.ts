import type { Family } from "../checkpoint.js";
import type { FamilyFormat } from "./family.js";
import { gpt2 } from "./gpt2.js";
import { llama } from "./llama.js";
import { qwen2, qwen3, qwen3moe } from "./qwen.js";

export const FAMILIES: Readonly<Record<Family, FamilyFormat>> = { llama, qwen2, qwen3, qwen3moe, gpt2 };
