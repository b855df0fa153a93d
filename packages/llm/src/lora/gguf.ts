// Reads an adapter that llama.cpp's convert_lora_to_gguf.py wrote.

import { LlmError, quote } from "../base/errors.js";
import type { StoredModel } from "../checkpoint/checkpoint.js";
import { readGgufHeader } from "../formats/gguf/header.js";
import { Settings } from "../formats/settings.js";
import { transposed } from "../formats/tensor.js";
import type { ModelFile } from "../hub/files.js";
import { byModule, factors, type StoredAdapter } from "./stored.js";

export async function readGgufAdapter(file: ModelFile, { config }: StoredModel): Promise<StoredAdapter> {
  const header = await readGgufHeader(file);
  const { metadata } = header;
  const settings = new Settings(file.label, (key) => metadata.get(key));
  if (settings.get("general.type") !== "adapter") {
    const problem = `${quote(file.label)} is not an adapter: its general.type is ${quote(settings.get("general.type"))}.`;
    throw new LlmError("not-a-model", problem, "give `lora` a LoRA adapter's folder or GGUF.");
  }
  settings.allowOnly({ "adapter.type": ["lora"], "general.architecture": [config.architecture] });
  const alpha = settings.optionalPositive("adapter.lora.alpha");
  settings.passOver(["adapter.lora.task_name", "adapter.lora.prompt_prefix"]);
  const keys = metadata.keys().filter((key) => key.startsWith("adapter."));
  settings.allowUnread(Object.fromEntries(keys.map((key) => [key, []])));

  const updates = [...byModule(header.tensors(), /^(.+\.weight)\.lora_([ab])$/)].map(([name, { a, b }]) => {
    const pair = name === "token_embd.weight" ? factors(file, name, a, b && transposed(b)) : factors(file, name, b, a);
    // llama.cpp takes an alpha of 0, or none, to mean no scaling.
    return { name, ...pair, scale: alpha ? alpha / pair.right.rows : 1 };
  });
  return { container: "gguf", file, updates };
}
