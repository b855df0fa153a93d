import { mkdtemp, readdir, readFile, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterEach, beforeEach, describe, expect, test, vi } from "vitest";
import { describeGpu } from "../../../test/support/gpu.js";
import { generate, miscompiling, type Outcome, type Run } from "./support/tampering.js";
import { randomTokens, type TinyModel, tinyModel } from "./support/tiny-model.js";
import { replaced, wrapGpu } from "./support/wrap-gpu.js";

const oneLayer = tinyModel({ layers: 1 });
/** Only an embedding, a norm and a head, with rows as long as a large model's. */
const longRows = tinyModel({ layers: 0, width: 4096, format: "q8_0" });
const REQUEST = { prompts: [randomTokens(5)], maxTokens: 4 };

/** Wraps every call of a built-in function of one argument. */
function wrong(builtin: string, body: string): (code: string) => string {
  const call = new RegExp(`\\b${builtin}\\(`, "g");
  return (code) => `${code.replaceAll(call, "wrong(")}\nfn wrong(x: f32) -> f32 { return ${body}; }`;
}

/** Runs on a faulty GPU, and expects the reference's tokens all the same. */
async function survive(model: TinyModel, run: Partial<Run>): Promise<Outcome> {
  const outcome = await generate(model, { ...REQUEST, ...run });
  expect(outcome.streams).toEqual((await generate(model, { ...REQUEST, backend: "reference" })).streams);
  return outcome;
}

function expectStruck(outcome: Outcome, kernel: string, standIn: string): void {
  const notices = [expect.stringContaining(`runs the ${kernel} kernel wrongly`)];
  expect(outcome).toMatchObject({ backend: "gpu", events: [], notices });
  expect(outcome.kernels).not.toContain(kernel);
  expect(outcome.kernels).toContain(standIn);
}

describeGpu("the load-time check", () => {
  test("passes a right GPU, and leaves nothing behind that changes its tokens", async () => {
    const outcome = await survive(oneLayer, { gpu: await wrapGpu(() => {}) });
    expect(outcome).toMatchObject({ backend: "gpu", events: [], notices: [] });
  });

  test("keeps within a context that is shorter than a stage's rows", async () => {
    const outcome = await generate(longRows, {
      prompts: [[1]],
      maxTokens: 1,
      context: 1,
      gpu: await wrapGpu(() => {}),
    });
    expect(outcome).toMatchObject({ backend: "gpu", events: [], notices: [] });
  });

  test("strikes out attention whose exp is off by 1%", async () => {
    const gpu = await miscompiling(/attention_short/, wrong("exp", "exp(1.01 * x)"));
    expectStruck(await survive(oneLayer, { gpu }), "attention_row", "attention_tile");
  });

  test("reaches a launch that only a long context runs", async () => {
    const gpu = await miscompiling(/attention_join/, wrong("exp", "exp2(x)"));
    expectStruck(await survive(oneLayer, { gpu, context: 2048 }), "attention_row", "attention_tile");
  });

  test("reaches the keys that a large GPU's attention makes itself for several streams", async () => {
    const model = tinyModel({ layers: 1, heads: 32, kvHeads: 8 });
    const asLarge = (gpu: GPU) =>
      ({
        requestAdapter: async () => replaced((await gpu.requestAdapter()) as GPUAdapter, "info", {} as GPUAdapterInfo),
      }) as GPU;
    const right = asLarge(await wrapGpu(() => {}));
    expect(await survive(model, { gpu: right })).toMatchObject({ backend: "gpu", notices: [] });
    // Past the fourth row, which no short span reaches alone, an old key passes for a fresh one.
    const gpu = await miscompiling(/attention_short/, (code) => {
      const [, id] = /@builtin\(workgroup_id\) (\w+)/.exec(code) ?? [];
      return code.replace(/(let firstFresh = select\(.*?, .*?)(, .*\);)/, `$1 - u32(${id}.y >= 4u)$2`);
    });
    expectStruck(await survive(model, { gpu: asLarge(gpu) }), "attention_row", "attention_tile");
  });

  test.each<[string, (code: string) => string]>([
    ["accumulates in f16", (code) => code.replace(/\b(sum\w*) \+= (fma.*);/g, "$1 = quantizeToF16($1 + $2);")],
    ["drops a row's last term", (code) => code.replace(/(\+= fma\()(\w+\.w)/, "$1select($2, 0.0, block == 127u)")],
  ])("strikes out a product that %s", async (_, rewrite) => {
    expectStruck(await survive(longRows, { gpu: await miscompiling(/gemv/, rewrite) }), "gemv", "tile");
  });

  test("passes a post-norm that is fused into a matmul, and strikes out one that loses some of the residual", async () => {
    const model = tinyModel({ layers: 1, postNorms: true });
    expect(await survive(model, { gpu: await wrapGpu(() => {}) })).toMatchObject({ backend: "gpu", notices: [] });
    const gpu = await miscompiling(/gemv/, (code) =>
      code.replace(/(let added = fma\(.*), stream\);/, "$1, 0.999 * stream);"),
    );
    expectStruck(await survive(model, { gpu }), "gemv", "tile");
  });

  test("moves the model to the CPU when no kernel has a right square root", async () => {
    const gpu = await miscompiling(/./, wrong("inverseSqrt", "1.001 * inverseSqrt(x)"));
    const events = [{ op: "load", kind: "backend", cause: { fault: "miscompiled" } }];
    expect(await survive(longRows, { gpu })).toMatchObject({ backend: "cpu", events });
    await expect(generate(longRows, { ...REQUEST, gpu, fallback: false })).rejects.toThrow(/row kernel wrongly/);
    expect(await generate(longRows, { ...REQUEST, gpu, check: false })).toMatchObject({ backend: "gpu", notices: [] });
  });

  test("catches a sampler whose noise is wrong", async () => {
    const gpu = await miscompiling(/sample_scan/, wrong("log", "0.5 * log(x)"));
    expect(await survive(longRows, { gpu })).toMatchObject({ backend: "cpu", events: [{ op: "load" }] });
  });

  describe("keeps its verdict", () => {
    let folder: string;
    beforeEach(async () => {
      folder = await mkdtemp(join(tmpdir(), "plumbline-"));
      vi.stubEnv("PLUMBLINE_CACHE", folder);
    });
    afterEach(async () => {
      vi.unstubAllEnvs();
      await rm(folder, { recursive: true });
    });

    /** Only the check reads single rows of a matrix. */
    async function isChecked(run: Partial<Run> = {}): Promise<boolean> {
      const read = vi.fn(longRows.read);
      const outcome = await generate({ ...longRows, read }, { ...REQUEST, ...run });
      expect(outcome).toMatchObject({ backend: "gpu", notices: [] });
      return read.mock.calls.some(([weight, , count]) => weight.rows > 1 && count === 1);
    }

    test("for the same plan, unless the caller supplies the gpu", async () => {
      const gpu = await wrapGpu(() => {});
      expect(await isChecked({ gpu })).toBe(true);
      expect(await readdir(folder)).toEqual([]);
      expect([await isChecked(), await isChecked()]).toEqual([true, false]);
      expect([await isChecked({ context: 64 }), await isChecked({ gpu })]).toEqual([true, true]);
    });

    test("but not one that is damaged, old or of another version", async () => {
      await isChecked();
      const [name] = await readdir(join(folder, "verdicts"));
      const path = join(folder, "verdicts", name);
      const record = JSON.parse(await readFile(path, "utf8"));
      const others = [{ version: 0 }, { passedAt: 0 }].map((change) => JSON.stringify({ ...record, ...change }));
      for (const text of ['{"vers', ...others]) {
        await writeFile(path, text);
        expect(await isChecked(), text).toBe(true);
      }
    });

    test("and does without when it cannot be written", async () => {
      await writeFile(join(folder, "verdicts"), "a file in the folder's place");
      expect([await isChecked(), await isChecked()]).toEqual([true, true]);
    });
  });
});
