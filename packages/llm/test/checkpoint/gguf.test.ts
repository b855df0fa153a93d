import { cpSync, rmSync } from "node:fs";
import { join } from "node:path";
import { decodeValues, encodeValues, storageOf } from "@plumbline/codecs";
import { BLOCK_FORMATS, DECODE_ONLY_FORMATS } from "@plumbline/vocab";
import fc from "fast-check";
import { beforeEach, describe, expect, test } from "vitest";
import { golden } from "../../../../test/support/goldens.js";
import { buildModel } from "../../src/checkpoint/build.js";
import { openCheckpoint } from "../../src/checkpoint/open.js";
import { contents, gguf, goldenBytes, isolate, opened, refusalOf, saved, scratch, u32, u64 } from "./fixtures.js";
import { FileServer } from "./servers.js";

beforeEach(() => void isolate());

function f32Tensor(name: string, values: number[]) {
  return { name, type: 0, dimensions: [values.length], bytes: new Uint8Array(Float32Array.from(values).buffer) };
}

describe("a header", () => {
  const tokens = ["\uFEFFfirst", "", "🙂", ...Array.from({ length: 249_997 }, (_, id) => `Ġtoken${id}`)];

  test.each([16, 64])(
    "of 250,000 tokens, aligned to %i, is alike from a path, a Blob and ranges",
    async (alignment) => {
      const tensors = [f32Tensor("a", [1, 2, 3]), f32Tensor("b", [4, 5])];
      const bytes = gguf({ "general.alignment": alignment, "tokenizer.ggml.tokens": tokens }, tensors);
      const server = await FileServer.start({ "model.gguf": bytes });
      for (const source of [saved(bytes), new Blob([bytes]), `${server.url}/model.gguf`]) {
        const { text, weights, read } = await opened(source);
        const found = text.kind === "gguf" ? text.metadata.strings("tokenizer.ggml.tokens") : [];
        expect(found?.join("\n") === tokens.join("\n")).toBe(true);
        const values = await Promise.all([...weights.values()].map((weight) => read(weight, 0, 1)));
        expect(values).toEqual(tensors.map((tensor) => tensor.bytes));
      }
    },
  );

  test("of version 2 is read, and a value of the wrong type is named", async () => {
    const { text } = await opened(new Blob([gguf({ name: 7 }, [], 2)]));
    if (text.kind !== "gguf") return expect.unreachable();
    expect([text.metadata.number("name"), text.metadata.string("absent")]).toEqual([7, undefined]);
    expect(() => text.metadata.string("name")).toThrow(/has 7 for "name"; expected a string/);
  });

  test("keeps arrays of any strings", async () => {
    const property = fc.asyncProperty(fc.array(fc.string({ unit: "binary" })), async (strings) => {
      const { text } = await openCheckpoint(new Blob([gguf({ strings })]));
      expect(text.kind === "gguf" && text.metadata.strings("strings")).toEqual(strings);
    });
    await fc.assert(property, { examples: [[["a\0b", "", "\0"]]] });
  });

  test.each([...BLOCK_FORMATS, ...DECODE_ONLY_FORMATS.filter((format) => format !== "f8_e4m3")])(
    "locates the rows of %s",
    async (format) => {
      const { blockValues, blockBytes, ggmlType } = storageOf(format);
      const bytes = Uint8Array.from({ length: 6 * blockBytes }, (_, index) => index % 251);
      const tensor = { name: "w", type: ggmlType, dimensions: [2 * blockValues, 3], bytes };
      const { weights, read } = await opened(new Blob([gguf({}, [tensor])]));
      const weight = { name: "w", format, rows: 3, columns: 2 * blockValues };
      expect(weights.get("w")).toEqual(weight);
      expect(await read(weight, 1, 2)).toEqual(bytes.subarray(2 * blockBytes));
      await expect(read(weight, 2, 2)).rejects.toThrow(/no 2 rows from row 2/);
    },
  );

  test.each([
    [96, [], "f8_e4m3"],
    [45, [], "f32"],
    [128, [0.3], "fp8_128"],
    [96, [0.3, 5], "fp8_32"],
    [45, [0.3, 5], "f32"],
  ])("reads f8_e4m3 rows of %i with the scales %j as %s, and refuses a NaN", async (columns, scales, format) => {
    const codes = Uint8Array.from({ length: 4 * columns }, (_, index) => (index % 127) | (index & 0x80));
    const bytes = encodeValues("f32", Float32Array.from(scales));
    const beside = scales.length > 0 ? [{ name: "w.scale", type: 0, dimensions: [scales.length], bytes }] : [];
    const fileOf = (stored: Uint8Array): Blob =>
      new Blob([gguf({}, [{ name: "w.weight", type: 43, dimensions: [columns, 2, 2], bytes: stored }, ...beside])]);
    const { weights, read } = await opened(fileOf(codes));
    const [weight, ...others] = weights.values();
    expect([weight.format, others]).toEqual([format, []]);
    const scaleAt = (index: number): number =>
      Math.fround(scales[Math.floor((index * scales.length) / codes.length)] ?? 1);
    const expected = decodeValues("f8_e4m3", codes).map((value, index) => value * scaleAt(index));
    expect(decodeValues(weight.format, await read(weight, 1, 3))).toEqual(expected.subarray(columns));
    await expect(contents(fileOf(codes.with(50, 0xff)))).rejects.toThrow(/a NaN in "w.weight"/);
  });

  test("that is damaged anywhere loads or gets a typed error", async () => {
    const original = goldenBytes("qwen2/model.gguf");
    const damage = fc.tuple(fc.oneof(fc.nat(700), fc.nat(12_000)), fc.nat(255));
    const property = fc.asyncProperty(damage, async ([at, value]) => {
      try {
        buildModel(
          await openCheckpoint(new Blob([original.subarray(0, at), Uint8Array.of(value), original.subarray(at + 1)])),
        );
      } catch (error) {
        expect(error).toHaveProperty("fix");
      }
    });
    await fc.assert(property, { numRuns: 200 });
  });
});

test("no flipped bit of a tensor's offset goes unnoticed", async () => {
  const original = goldenBytes("qwen2/model.gguf");
  const name = "blk.1.attn_k.weight";
  // The name is followed by two dimensions and the type.
  const at = original.indexOf(name) + name.length + 4 + 2 * 8 + 4;
  const refusals = [];
  for (let bit = 0; bit < 24; bit++) {
    const damaged = Buffer.from(original);
    damaged[at + (bit >> 3)] ^= 1 << (bit & 7);
    refusals.push(await refusalOf(new Blob([damaged])));
  }
  expect(refusals.filter((refusal) => !refusal.startsWith("corrupt-model"))).toEqual([]);
  expect(refusals[5]).toMatch(/"blk.1.attn_k.weight".* overlap/);
});

describe("a split model", () => {
  const name = (number: number): string => `model-0000${number}-of-00004.gguf`;
  const blobs = (...numbers: number[]): Blob[] => numbers.map((n) => new Blob([goldenBytes(`llama-split/${name(n)}`)]));

  test("equals the whole file, from its shards in any order or from any one's path", async () => {
    const whole = await contents(golden("models/llama/model.gguf"));
    expect(await contents(blobs(3, 1, 4, 2))).toEqual(whole);
    expect(await contents(golden(`models/llama-split/${name(3)}`))).toEqual(whole);
  });

  test("names a shard that is missing, misplaced or given twice", async () => {
    expect(await refusalOf(blobs(3, 1, 4))).toMatch(/^missing-file: .*shard 2 of 4/);
    expect(await refusalOf(blobs(1, 2, 3, 4, 4))).toMatch(/^bad-option: "blob 5"/);
    const folder = scratch();
    cpSync(golden("models/llama-split"), folder, { recursive: true });
    rmSync(join(folder, name(2)));
    expect(await refusalOf(join(folder, name(1)))).toMatch(/^missing-file: "model-00002-of-00004.gguf", shard 2 of 4/);
    cpSync(join(folder, name(3)), join(folder, name(2)));
    expect(await refusalOf(folder)).toMatch(/is shard 3 of 4; expected shard 2 of 4/);
  });
});

const nested = Buffer.concat([u32(9), ...Array(20).fill(Buffer.concat([u32(9), u64(1)]))]);
const withType = (type: number, columns = 256) => gguf({}, [{ ...f32Tensor("w", [0]), type, dimensions: [columns] }]);

test.each<[string, Uint8Array | string, RegExp]>([
  ["an HTML page", "\uFEFF\n<!DOCTYPE html><html></html>", /^not-a-model: .*an HTML page/],
  ["a Git LFS pointer", "version https://git-lfs.github.com/spec/v1\n", /^not-a-model: .*a Git LFS pointer/],
  ["an empty file", "", /^not-a-model: .*is empty/],
  ["a PyTorch file", "PK\x03\x04", /^not-a-model: .*PyTorch/],
  ["terminal escapes", "\x1b[2J\x7f", /^not-a-model: .*starts "\\u001b\[2J\\u007f"/],
  ["a file one byte short", goldenBytes("llama/model.gguf").subarray(0, -1), /^corrupt-model: .*is truncated/],
  ["a cut header", goldenBytes("llama/model.gguf").subarray(0, 500), /^corrupt-model: .*is truncated/],
  ["2^60 tensors", Buffer.concat([Buffer.from("GGUF"), u32(3), u64(2n ** 60n), u64(0)]), /1152921504606846976 tensors/],
  ["2^60 strings", gguf({ a: { raw: Buffer.concat([u32(9), u32(8), u64(2n ** 60n)]) } }), /^corrupt-model/],
  ["deep arrays", gguf({ a: { raw: nested } }), /nests arrays more than 8 deep/],
  ["alignment 0", gguf({ "general.alignment": 0 }), /^corrupt-model: .*general.alignment of 0/],
  ["version 1", gguf({}, [], 1), /^unsupported-model: .*version 1/],
  ["big-endian", gguf({}, [], 3 << 24), /^unsupported-model: .*big-endian/],
  ["an unknown architecture", gguf({ "general.architecture": "constructor" }), /architecture is "constructor"/],
  ["an adapter", gguf({ "general.type": "adapter" }), /general.type is "adapter"/],
  ["an unknown tensor type", withType(99), /^unsupported-model: .*tensor type 99/],
  ["an unsupported tensor type", withType(15), /^unsupported-model: .*tensor type q8_k/],
  ["rows that split a block", withType(8, 172), /rows of 172 values; q8_0 needs a multiple of 32/],
  ["experts", gguf({ "llama.expert_count": 8 }), /^unsupported-model: llama.expert_count is 8/],
  ["a rope type", gguf({ "llama.rope.scaling.type": "longrope" }), /llama.rope.scaling.type is "longrope"/],
  ["no tensors", gguf({}), /lacks the tensor token_embd.weight/],
])("refuses %s by name", async (_what, bytes, expected) => {
  expect(await refusalOf(saved(bytes))).toMatch(expected);
});
