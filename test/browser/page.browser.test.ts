import { describe, expect, test } from "vitest";
import { goldenBytes } from "../../packages/llm/test/checkpoint/fixtures.js";
import { FileServer } from "../../packages/llm/test/checkpoint/servers.js";
import { hasChromium } from "../support/chromium.js";
import { golden } from "../support/goldens.js";
import { EXPECTED } from "./expected.js";
import { POLICY, useSite } from "./site.js";

const MODEL = "./models/llama/model.gguf";
/** A name for loopback that the browser does not know to be safe, so that its pages are not secure contexts. */
const PLAIN_HOST = "plain.test";

describe.skipIf(!hasChromium)("a page in Chromium, where there is one", () => {
  const site = useSite({ args: [`--host-resolver-rules=MAP ${PLAIN_HOST} 127.0.0.1`] });

  test("without cross-origin isolation, four threads become one, with a notice that names the headers", async () => {
    const [isolated, plain] = await Promise.all(
      [true, false].map(async (isolated) => {
        const page = await site.open(await site.serve({ isolated }));
        let workers = 0;
        page.on("worker", () => workers++);
        const { tokens, notices } = await page.evaluate((model) => plumbline.answer(model, { threads: 4 }), MODEL);
        return { tokens, notices: notices.join(), workers };
      }),
    );
    expect(isolated).toMatchObject({ tokens: EXPECTED, workers: 4 });
    expect(isolated.notices).not.toContain("Cross-Origin");
    expect(plain).toMatchObject({ tokens: EXPECTED, workers: 1 });
    expect(plain.notices).toContain("Cross-Origin-Opener-Policy: same-origin");
    expect(plain.notices).toContain("Cross-Origin-Embedder-Policy: require-corp");
  });

  test.each([true, false])("a worker loads and caches a model too (isolated: %s)", async (isolated) => {
    const page = await site.open(await site.serve({ isolated }));
    const started = page.waitForEvent("worker");
    await page.evaluate(() => void Object.assign(globalThis, { kept: new Worker("page.js", { type: "module" }) }));
    const worker = await started;
    await expect.poll(() => worker.evaluate(() => "plumbline" in globalThis), { timeout: 60_000 }).toBe(true);
    expect((await worker.evaluate((model) => plumbline.answer(model, { threads: 2 }), MODEL)).tokens).toEqual(EXPECTED);
    expect(await page.evaluate(() => plumbline.listCachedModels())).toMatchObject([{ complete: true }]);
  });

  test.each([
    { kind: "a GGUF", names: ["model.gguf"] },
    {
      kind: "a folder's files",
      names: ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"],
    },
  ])("$kind can come from the user's disk, and is not copied", async ({ names }) => {
    const page = await site.open(await site.serve());
    await page.evaluate(() => document.body.insertAdjacentHTML("beforeend", '<input type="file" multiple>'));
    const input = page.locator("input");
    await input.setInputFiles(names.map((name) => golden(`models/llama/${name}`)));
    const { tokens } = await input.evaluate(({ files }: HTMLInputElement) => plumbline.answer([...(files ?? [])]));
    expect(tokens).toEqual(EXPECTED);
    expect(await page.evaluate(() => plumbline.listCachedModels())).toEqual([]);
  });

  test.each([false, true])("with no OPFS, a model is read from its server (ranges ignored: %s)", async (ignores) => {
    const server = await FileServer.start({ "model.gguf": goldenBytes("llama/model.gguf") });
    server.ignoresRanges = ignores;
    const page = await site.open((await site.serve()).replace("127.0.0.1", PLAIN_HOST));
    expect(await page.evaluate(() => "storage" in navigator)).toBe(false);
    const url = `${server.url.replace("127.0.0.1", PLAIN_HOST)}/model.gguf`;
    const { tokens, notices } = await page.evaluate((model) => plumbline.answer(model), url);
    expect(tokens).toEqual(EXPECTED);
    expect(notices.join()).toMatch(/uncached.*HTTPS or localhost/);
    expect(await page.evaluate(() => plumbline.listCachedModels())).toEqual([]);
    await expect(page.evaluate((model) => plumbline.pullModel(model), url)).rejects.toThrow("cannot write");
  });

  test("a chat under a schema breaks no rule of the stated content security policy", async () => {
    const page = await site.open(await site.serve({ isolated: true, headers: { "Content-Security-Policy": POLICY } }));
    const outcome = await page.evaluate(async (source) => {
      const violations: string[] = [];
      addEventListener("securitypolicyviolation", (event) => violations.push(event.violatedDirective));
      const model = await plumbline.loadModel(source, { quant: "q8_0" });
      const options = { schema: { enum: ["yes"] } };
      let text = "";
      for await (const chunk of model.chat([{ role: "user", content: "Hi" }], options)) text += chunk.text;
      await model.dispose();
      return { violations, text: text.trim() };
    }, "./models/llama");
    expect(outcome).toEqual({ violations: [], text: '"yes"' });
  });

  test.each(["'wasm-unsafe-eval'", "blob:"])("a policy without %s is an error that names it", async (source) => {
    const headers = { "Content-Security-Policy": POLICY.replace(source, "") };
    const page = await site.open(await site.serve({ headers }));
    const error = await page.evaluate((model) => plumbline.answer(model).catch((error) => ({ ...error })), MODEL);
    expect(error).toMatchObject({ code: "cpu-failed", fix: expect.stringContaining(source) });
  });
});
