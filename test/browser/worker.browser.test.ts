import { describe, expect, onTestFinished, test } from "vitest";
import { standInForHub } from "../../apps/docs/test/hub.js";
import { TOOL_TEMPLATE } from "../../packages/llm/test/tool-template.js";
import { hasChromium } from "../support/chromium.js";
import { EXPECTED } from "./expected.js";
import { POLICY, useSite } from "./site.js";

const MODEL = "./models/llama/model.gguf";
const STRICT = { "Content-Security-Policy": POLICY };

describe.skipIf(!hasChromium)("a model in a worker, in Chromium where there is one", { timeout: 600_000 }, () => {
  const site = useSite();

  test("runs under the stated policy, on threads of its own, and shares the page's cache", async () => {
    const page = await site.open(await site.serve({ isolated: true, headers: STRICT }));
    // A worker that is left behind would make later tests wait for ever on their routes.
    onTestFinished(() => page.close());
    const outcome = await page.evaluate(async (source) => {
      const notices: string[] = [];
      const phases = new Set<string>();
      // The page itself must read no weights, and start no kernels.
      globalThis.fetch = WebAssembly.compile = () => Promise.reject(new Error("This was the page's thread."));
      const model = await plumbline.loadModelInWorker(source, {
        backend: "cpu",
        numerics: "exact",
        threads: 2,
        onNotice: (text) => notices.push(text),
        onProgress: ({ phase }) => phases.add(phase),
      });
      const tokens: number[] = [];
      for await (const { token } of model.generate("The river", { maxTokens: 8, ignoreEos: true })) tokens.push(token);
      const { object } = await model.chat([{ role: "user", content: "Hi" }], { schema: { enum: ["yes"] } }).collect();
      const error = await model
        .chat([])
        .collect()
        .catch((thrown) => thrown);
      await model.dispose();
      const cached = await plumbline.listCachedModels();
      const typed = [error instanceof plumbline.LlmError, error.name, error.code];
      return { tokens, object, typed, cached, phases: [...phases], notices: notices.join() };
    }, MODEL);
    expect(outcome).toMatchObject({
      tokens: EXPECTED,
      object: "yes",
      typed: [true, "LlmError", "bad-prompt"],
      cached: [{ complete: true }],
      phases: ["download", "load"],
      notices: expect.not.stringContaining("Cross-Origin"),
    });
    await expect.poll(() => page.workers().length, { timeout: 60_000 }).toBe(0);
  });

  // The site's chat has its GPU destroyed, and hears of the fallback.
  test("reads a File, and a URL relative to where the page is now", async () => {
    const page = await site.open(await site.serve());
    const sizes = await page.evaluate(async (source) => {
      const file = new File([await (await fetch(source)).blob()], "model.gguf");
      history.pushState(null, "", "/models/llama/");
      const sources = [file, "./model.gguf", new URL("model.gguf", location.href)];
      const models = await Promise.all(sources.map((each) => plumbline.loadModelInWorker(each)));
      return models.map((model) => model.vocabularySize);
    }, MODEL);
    expect(sizes).toEqual([384, 384, 384]);
  });

  test("fetches the i-quants' codebooks and kernels, and gives the page's tokens", async () => {
    const page = await site.open(await site.serve({ headers: STRICT }));
    const [inWorker, inPage] = await page.evaluate(async () => {
      const answers: number[][] = [];
      for (const load of [plumbline.loadModelInWorker, plumbline.loadModel]) {
        const model = await load("./models/llama-iq/model.gguf", { backend: "cpu", tokenizer: false });
        const tokens: number[] = [];
        for await (const { token } of model.generate([5, 6, 7], { maxTokens: 6, ignoreEos: true })) tokens.push(token);
        await model.dispose();
        answers.push(tokens);
      }
      return answers;
    });
    expect(inWorker).toHaveLength(6);
    expect(inWorker).toEqual(inPage);
  });

  test("fetches a model's family and its draft's, and no other", async () => {
    const page = await site.open(await site.serve({ headers: STRICT }));
    const fetched: string[] = [];
    page.on("request", (request) => fetched.push(...(/\/models-([a-z0-9-]+)-/.exec(request.url())?.slice(1) ?? [])));
    const { finishReason } = await page.evaluate(async (draft) => {
      const model = await plumbline.loadModelInWorker("./models/qwen3/model.gguf", { tokenizer: false, draft });
      return model.generate([5, 6, 7], { maxTokens: 3, ignoreEos: true }).collect();
    }, MODEL);
    expect(finishReason).toBe("length");
    expect(fetched).toEqual(["qwen3", "llama"]);
  });

  test("the guide's example writes an answer into the page", async () => {
    const page = await site.open(await site.serve());
    await standInForHub(page.context());
    await page.evaluate(async () => void (await plumbline.readGuide()));
    expect(await page.locator("output").textContent()).toMatch(/./);
  });

  test("the grammar's data is fetched by the first request that needs it, whichever that is", async () => {
    const origin = await site.serve({ headers: STRICT });
    const tools = [{ name: "open", parameters: { properties: { host: { const: "a.b" } }, required: ["host"] } }];
    for (const [options, expected] of [
      [{ schema: { format: "idn-hostname", enum: ["-é", "é.fr"] } }, { object: "é.fr" }],
      [{ tools, toolChoice: { name: "open" }, chatTemplate: TOOL_TEMPLATE }, { toolCalls: [{ name: "open" }] }],
    ]) {
      const page = await site.open(origin);
      const fetched: string[] = [];
      page.on("request", (request) => request.url().includes("/compiler-") && fetched.push(request.url()));
      const model = await page.evaluateHandle((source) => plumbline.loadModelInWorker(source), MODEL);
      const ask = (more) =>
        model.evaluate((own, settings) => own.chat([{ role: "user", content: "Hi" }], settings).collect(), more);
      await ask({ maxTokens: 1 });
      expect(fetched).toEqual([]);
      expect(await ask(options)).toMatchObject(expected);
      expect(fetched).toHaveLength(1);
    }
  });

  test("a policy without blob: is an error that names it", async () => {
    const headers = { "Content-Security-Policy": POLICY.replace("blob:", "") };
    const page = await site.open(await site.serve({ headers }));
    const error = await page.evaluate((model) => plumbline.loadModelInWorker(model).catch((e) => ({ ...e })), MODEL);
    expect(error).toMatchObject({ code: "worker-failed", fix: expect.stringContaining("blob:") });
  });

  test("the chat transport loads a model once, however often it is made, and again after a failure", async () => {
    let isDown = true;
    const intercept = ({ url }, response) => isDown && url.includes("gguf") && Boolean(response.writeHead(404).end());
    const page = await site.open(await site.serve({ headers: STRICT, intercept }));
    const ask = () =>
      page.evaluate(async (model) => {
        const { createChatTransport, PlainChat } = await plumbline.chatThrough();
        let loads = 0;
        const load = {
          backend: "cpu",
          onNotice: (text: string) => text.startsWith("Running on the CPU") && loads++,
        } as const;
        const chat = new PlainChat(createChatTransport({ model, load, maxOutputTokens: 4, temperature: 0 }));
        await chat.sendMessage({ text: "Hello" });
        return { loads, answer: chat.texts[1], code: chat.error?.code };
      }, MODEL);
    expect(await ask()).toEqual({ loads: 0, code: "model-not-found" });
    isDown = false;
    const first = await ask();
    expect(first).toEqual({ loads: 1, answer: expect.stringMatching(/./) });
    expect(await ask()).toEqual({ ...first, loads: 0 });
  });
});
