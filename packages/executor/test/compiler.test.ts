import { expect, test, vi } from "vitest";
import { compilerFor } from "../src/platform/node-compiler.js";

/** A compiler on a device that finishes a shader when it is told to. */
function heldCompiler() {
  const held = new Map();
  const device = {
    createShaderModule: () => ({}),
    createComputePipelineAsync: ({ label }) => new Promise((resolve) => held.set(label, resolve)),
  };
  const compile = compilerFor({ device, sibling: async () => undefined }, async (work) => work());
  const finish = async (label) => {
    const count = held.size;
    held.get(label)();
    await vi.waitUntil(() => held.size > count, { interval: 1 });
    return [...held.keys()].at(-1);
  };
  return { compile, held, finish };
}

test("a slow shader never waits in the device behind two others, where no other device could take it", async () => {
  const { compile, held, finish } = heldCompiler();
  for (const label of ["slow", "slower", "the slowest"]) void compile({ label, code: `subgroup_matrix ${label}` });
  expect([...held.keys()]).toEqual(["slow", "slower"]);
  await Promise.resolve();

  for (const label of ["quick", "quick but longer", "short"]) void compile({ label, code: label });
  expect([...held.keys()].at(-1)).toBe("quick");
  expect(await finish("quick")).toBe("short");
  expect(await finish("slow")).toBe("the slowest");
  expect(await finish("slower")).toBe("quick but longer");
  for (const resolve of held.values()) resolve();
});
