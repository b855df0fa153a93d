import type { Family } from "./parts/family.js";

/** A family's code is loaded on use, so the registry knows it only by the names that files give it. */
export interface RegistryEntry {
  /** Its `general.architecture` in a GGUF, the usual one first; none, if no converter writes it. */
  readonly architectures: readonly string[];
  /** Its `model_type` in a `config.json`. */
  readonly modelTypes: readonly string[];
  load(): Promise<{ readonly default: Family }>;
}

function entry(load: RegistryEntry["load"], architectures: string, modelTypes = architectures): RegistryEntry {
  return { load, architectures: architectures.split(" ").filter(Boolean), modelTypes: modelTypes.split(" ") };
}

export const FAMILIES: readonly RegistryEntry[] = [
  entry(() => import("./llama.js"), "llama", "llama idefics3 smolvlm mistral"),
  entry(() => import("./mistral3.js"), "mistral3", "ministral3 mistral3"),
  entry(() => import("./qwen2.js"), "qwen2"),
  entry(() => import("./qwen3.js"), "qwen3 qwen3moe", "qwen3 qwen3_moe"),
  entry(() => import("./qwen35.js"), "qwen35 qwen35moe", "qwen3_5 qwen3_5_text qwen3_5_moe qwen3_5_moe_text"),
  entry(() => import("./qwen4.js"), "qwen4exp", "qwen4 qwen4_text qwen4_moe qwen4_moe_text qwen4_exp qwen4_exp_text"),
  entry(() => import("./nemotron-h.js"), "nemotron_h nemotron_h_moe", "nemotron_h"),
  entry(() => import("./lfm2.js"), "lfm2 lfm2moe", "lfm2 lfm2_moe"),
  entry(() => import("./lfm3.js"), "lfm3"),
  entry(() => import("./muse-glimmer.js"), "muse-glimmer", "muse_glimmer muse_glimmer_text"),
  entry(() => import("./glm4-moe-lite.js"), "deepseek2", "glm4_moe_lite"),
  entry(() => import("./phi3.js"), "phi3"),
  entry(() => import("./gemma3.js"), "gemma3 gemma-embedding", "gemma3 gemma3_text"),
  entry(() => import("./gemma4.js"), "gemma4", "gemma4 gemma4_text gemma4_unified gemma4_unified_text"),
  entry(() => import("./gpt-oss.js"), "gpt-oss gptoss", "gpt_oss"),
  entry(() => import("./granite.js"), "granite"),
  entry(() => import("./smollm3.js"), "smollm3"),
  entry(() => import("./gpt2.js"), "gpt2"),
  entry(() => import("./bert.js"), "bert", "bert roberta xlm-roberta"),
  entry(() => import("./nomic-bert.js"), "nomic-bert", "nomic_bert"),
  entry(() => import("./modernbert.js"), "modern-bert", "modernbert"),
  entry(() => import("./mpnet.js"), "", "mpnet"),
];

export function familiesBy(names: "architectures" | "modelTypes"): Record<string, RegistryEntry> {
  return Object.fromEntries(FAMILIES.flatMap((family) => family[names].map((name) => [name, family])));
}
