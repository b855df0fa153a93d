import { readFileSync } from "node:fs";
import { Template } from "@huggingface/jinja";
import { decodeValues, encodeValues } from "@plumbline/codecs";
import type { Weight } from "@plumbline/ir";
import { describe, expect, test } from "vitest";
import { golden } from "../../../../test/support/goldens.js";
import { buildModel } from "../../src/checkpoint/build.js";
import type { Checkpoint } from "../../src/checkpoint/checkpoint.js";
import { readGgufHeader } from "../../src/formats/gguf/header.js";
import { ggufChunks, type MetadataValues, type ShapedTensor } from "../../src/formats/gguf/writer.js";
import { blobFile } from "../../src/hub/blobs.js";
import { readText } from "../../src/text/read.js";
import { expectReadBack, promptOf } from "../chat/answers.js";
import { model, quantized } from "../quantize/fixtures.js";
import { contents, edited, opened, refusalOf, ropeIn, saved } from "./fixtures.js";

type Edit = (tensors: ShapedTensor[]) => ShapedTensor[];

/** A GGUF with other keys and tensors. `undefined` removes a key. */
async function rewritten(path: string, keys: MetadataValues, edit: Edit = (all) => all): Promise<string> {
  const { metadata, shapes, tensors } = await readGgufHeader(blobFile(new Blob([readFileSync(path)]), path));
  const kept = Object.fromEntries(metadata.keys().map((key) => [key, metadata.copy(key)]));
  const shaped = tensors().map((tensor) => ({ ...tensor, shape: shapes.get(tensor.name) }));
  const chunks = [];
  for await (const chunk of ggufChunks({ ...kept, ...keys }, edit(shaped))) chunks.push(chunk);
  return saved(Buffer.concat(chunks));
}

async function written(folder: string): Promise<string> {
  return (await quantized(folder, { type: "f32" })).out;
}

async function expectSameModel(found: string, expected: string): Promise<void> {
  expect(buildModel(await opened(found))).toEqual(buildModel(await opened(expected)));
  expect(await contents(found)).toEqual(await contents(expected));
}

async function tokenizerIn(path: string): Promise<unknown> {
  return (await readText((await opened(path)).text, true)).tokenizer;
}

function vector(name: string, values: number[]): ShapedTensor {
  const bytes = encodeValues("f32", Float32Array.from(values));
  return { name, format: "f32", rows: 1, columns: values.length, read: async () => bytes };
}

const renaming =
  (from: string, to: string): Edit =>
  (all) =>
    all.map((tensor) => ({ ...tensor, name: tensor.name.replace(from, to) }));

/** As `--fuse-qkv` does: weights and biases alike. */
const fuseQkv: Edit = (all) =>
  all.flatMap((tensor) => {
    if (!tensor.name.includes(".attn_q.")) return /\.attn_[kv]\./.test(tensor.name) ? [] : [tensor];
    const parts = [..."qkv"].flatMap((part) =>
      all.filter(({ name }) => name === tensor.name.replace("_q", `_${part}`)),
    );
    const side = tensor.rows > 1 ? "rows" : "columns";
    const read = async () => Buffer.concat(await Promise.all(parts.map((part) => part.read(0, part.rows))));
    const length = parts.reduce((sum, part) => sum + part[side], 0);
    return { ...tensor, name: tensor.name.replace("_q", "_qkv"), [side]: length, shape: undefined, read };
  });

const boolArray = (values: number[]) => ({
  stored: Uint8Array.of(9, 0, 0, 0, 7, 0, 0, 0, values.length, ...Array(7).fill(0), ...values),
});

describe("llama.cpp's converter", () => {
  test.each(["llama", "qwen2", "qwen3_5", "nemotron_h", "lfm2", "gemma3"])("may fuse %s's q, k and v", async (name) => {
    const plain = await written(model(name));
    await expectSameModel(await rewritten(plain, {}, fuseQkv), plain);
  });

  test.each(["modelopt-nvfp4", "compressed-nvfp4-moe"])("keeps the values and scales of %s", async (name) => {
    const [folder, file] = [await opened(golden(`scaled/${name}`)), await opened(golden(`scaled/${name}.gguf`))];
    const requantized = await opened(await written(golden(`scaled/${name}.gguf`)));
    const valuesOf = async ({ read }: Checkpoint, weight?: Weight) =>
      weight ? decodeValues(weight.format, await read(weight, 0, weight.rows)) : expect.unreachable();
    const scaled = [...file.weights.values()].filter(({ origin }) => origin);
    expect(scaled).toHaveLength(7);
    for (const weight of scaled) {
      const twin = folder.weights.get(weight.name);
      const values = await valuesOf(file, weight);
      // The converter reorders Llama's q and k rows.
      const ordered = (some: Float32Array) => (/attn_[qk]/.test(weight.name) ? some.toSorted() : some);
      expect(ordered(values)).toEqual(ordered(await valuesOf(folder, twin)));
      expect(await valuesOf(requantized, requantized.weights.get(weight.name))).toEqual(values);
      expect(await valuesOf(file, weight.activations?.scales)).toEqual(
        await valuesOf(folder, twin?.activations?.scales),
      );
    }
  });

  test("does not record norm_topk_prob, and its mixtures run renormalized, as in llama.cpp", async () => {
    const routingOf = async (path: string) => (await opened(golden(`scaled/${path}`))).config.routing;
    const own = await routingOf("compressed-nvfp4-moe-unnormalized");
    expect(own?.renormalize).toBe(false);
    expect(await routingOf("compressed-nvfp4-moe.gguf")).toEqual({ ...own, renormalize: true });
  });

  const YARN = { "qwen3.rope.scaling.type": "yarn", "qwen3.rope.scaling.factor": { f32: 4 } };
  const ropeWith = async (keys: MetadataValues) =>
    ropeIn((await opened(await rewritten(model("qwen3/model.gguf"), { ...YARN, ...keys }))).config);

  test.each([
    [{ attn_factor: 0.875 }, { "qwen3.rope.scaling.yarn_attn_factor": { f32: 0.875 } }],
    [{ truncate: false }, { "qwen3.rope.scaling.yarn_truncate": false }],
  ])("gives YaRN with %j the rope that transformers does", async (json, keys) => {
    const { config } = await opened(edited("qwen3", { rope_scaling: { rope_type: "yarn", factor: 4, ...json } }));
    expect(await ropeWith(keys)).toEqual(ropeIn(config));
    expect(JSON.stringify(await ropeWith(keys)) === JSON.stringify(await ropeWith({}))).toBe(!("truncate" in json));
  });

  test("names Phi-3's rope longrope", async () => {
    const plain = await written(model("phi3"));
    await expectSameModel(await rewritten(plain, { "phi3.rope.scaling.type": "longrope" }), plain);
  });

  test("may give Nemotron-H either epsilon, and needs both in a new file", async () => {
    const plain = await written(model("nemotron_h"));
    for (const key of ["layer_norm_epsilon", "layer_norm_rms_epsilon"]) {
      await expectSameModel(await rewritten(plain, { [`nemotron_h.attention.${key}`]: undefined }), plain);
    }
  });

  test("gives DistilBERT no token types", async () => {
    const untyped = await rewritten(model("bert/model.gguf"), {}, (all) =>
      all.filter(({ name }) => !/types/.test(name)),
    );
    expect(buildModel(await opened(untyped)).graph.nodes.filter(({ op }) => op === "embed")).toHaveLength(2);
  });
});

describe("Ollama", () => {
  const TOOL = { name: "f", parameters: { type: "object", properties: { x: { type: "string" } } } };
  const CALLED = { reasoning: "Hm.", calls: [{ name: "f", arguments: { x: "a" } }] };
  const withTowers: Edit = (all) => [
    ...all,
    ...["v.blk.0.w", "mm.w", "mtp.fc.weight"].map((name) => vector(name, [1])),
  ];

  test("has its own keys for Gemma 3's ropes, and a cap that the model lacks", async () => {
    const plain = await written(edited("gemma3", { rope_theta: 5e5, rope_local_base_freq: 500 }));
    const keys = {
      "gemma3.rope.freq_base": undefined,
      "gemma3.rope.freq_base_swa": undefined,
      "gemma3.rope.global.freq_base": { f32: 5e5 },
      "gemma3.rope.local.freq_base": { f32: 500 },
      "gemma3.final_logit_softcapping": { f32: 30 },
    };
    const ollama = await rewritten(plain, keys);
    await expectSameModel(ollama, plain);
    await expectSameModel(await written(ollama), plain);
  });

  test("leaves out a large Gemma 3's ropes, epsilon and chat template", async () => {
    const plain = await written(edited("gemma3", { max_position_embeddings: 131072 }));
    const absent = ["freq_base", "freq_base_swa", "scaling.type", "scaling.factor"].map((key) => `gemma3.rope.${key}`);
    const keys = Object.fromEntries(
      [...absent, "gemma3.attention.layer_norm_rms_epsilon"].map((key) => [key, undefined]),
    );
    const ollama = await rewritten(plain, keys, withTowers);
    await expectSameModel(await written(ollama), plain);
    const { chatTemplate = "" } = await readText((await opened(ollama)).text, false);
    const messages = ["system", "user", "assistant", "user"].map((role, index) => ({ role, content: `${index}` }));
    expect(new Template(chatTemplate).render({ messages, bos_token: "<bos>", add_generation_prompt: true })).toBe(
      "<bos><start_of_turn>user\n0\n\n1<end_of_turn>\n<start_of_turn>model\n2<end_of_turn>\n" +
        "<start_of_turn>user\n3<end_of_turn>\n<start_of_turn>model\n",
    );
  });

  test("lists which of Gemma 3's layers slide", async () => {
    const keys = { "gemma3.attention.sliding_window_pattern": boolArray([0, 1, 1, 0, 0, 1, 0]) };
    const { config } = await opened(await rewritten(await written(model("gemma3")), keys));
    expect(config.layers.map(({ window }) => Number(window !== undefined))).toEqual([0, 1, 1, 0, 0, 1, 0]);
  });

  test("calls Gemma 4's tokenizer SentencePiece", async () => {
    const plain = model("gemma4/model.gguf");
    const keys = {
      "tokenizer.ggml.model": "llama",
      "tokenizer.ggml.pre": "gemma4",
      "tokenizer.chat_template": undefined,
      "tokenizer.ggml.add_bos_token": false,
    };
    const ollama = await rewritten(plain, keys, withTowers);
    expect(await tokenizerIn(ollama)).toEqual(await tokenizerIn(plain));
    expect(await tokenizerIn(await written(ollama))).toEqual(await tokenizerIn(plain));
    const { chatTemplate } = await readText((await opened(ollama)).text, false);
    expect(await promptOf({ chatTemplate })).toBe("<s><|turn>user\nGo<turn|>\n<|turn>model\n");
    const answer = '<|channel>thought\nHm.<channel|><|tool_call>call:f{x:<|"|>a<|"|>}<tool_call|>';
    await expectReadBack({ chatTemplate, tools: [TOOL], thinking: true }, answer, CALLED, "none");
  });

  test("has its own names for gpt-oss, and leaves out how it splits text and scales rope", async () => {
    const plain = model("gpt_oss/model.gguf");
    const { metadata } = await readGgufHeader((await opened(plain)).stored.files[0]);
    const own = metadata.keys().filter((key) => key.startsWith("gpt-oss."));
    const kept = own.filter((key) => !/yarn_|scaling\.type|expert_feed/.test(key));
    const keys = {
      ...Object.fromEntries(own.map((key) => [key, undefined])),
      ...Object.fromEntries(kept.map((key) => [key.replace("-", ""), metadata.copy(key)])),
      "general.architecture": "gptoss",
      "tokenizer.ggml.pre": "default",
      "tokenizer.chat_template": undefined,
    };
    const names = [
      ["attn_output", "attn_out"],
      ["post_attention_norm", "ffn_norm"],
      ["sinks.weight", "sinks"],
    ];
    const ollama = await rewritten(plain, keys, (all) =>
      names.reduce((tensors, [from, to]) => renaming(from, to)(tensors), all),
    );
    await expectSameModel(ollama, plain);
    await expectSameModel(await written(ollama), await written(plain));
    expect(await tokenizerIn(ollama)).toEqual(await tokenizerIn(plain));
    const { chatTemplate } = await readText((await opened(ollama)).text, false);
    const answer =
      "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant" +
      '<|channel|>commentary to=functions.f <|constrain|>json<|message|>{"x": "a"}';
    await expectReadBack({ chatTemplate, tools: [TOOL] }, answer, CALLED, "none");
  });

  test("lists more tokens than the table has rows", async () => {
    const { tokenizer } = await readText((await opened(model("qwen2/model.gguf"))).text, true);
    const tokens = [...(tokenizer?.tokens ?? []), "<image_soft_token>"];
    const keys = {
      "tokenizer.ggml.tokens": tokens,
      "tokenizer.ggml.token_type": new Int32Array(tokens.length).fill(1),
    };
    const { text } = await opened(await rewritten(model("qwen2/model.gguf"), keys));
    expect((await readText(text, true)).tokenizer?.tokens).toEqual(tokenizer?.tokens);
  });

  test.each<[string, MetadataValues, Edit]>([
    ["lfm2", {}, renaming("token_embd_norm", "output_norm")],
    [
      "qwen3_5",
      {
        "qwen35.attention.head_count_kv": Int32Array.of(0, 0, 0, 2),
        "qwen35.rope.mrope_section": Int32Array.of(2, 1, 1),
        "qwen35.rope.mrope_interleaved": true,
        "qwen35.ssm.v_head_reordered": true,
      },
      renaming("ssm_dt.bias", "ssm_dt"),
    ],
    ["nemotron_h-latent", {}, (all) => renaming("latent_up", "latent_out")(renaming("latent_down", "latent_in")(all))],
  ])("has its own names in %s", async (name, keys, edit) => {
    const plain = await written(model(name));
    await expectSameModel(await rewritten(plain, keys, (all) => withTowers(edit(all))), plain);
  });

  test.each([undefined, "default"])("gives Llama 3 the pre-tokenizer %s", async (pre) => {
    const { tokenizer } = await readText((await opened(model("llama/model.gguf"))).text, true);
    const tokens = { "tokenizer.ggml.tokens": tokenizer?.tokens.with(-1, "<|eot_id|>") };
    const [found, expected] = await Promise.all(
      [pre, "llama-bpe"].map(async (name) => {
        const { text } = await opened(
          await rewritten(model("llama/model.gguf"), { ...tokens, "tokenizer.ggml.pre": name }),
        );
        return readText(text, true);
      }),
    );
    expect(found).toEqual(expected);
  });
});

test.each<[string, string, MetadataValues[string]]>([
  ["llama", "llama.rope.freq_base_swa", { f32: 10 }],
  ["llama", "llama.rope.mrope_section", Int32Array.of(2, 1, 1)],
  ["qwen3", "qwen3.rope.scaling.novel", { f32: 2 }],
  ["qwen3", "qwen3.attention.temperature_scale", { f32: 0.5 }],
  ["qwen3", "prism.hadamard.version", 1],
  ["qwen3_5", "qwen35.ssm.v_head_reordered", false],
  ["gpt2", "gpt2.attention.rope_pattern", 2],
  ["bert", "bert.attention.sliding_window", 8],
  ["nemotron_h_moe", "nemotron_h_moe.expert_used_count", Int32Array.of(1, 2, 2)],
  ["llama", "llama.attention.key_length", 8192],
])("a %s file with %s is unsupported, by that name", async (name, key, value) => {
  const refusal = await refusalOf(await rewritten(model(`${name}/model.gguf`), { [key]: value }));
  expect(refusal.split(" is ")[0]).toBe(`unsupported-model: ${key}`);
});

test("a whole file with another head or layout is unsupported, and not corrupt", async () => {
  const source = model("qwen3/model.gguf");
  expect(await refusalOf(await rewritten(source, { "qwen3.pooling_type": 4 }))).toMatch(
    /^unsupported-model: .*lacks the tensor cls\.output\.weight/,
  );
  const draft = await rewritten(source, {}, (all) => all.filter(({ name }) => !name.startsWith("blk.0.")));
  expect(await refusalOf(draft)).toMatch(/^unsupported-model: .*lacks the tensor blk\.0/);
});

test("a ModernBERT may have its epsilon under the key of an RMS norm alone", async () => {
  const whole = golden("models/modernbert/model.gguf");
  await expectSameModel(await rewritten(whole, { "modern-bert.attention.layer_norm_epsilon": undefined }), whole);
});
