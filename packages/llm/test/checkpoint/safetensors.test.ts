import { readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { decodeValues } from "@plumbline/codecs";
import { beforeEach, describe, expect, test } from "vitest";
import { golden } from "../../../../test/support/goldens.js";
import {
  contents,
  edited,
  gguf,
  goldenBytes,
  isolate,
  opened,
  parseSafetensors,
  type RawTensor,
  refusalOf,
  ropeIn,
  safetensors,
} from "./fixtures.js";
import { FileServer } from "./servers.js";

beforeEach(() => void isolate());

type Tensors = Record<string, RawTensor>;

function tensorsOf(model: string): Tensors {
  return parseSafetensors(goldenBytes(`${model}/model.safetensors`));
}

function holding(model: string, tensors: Tensors): string {
  const folder = edited(model);
  writeFileSync(join(folder, "model.safetensors"), safetensors(tensors));
  return folder;
}

function renamed(model: string, rename: (name: string) => string): Tensors {
  return Object.fromEntries(Object.entries(tensorsOf(model)).map(([name, tensor]) => [rename(name), tensor]));
}

describe("weights", () => {
  test("at an odd offset are alike from a folder, a file, Files and a URL", async () => {
    const files = {
      "config.json": goldenBytes("gpt2/config.json"),
      "model.safetensors": safetensors(tensorsOf("gpt2")),
    };
    const folder = holding("gpt2", tensorsOf("gpt2"));
    const { url } = await FileServer.start(Object.fromEntries(Object.entries(files).map(([n, b]) => [`a b/${n}`, b])));
    const dropped = Object.entries(files).map(([name, bytes]) => new File([bytes], name));
    const expected = await contents(golden("models/gpt2"));
    const urls = [`${url}/a b`, new URL(`${url}/a b/`), `${url}/a b/model.safetensors`];
    for (const source of [folder, join(folder, "model.safetensors"), dropped, ...urls]) {
      expect(await contents(source)).toEqual(expected);
    }
  });

  test("of GPT-2 are transposed and parted as llama.cpp's converter has them, in any range of rows", async () => {
    const [folder, converted] = [await opened(golden("models/gpt2")), await opened(golden("models/gpt2/model.gguf"))];
    expect([...folder.weights.keys()].sort()).toEqual([...converted.weights.keys()].sort());
    for (const weight of folder.weights.values()) {
      const range = weight.rows > 1 ? ([5, 9] as const) : ([0, 1] as const);
      const expected = decodeValues("f32", await converted.read(weight, ...range));
      expect(decodeValues(weight.format, await folder.read(weight, ...range))).toEqual(expected);
    }
  });

  test("are found under any prefix, beside buffers that mean nothing", async () => {
    const mask = { dtype: "BOOL", shape: [1, 1, 2, 2], bytes: new Uint8Array(4) };
    const gpt2 = { ...renamed("gpt2", (name) => `transformer.${name}`), "transformer.h.0.attn.bias": mask };
    expect(await contents(holding("gpt2", gpt2))).toEqual(await contents(golden("models/gpt2")));
    const qwen = { ...renamed("qwen2", (name) => name.replace("model.", "")), "rotary_emb.inv_freq": mask };
    expect(await contents(holding("qwen2", qwen))).toEqual(await contents(golden("models/qwen2")));
  });

  test("that are tied may be stored as the head alone", async () => {
    const tensors = renamed("qwen2", (name) => name.replace("model.embed_tokens", "lm_head"));
    expect(await contents(holding("qwen2", tensors))).toEqual(await contents(golden("models/qwen2")));
  });

  test("in shards follow their index, which cannot lead out of the folder", async () => {
    const folder = edited("llama");
    rmSync(join(folder, "model.safetensors"));
    const all = Object.entries(tensorsOf("llama"));
    const shards = { "one.safetensors": all.slice(0, 10), "two.safetensors": all.slice(10) };
    const map: Record<string, string> = {};
    for (const [file, tensors] of Object.entries(shards)) {
      writeFileSync(join(folder, file), safetensors(Object.fromEntries(tensors)));
      for (const [name] of tensors) map[name] = file;
    }
    const index = join(folder, "model.safetensors.index.json");
    writeFileSync(index, JSON.stringify({ weight_map: map }));
    expect(await contents(folder)).toEqual(await contents(golden("models/llama")));

    rmSync(join(folder, "two.safetensors"));
    expect(await refusalOf(folder)).toMatch(/^missing-file: "two.safetensors", shard 2 of 2/);
    for (const outside of ["../x.safetensors", "/x.safetensors", "a\\..\\..\\x", "C:x"]) {
      writeFileSync(index, JSON.stringify({ weight_map: { a: outside } }));
      expect(await refusalOf(folder)).toMatch(/expected one inside the model's folder/);
    }
  });

  const scalar = (dtype: string, length: number): RawTensor => ({ dtype, shape: [1], bytes: new Uint8Array(length) });
  const overlapping = (): Uint8Array =>
    Buffer.from(
      safetensors({ a: scalar("F32", 4), b: scalar("F32", 4) })
        .toString("latin1")
        .replace("[4,8]", "[2,6]"),
      "latin1",
    );
  const withExtra = (extra: Tensors): Uint8Array => safetensors({ ...tensorsOf("llama"), ...extra });

  test.each<[string, Uint8Array | string, RegExp]>([
    ["one byte short", goldenBytes("llama/model.safetensors").subarray(0, -1), /is truncated/],
    ["a Git LFS pointer", "version https://git-lfs.github.com/spec/v1\n", /a Git LFS pointer/],
    ["a huge header", "\0\0\0\0\0\x01\0\0{}", /claims a header of 1099511627776 bytes/],
    ["a broken header", "\x02\0\0\0\0\0\0\0{]", /header that is not JSON/],
    ["an unused tensor", withExtra({ "score.weight": scalar("F32", 4) }), /^unsupported-model: .*"score.weight"/],
    ["an unsupported type", withExtra({ w: scalar("F8_E4M3", 1) }), /^unsupported-model: .*"F8_E4M3"/],
    ["tensors that overlap", overlapping(), /^corrupt-model: .*"a" and "b" at offsets that overlap/],
    ["a wrong length", withExtra({ w: scalar("F32", 2) }), /2 bytes; its shape needs 4/],
  ])("are refused for %s", async (_what, bytes, expected) => {
    const folder = edited("llama");
    writeFileSync(join(folder, "model.safetensors"), bytes);
    expect(await refusalOf(folder)).toMatch(expected);
  });
});

describe("a config", () => {
  const configOf = async (model: string, changes = {}) => (await opened(edited(model, changes))).config;

  test("with a BOM and CRLF equals a clean one; a broken or absent one is named", async () => {
    const folder = edited("llama");
    const path = join(folder, "config.json");
    writeFileSync(path, `\uFEFF${readFileSync(path, "utf8").replaceAll(",", ",\r\n")}`);
    expect((await opened(folder)).config).toEqual(await configOf("llama"));
    writeFileSync(path, '{"model_type": "llama",}');
    expect(await refusalOf(folder)).toMatch(/^corrupt-model: .*config.json" is not a JSON object/);
    rmSync(path);
    expect(await refusalOf(folder)).toMatch(/^missing-file: "config.json"/);
  });

  test("takes transformers' defaults", async () => {
    const bare = { head_dim: undefined, num_key_value_heads: undefined, rms_norm_eps: undefined };
    expect(await configOf("llama", bare)).toMatchObject({
      epsilon: 1e-6,
      layers: Array(3).fill({ headDim: 16, kvHeads: 4 }),
    });
    expect((await configOf("qwen3", bare)).layers[0]).toMatchObject({ headDim: 128, kvHeads: 32 });
    expect((await configOf("llama", { model_type: "mistral" })).layers[2].window).toBe(4096);
  });

  test.each<[string, Record<string, unknown>, Record<string, unknown>]>([
    ["llama", { num_key_value_heads: null, head_dim: null }, { num_key_value_heads: 4, head_dim: 16 }],
    ["llama", { model_type: "mistral", sliding_window: null }, {}],
    ["qwen2", { max_window_layers: null, partial_rotary_factor: null, rope_scaling: null }, {}],
    ["gpt2", { scale_attn_weights: null }, { scale_attn_weights: false }],
    ["nemotron_h_moe", { norm_topk_prob: null }, { norm_topk_prob: false }],
    [
      "qwen3",
      { rope_scaling: { type: "yarn", factor: 4, attention_factor: null, beta_fast: null, truncate: null } },
      { rope_scaling: { type: "yarn", factor: 4, truncate: false } },
    ],
  ])("of %s reads the nulls of %j as Python does", async (model, nulls, meaning) => {
    expect(await configOf(model, nulls)).toEqual(await configOf(model, meaning));
  });

  test("may spell rope as transformers 5 does", async () => {
    const { rope_scaling: scaling } = JSON.parse(goldenBytes("llama/config.json").toString());
    const modern = { rope_scaling: undefined, rope_theta: undefined, rope_parameters: { ...scaling, rope_theta: 500 } };
    expect(await configOf("llama", modern)).toEqual(await configOf("llama", { rope_theta: 500 }));
  });

  // Heads of 8 and a base of 10,000 give 1, 0.1, 0.01 and 0.001. Over 64 positions YaRN's ramp runs from pair 0 to 2.
  test.each([
    {
      json: { rope_scaling: { type: "linear", factor: 4 } },
      keys: { "llama.rope.scaling.type": "linear", "llama.rope.scaling.factor": { float: 4 } },
      frequencies: [0.25, 0.025, 0.0025, 0.00025],
      magnitude: 1,
    },
    {
      json: { rope_scaling: { rope_type: "yarn", factor: 4, original_max_position_embeddings: 64 } },
      keys: { "llama.rope.scaling.type": "yarn", "llama.rope.scaling.factor": { float: 4 } },
      frequencies: [1, 0.0625, 0.0025, 0.00025],
      magnitude: 1.1386294,
    },
    {
      json: { rope_scaling: null, partial_rotary_factor: 0.5 },
      keys: { "llama.rope.dimension_count": 4 },
      frequencies: [1, 0.01],
      magnitude: 1,
    },
  ])("and a GGUF give the same rope for $json", async ({ json, keys, frequencies, magnitude }) => {
    const expected = { frequencies: frequencies.map(Math.fround), magnitude: expect.closeTo(magnitude, 6) };
    expect(ropeIn(await configOf("llama", { head_dim: 8, ...json }))).toMatchObject(expected);
    expect(ropeIn((await opened(new Blob([gguf(keys as never)]))).config)).toMatchObject(expected);
  });

  test("of Qwen has a sliding window only in the layers that use it", async () => {
    const windowOf = async (changes: object) =>
      (await configOf("qwen2", { sliding_window: 8, ...changes })).layers.map(({ window }) => window);
    expect(await windowOf({})).toEqual([undefined, undefined]);
    expect(await windowOf({ use_sliding_window: true, max_window_layers: 2 })).toEqual([undefined, undefined]);
    expect(await windowOf({ use_sliding_window: true, max_window_layers: 1 })).toEqual([undefined, 8]);
  });

  test.each<[string, Record<string, unknown>, RegExp]>([
    ["llama", { model_type: "gemma2" }, /^unsupported-model: model_type is "gemma2"/],
    ["llama", { rope_scaling: { rope_type: "dynamic" } }, /^unsupported-model: rope_scaling.rope_type is "dynamic"/],
    ["qwen3", { rope_parameters: { rope_type: "longrope" } }, /rope_parameters.short_factor is missing/],
    ["llama", { hidden_act: "gelu" }, /^unsupported-model: hidden_act is "gelu"/],
    [
      "llama",
      { quantization_config: { quant_method: "hqq" } },
      /^unsupported-model: quantization_config\.quant_method .*hqq/,
    ],
    ["llama", { final_logit_softcapping: 30 }, /^unsupported-model: final_logit_softcapping/],
    ["qwen3", { layer_types: ["full_attention", "linear_attention"] }, /^unsupported-model: layer_types/],
    ["gpt2", { scale_attn_by_inverse_layer_idx: true }, /^unsupported-model: scale_attn_by_inverse_layer_idx/],
    ["gpt2", { activation_function: "gelu" }, /^unsupported-model: activation_function is "gelu"/],
    ["qwen3", { rope_theta: null }, /rope_theta is null/],
    ["qwen3", { rope_parameters: { rope_theta: null } }, /rope_parameters.rope_theta is null/],
    ["llama", { rope_scaling: { rope_type: null, factor: 8 } }, /rope_type is null/],
    ["llama", { hidden_act: null }, /hidden_act is null/],
    ["gemma3", { rope_local_base_freq: null }, /rope_local_base_freq is null/],
    ["nemotron_h_moe", { routed_scaling_factor: null }, /routed_scaling_factor is null/],
    ["qwen2", { use_sliding_window: true, sliding_window: 8, max_window_layers: null }, /max_window_layers is null/],
    ["llama", { num_hidden_layers: 2 }, /no use for blk.2/],
    ["llama", { num_hidden_layers: 4 }, /lacks the tensor blk.3/],
    ["llama", { num_hidden_layers: 1e9 }, /num_hidden_layers is 1000000000/],
    ["llama", { num_attention_heads: "4" }, /num_attention_heads is "4"/],
    ["llama", { num_key_value_heads: 4 }, /attn_k.weight is 32×64; the config needs 64×64/],
    ["llama", { attention_bias: true }, /bias is missing, .*attention_bias/],
    ["qwen2", { tie_word_embeddings: false }, /lm_head.weight is missing/],
  ])("of %s is refused for %j", async (model, changes, expected) => {
    expect(await refusalOf(edited(model, changes))).toMatch(expected);
  });
});
