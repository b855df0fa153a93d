// Checkpoints with the settings that a family's main golden lacks. test/goldens/README.md lists them.
import { expect, test } from "vitest";
import { golden } from "../../../test/support/goldens.js";
import { EXACT_BOUND, largestDifference, measure, type Run } from "./golden-cases.js";
import { logitsOf } from "./golden-logits.js";

const run: Run = (model, options, tokens) => logitsOf(golden(`models/${model}`), options, tokens);

test.each([
  "qwen4-dense",
  "qwen4_moe-ngrams",
  "glm4_moe_lite-odd",
  "deepseek2-yarn/model.gguf",
  "deepseek2-yarn/model-whole.gguf",
  "lfm3-plain/model.gguf",
])("exact logits of %s are those of transformers", async (model) => {
  const each = { model, expected: `${model.split("/")[0]}/expected.safetensors` };
  const differences = await measure(run, each, { backend: "cpu", numerics: "exact" }, largestDifference);
  for (const [path, rows] of Object.entries(differences)) {
    expect(Math.max(...rows), path).toBeLessThanOrEqual(EXACT_BOUND);
  }
});
