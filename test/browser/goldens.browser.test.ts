import type { Page } from "playwright-core";
import { beforeAll, describe, expect, test } from "vitest";
import { goldenTests, type Run } from "../../packages/llm/test/golden-cases.js";
import { hasChromium } from "../support/chromium.js";
import { useSite } from "./site.js";

/** SwiftShader takes long to compile a model's kernels, so by default it runs a quantized model and a hybrid mixture. */
const ON_SWIFTSHADER = process.env.PLUMBLINE_ALL_GOLDENS ? /./ : /Q4_K_M|^qwen3_5_moe$/;

/** Refuses the first module of a load as an engine without relaxed SIMD does, and leaves the next to be tried. */
function withoutRelaxedSimd(): void {
  const { compile } = WebAssembly;
  let relaxedBytes: number | undefined;
  WebAssembly.compile = async (bytes) => {
    relaxedBytes ??= bytes.byteLength;
    if (bytes.byteLength === relaxedBytes) throw new WebAssembly.CompileError("invalid simd opcode");
    return compile(bytes);
  };
}

describe.skipIf(!hasChromium)("in Chromium, where there is one", { timeout: 600_000 }, () => {
  const site = useSite({ webgpu: true });

  function usePage(prepare?: () => void): { run: Run; requested: string[] } {
    const requested: string[] = [];
    let page: Page;
    beforeAll(async () => {
      page = await site.open(await site.serve({ isolated: true }));
      page.on("request", (request) => requested.push(request.url()));
      if (prepare) await page.evaluate(prepare);
    });
    const run: Run = (model, options, tokens) =>
      page.evaluate((given) => plumbline.logitsOf(...given), [`/models/${model}`, options, tokens] as const);
    return { run, requested };
  }

  describe.each([
    { simd: "relaxed", prepare: undefined },
    { simd: "plain", prepare: withoutRelaxedSimd },
  ])("the CPU backend with $simd SIMD", ({ simd, prepare }) => {
    const { run, requested } = usePage(prepare);
    goldenTests("cpu", run);
    test("was the build that ran", () => {
      const builds = new Set(requested.flatMap((url) => /\/(plain|relaxed|quads)-/.exec(url)?.[1] ?? []));
      // Which of the two with relaxed SIMD depends on the processor.
      expect([...builds].join()).toMatch(simd === "plain" ? /^plain$/ : /^(relaxed|quads)$/);
    });
  });

  describe("the GPU backend on SwiftShader", () => goldenTests("gpu", usePage().run, ON_SWIFTSHADER));
});
