import { cpSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { golden } from "../../../../test/support/goldens.js";
import { opened, scratch } from "./fixtures.js";

/** A copy of a golden model in which one file's text is changed. */
function edited(name: string, file: string, edit: (text: string) => string): string {
  const folder = scratch();
  cpSync(golden(`models/${name}`), folder, { recursive: true });
  writeFileSync(join(folder, file), edit(readFileSync(join(folder, file), "latin1")), "latin1");
  return folder;
}

function withSetting(name: string, setting: string): string {
  return edited(name, "config.json", (text) => text.replace(/}\s*$/, `, ${setting} }`));
}

test.each([
  ["[0.0, Infinity]", undefined],
  ['[0.5, {"__float__": "Infinity"}]', [0.5, 1e38]],
  ["[0.001, 2]", [0.001, 2]],
])("time_step_limit may be %s", async (limit, stepLimits) => {
  const { config } = await opened(withSetting("nemotron_h", `"note": "To Infinity, ]", "time_step_limit": ${limit}`));
  expect(config).toHaveProperty("stepLimits", stepLimits);
});

test.each([
  ["nemotron_h", '"time_step_limit": [2, 1]', /time_step_limit/],
  ["nemotron_h", '"mamba_num_heads": 4', /ssm_in.weight.* has 328 outputs/],
  ["nemotron_h", '"mlp_hidden_act": "gelu"', /mlp_hidden_act/],
  ["nemotron_h_moe", '"n_group": 2', /n_group/],
  ["qwen3_5", '"quantization_config": {"quant_method": "hqq"}', /hqq/],
])("%s with %s is refused", async (name, setting, reason) => {
  await expect(opened(withSetting(name, setting))).rejects.toThrow(reason);
});

test.each(["model.visual.blocks.0.", "mtp.layers.0."])("Qwen3.5's tensors under %s are skipped", async (prefix) => {
  const stored = "model.language_model.layers.0.mlp.up_proj.weight";
  const renamed = (text: string): string => text.replace(stored, prefix.padEnd(stored.length, "x"));
  const { weights } = await opened(edited("qwen3_5", "model.safetensors", renamed));
  expect(weights.size).toBe((await opened(golden("models/qwen3_5"))).weights.size - 1);
});
