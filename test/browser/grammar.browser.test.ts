import { describe, expect, test } from "vitest";
import { hasChromium } from "../support/chromium.js";
import { useSite } from "./site.js";

describe.skipIf(!hasChromium)("in Chromium, where there is one", { timeout: 600_000 }, () => {
  const site = useSite();

  test("a schema is enforced, a looping template is stopped, and nothing comes from another origin", async () => {
    const origin = await site.serve();
    const page = await site.open(origin);
    const requested: string[] = [];
    page.on("request", (request) => requested.push(request.url()));
    const outcome = await page.evaluate(async () => {
      const model = await plumbline.loadModel("/models/qwen2/model.gguf", { backend: "cpu", onNotice() {} });
      const question = [{ role: "user", content: "the river" }];
      const { object } = await model.chat(question, { schema: { type: "string", pattern: "^é[0-9]{3}$" } }).collect();
      const chatTemplate = `{% set r = range(1000) %}${"{% for i in r %}".repeat(5)}${"{% endfor %}".repeat(5)}`;
      return { object, failure: await model.chat(question, { chatTemplate }).collect().catch(String) };
    });
    expect(outcome).toEqual({ object: expect.stringMatching(/^é\d{3}$/), failure: expect.stringContaining("2000 ms") });
    expect(requested.filter((url) => new URL(url).origin !== origin)).toEqual([]);
  });
});
