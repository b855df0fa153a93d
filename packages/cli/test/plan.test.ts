import { describe, expect, it } from "vitest";
import { golden } from "../../../test/support/goldens.js";
import { expectRefusal, plumb } from "./plumb.js";

const PLAN = ["plan", "--backend", "cpu", "-m", golden("models/llama-kquant/model-Q8_0.gguf")];

describe("plumb plan", () => {
  it("folds alike layers, frames fused groups and adds up memory", async () => {
    const { stdout } = await plumb(["plan", "--backend", "cpu", "--numerics", "exact", "-m", golden("models/llama")]);
    // Most of the last layer is among the output rows, after a copy of its input.
    expect(stdout.match(/layers? .*/g)).toEqual(["layers 0–1", "layer 2", "layer 1", "layer 2"]);
    expect(stdout).toMatch(
      /┌ rms_norm +project +f32 -> \[compute f32\] -> f32\n +│ q +f32 -> \[act f32 \| weight bf16->f32/,
    );
    // 3 layers of 2 heads of 16, as keys and values, at 512 positions of 4 bytes.
    expect(stdout).toMatch(/context of 512\n +weights +0.4 MB\n +cache +0.4 MB/);
  });

  it("follows --activations by rows and family, and --kv", async () => {
    const { stdout } = await plumb([
      ...PLAN,
      "--activations",
      "1=f32;2-=int8/g32,ffn:f32,lm_head:f32",
      "--kv",
      "f32",
      "--json",
    ]);
    const stages = JSON.parse(stdout).stages.map(({ rows, minRows, groups }) => {
      const nodes = groups.flatMap((group) => group.nodes);
      const named = nodes.filter(({ name }) => /^(blk\.0\.(q|down|kv_write)|logits)$/.test(name));
      return [rows, minRows, ...named.map(({ pipeline }) => pipeline.steps[0].value.format)];
    });
    expect(stages).toEqual([
      ["tokens", 1, "f32", "f32", "f32"],
      ["tokens", 2, "int8/g32", "f32", "f32"],
      ["outputs", 1, "f32"],
      ["outputs", 2, "f32"],
    ]);
  });

  it("lists every node that no kernel can run, with the differences", async () => {
    const result = await plumb([...PLAN, "--activations", "f32,ffn:bf16"]);
    expectRefusal(result, /blk\.0\.gate .*act: required bf16, declared int8\/g32/);
    expect(result.stderr).toMatch(/blk\.1\.down .*mma: required bf16\*bf16, declared i8\*i8/);
    expect(result.stderr).not.toMatch(/linear:q/);
  });
});
