import { describe, expect, it } from "vitest";
import { parseActivations, policyNamed, requiredPipelines, stepValue } from "../src/index.js";

function allowed(text, op, rows, facts = {}) {
  const policy = { ...policyNamed("fast"), ranges: parseActivations(text) };
  return requiredPipelines(policy, op, { weight: "q4_0", ...facts }, rows).map((each) => stepValue(each, "act").format);
}

describe("activation settings", () => {
  it.each([
    ["linear:q", 1, ["f32"]],
    ["linear:q", 2, ["f16"]],
    ["linear:q", 8, ["f16"]],
    ["linear:down", 8, ["int8/g32", "f16", "f32"]],
    ["linear:q", 9, ["int8/g32"]],
    ["lm_head", 500, ["f32"]],
    ["router", 9, ["bf16"]],
    ["expert_down", 9, ["bf16"]],
    ["linear:shared_down", 9, ["bf16"]],
  ])("give %s at %i rows %j", (op, rows, formats) => {
    expect(allowed("1=f32;2-8=f16,ffn:adaptive;9-=int8/g32,lm_head:f32,moe:bf16", op, rows)).toEqual(formats);
  });

  it("take the checkpoint's format for `declared`", () => {
    expect(allowed("declared", "linear:o", 3, { activations: "fp8/token" })).toEqual(["fp8/token"]);
    expect(allowed("declared", "linear:o", 3)).toEqual(["f32"]);
  });

  it.each([
    ["2-=f32", /starts at 2; expected 1/],
    ["1=f32;3-=f16", /starts at 3; expected 2/],
    ["1-4=f32;4-=f16", /starts at 4; expected 5/],
    ["1-4=f32", /no range covers 5 rows/],
    ["1-=f32;2-=f16", /follows the open one/],
    ["1-0=f32;1-=f32", /1-0 is empty/],
    ["1=f32;", /"" is not ROWS=FORMAT/],
    ["f32,head:f16", /"head" is not a family.*lm_head/],
    ["f32,ffn:f16,ffn:f32", /ffn twice/],
    ["F32", /"F32" is not an activation format/],
    ["int8/channel", /"int8\/channel" is not an activation format/],
    ["q4_0", /"q4_0" is not a format for a matmul/],
  ])("refuse %s", (text, message) => {
    expect(() => parseActivations(text)).toThrow(message);
  });
});
