import { cpSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, it } from "vitest";
import { golden } from "../../../test/support/goldens.js";
import { hasGpu } from "../../../test/support/gpu.js";
import { expectRefusal, plumb, scratch } from "./plumb.js";

const GGUF = golden("models/llama/model.gguf");

function tensorIn(path: string, name: string): { dtype: string; shape: number[]; data: ArrayBuffer } {
  const file = readFileSync(path);
  const start = 8 + Number(file.readBigUInt64LE());
  const { data_offsets, dtype, shape } = JSON.parse(file.toString("utf8", 8, start))[name];
  return { dtype, shape, data: new Uint8Array(file.subarray(start + data_offsets[0], start + data_offsets[1])).buffer };
}

describe("plumb logits", () => {
  const LOGITS = ["logits", "-m", GGUF, "--backend", "reference", "--numerics", "exact"];

  it("writes the golden logits as safetensors", async () => {
    const expected = golden("models/llama/expected.safetensors");
    const tokens = new Int32Array(tensorIn(expected, "input_ids").data).join();
    const out = join(scratch, "logits.safetensors");
    const { stdout } = await plumb([...LOGITS, "--tokens", tokens, "--out", out, "--chunk", "32", "--json"]);
    expect(JSON.parse(stdout)).toEqual({ backend: "reference", out, shape: [70, 384] });
    const written = tensorIn(out, "logits");
    expect(written).toMatchObject({ dtype: "F32", shape: [70, 384] });
    const truth = new Float32Array(tensorIn(expected, "logits").data);
    expect(Math.max(...new Float32Array(written.data).map((value, at) => Math.abs(value - truth[at])))).toBeLessThan(
      1e-3,
    );
  });

  it("leaves an earlier file as it was when it fails", async () => {
    const out = join(scratch, "earlier");
    writeFileSync(out, "kept");
    expectRefusal(
      await plumb([...LOGITS, "--tokens", "1,384", "--out", out]),
      /384; expected an integer from 0 to 383/,
    );
    expect(readFileSync(out, "utf8")).toBe("kept");
    expect(readdirSync(scratch).filter((name) => name.startsWith("earlier"))).toEqual(["earlier"]);
  });

  it("does not write over its adapter", async () => {
    const lora = join(scratch, "adapter");
    cpSync(golden("models/llama-lora"), lora, { recursive: true });
    const out = join(lora, "adapter_model.safetensors");
    expectRefusal(await plumb([...LOGITS, "--tokens", "1", "--lora", lora, "--out", out]), /a file of the adapter/);
  });

  it("names a file that it cannot write", async () => {
    expectRefusal(await plumb([...LOGITS, "--tokens", "1", "--out", join(scratch, "absent", "x")]), /Could not write/);
  });
});

describe("reports", () => {
  it("bench gives its rates, load time and memory", async () => {
    const sizes = ["--prompt", "8", "--generate", "4", "--runs", "1"];
    const result = JSON.parse(
      (await plumb(["bench", "-m", GGUF, "--backend", "reference", ...sizes, "--json"])).stdout,
    );
    expect(result.backend).toBe("reference");
    for (const figure of ["prefill", "decode", "loadMs"]) expect(result[figure]).toBeGreaterThan(0);
    expect(result.peakRssBytes).toBeGreaterThan(10e6);
  });

  it("inspect describes a checkpoint", async () => {
    const info = JSON.parse((await plumb(["inspect", "-m", GGUF, "--json"])).stdout);
    expect(info).toMatchObject({ architecture: "llama", layers: 3, tokenizer: { tokens: 384 }, endTokens: [383, 381] });
    expect((await plumb(["inspect", GGUF])).stdout).toMatch(/^token_embd\.weight +f32 +384 × 64 +98,304$/m);
  });

  it("doctor says what the machine has, and a fix for what it lacks", async () => {
    const { status, stdout } = await plumb(["doctor", "--json"]);
    const { checks } = JSON.parse(stdout) as { checks: { name: string; ok: boolean; fix?: string }[] };
    expect(status).toBe(0);
    expect(checks.filter(({ ok, fix }) => !ok && !fix)).toEqual([]);
    expect(JSON.parse(stdout).adapter !== null).toBe(hasGpu);
  });
});

describe("bad usage", () => {
  it("exits 2, and --help exits 0", async () => {
    expectRefusal(await plumb(["runn"]), /unknown command 'runn'/);
    expectRefusal(await plumb(["bench", "--backend", "tpu"]), /auto, gpu, cpu, reference/);
    expect(await plumb(["logits", "--help"])).toMatchObject({ status: 0, stdout: expect.stringContaining("--chunk") });
  });
});

describe("a bad model file", () => {
  const good = readFileSync(GGUF);
  const replaced = (from: string, to: string) => Buffer.from(good.toString("latin1").replaceAll(from, to), "latin1");
  const countless = Buffer.from(good);
  countless.writeBigUInt64LE(2n ** 60n, 8);

  it.each([
    ["a web page", "<!DOCTYPE html><html><body>Sign in</body></html>", /HTML/],
    ["a pointer", "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", /Git LFS/],
    ["nothing", "", /empty/],
    ["a byte short", good.subarray(0, -1), /short|truncated/],
    ["too many tensors", countless, /tensors/],
    ["another architecture", replaced("llama", "\x1b[2Jx"), /architecture.*\\u001b\[2Jx/],
    ["another pre-tokenizer", replaced("llama-bpe", "novel-bpe"), /novel-bpe/],
  ])("gets its cause and a fix: %s", async (_name, bytes, cause) => {
    const path = join(scratch, "bad.gguf");
    writeFileSync(path, bytes);
    expectRefusal(await plumb(["run", "-m", path, "--backend", "reference", "Hello"]), cause);
  });

  it("that is not there is named", async () => {
    expectRefusal(await plumb(["run", "-m", "absent.gguf", "Hello"]), /absent\.gguf/);
  });
});
