import { describe, expect, test } from "vitest";
import { buildModel } from "../src/checkpoint/build.js";
import { type LoadOptions, loadModel } from "../src/index.js";
import { edited, goldenBytes, opened, parseSafetensors } from "./checkpoint/fixtures.js";
import { greatestDifference, logitsOf, model, quantized } from "./quantize/fixtures.js";
import { folderWith, goldenJson, tokenizerOf } from "./text-sources.js";

const EXACT_BOUND = 1e-3;

async function expectLogits(source: string, expected: string, options?: LoadOptions): Promise<void> {
  const { input_ids, logits } = parseSafetensors(goldenBytes(`${expected}.safetensors`));
  const found = await logitsOf(source, [...new Int32Array(input_ids.bytes.buffer)], options);
  expect(greatestDifference([[...new Float32Array(logits.bytes.buffer)]], found)).toBeLessThanOrEqual(EXACT_BOUND);
}

describe("Phi-3", () => {
  test("takes the long rope only in a context past its original one, from a folder and from a GGUF", async () => {
    const { out } = await quantized(model("phi3"), { type: "f32" });
    for (const source of [model("phi3"), out]) {
      expect(buildModel(await opened(source)).context).toBe(80);
      await expectLogits(source, "phi3/expected");
      await expectLogits(source, "phi3/expected-long", { context: 90 });
    }
  });

  test("slides a window in every layer, as Mistral does", async () => {
    await expectLogits(edited("phi3", { sliding_window: 9 }), "phi3/expected-window");
  });
});

describe("Gemma 3", () => {
  test("keeps its two kinds of layer in a GGUF", async () => {
    await expectLogits((await quantized(model("gemma3"), { type: "f32" })).out, "gemma3/expected");
  });

  test("reads the same config from a multimodal model, and as transformers 5 spells it", async () => {
    const { rope_scaling, rope_theta, rope_local_base_freq, ...rest } = goldenJson("models/gemma3/config.json");
    const rope_parameters = {
      full_attention: { ...(rope_scaling as object), rope_theta },
      sliding_attention: { rope_type: "default", rope_theta: 500 },
    };
    const text_config = { ...rest, rope_parameters };
    const modern = edited("gemma3", {
      model_type: "gemma3",
      rope_scaling: undefined,
      rope_theta: undefined,
      text_config,
    });
    const legacy = edited("gemma3", { rope_local_base_freq: 500 });
    expect((await opened(modern)).config).toEqual((await opened(legacy)).config);
  });

  test("scales attention by query_pre_attn_scalar", async () => {
    const { config } = await opened(edited("gemma3", { query_pre_attn_scalar: 64 }));
    expect(config.layers.map(({ scale }) => scale)).toEqual(Array(7).fill(1 / 8));
  });

  test("has a tokenizer that keeps each space with the text before it", async () => {
    const file = {
      pre_tokenizer: { type: "Split", pattern: { String: " " }, behavior: "MergedWithPrevious" },
      model: { type: "BPE", vocab: { a: 0, " ": 1, "a ": 2, " a": 3 }, merges: [], ignore_merges: true },
    };
    const tokenizer = await tokenizerOf(folderWith({ "tokenizer.json": file }));
    expect(tokenizer.encode("a  a")).toEqual([2, 1, 0]);
  });
});

test("Granite's divisor of the logits leaves its embeddings alone", async () => {
  const [plain, divided] = await Promise.all(
    [1, 8].map(async (logits_scaling) => {
      const options = { backend: "reference", embedding: true, tokenizer: false, onNotice() {} } as const;
      const loaded = await loadModel(edited("granite", { logits_scaling }), options);
      return loaded.embed([[1, 2, 3]], { normalize: false }).finally(() => loaded.dispose());
    }),
  );
  expect(divided).toEqual(plain);
});

test.each([
  [{ no_rope_layers: [0, 1, 1, 1] }, ["plain", "rope", "rope", "rope"]],
  [{ no_rope_layers: null, no_rope_layer_interval: 2 }, ["rope", "plain", "rope", "plain"]],
  [{ use_sliding_window: true, sliding_window: 8, layer_types: null }, ["rope", "rope", "rope", 8]],
])("SmolLM3 with %j has the layers %j", async (changes, expected) => {
  const { config } = await opened(edited("smollm3", changes));
  expect(config.layers.map(({ rope, window }) => window ?? (rope ? "rope" : "plain"))).toEqual(expected);
});
