import { join } from "node:path";
import getPort from "get-port";
import type { BrowserContext } from "playwright-core";
import { afterAll, beforeAll, describe, expect, inject, onTestFinished, test } from "vitest";
import { standInForHub } from "../../apps/docs/test/hub.js";
import { hasChromium, launchChromium } from "../support/chromium.js";
import { golden } from "../support/goldens.js";
import { type StaticServer, serveStatic } from "../support/static-server.js";
import { run } from "./commands.js";
import { EXPECTED, MODEL } from "./expected.js";

const BASE = "/sub/path/";
const PATIENTLY = { timeout: 600_000 };

const inApp = (name: string) => run({ cwd: join(inject("project"), name) });

/** Starts a tool's own server, and gives its origin once it answers. */
async function start(app: string, command: (port: number) => string): Promise<string> {
  const port = await getPort({ host: "127.0.0.1" });
  const [file, ...args] = command(port).split(" ");
  const server = inApp(app)(file, args, { reject: false });
  onTestFinished(async () => {
    server.kill();
    await server;
  });
  const origin = `http://127.0.0.1:${port}`;
  const answering = expect.poll(async () => (await fetch(origin + BASE)).status, PATIENTLY).toBeGreaterThan(0);
  await Promise.race([answering, server.then(({ stderr }) => Promise.reject(new Error(`It stopped: ${stderr}`)))]);
  return origin;
}

async function serveBuilt(folder: string): Promise<string> {
  const server = await serveStatic({ [BASE]: join(inject("project"), folder) }, { isolated: true });
  onTestFinished(server.close);
  return server.origin;
}

describe.skipIf(!hasChromium)("under a sub-path, in Chromium where there is one", () => {
  let browser: BrowserContext;
  let models: StaticServer;
  beforeAll(async () => {
    browser = await launchChromium();
    models = await serveStatic({ "/": golden("models/qwen3") }, { headers: { "Access-Control-Allow-Origin": "*" } });
  });
  afterAll(() => Promise.all([browser.close(), models.close()]));

  async function expectTokens(origin: string): Promise<void> {
    const page = await browser.newPage();
    onTestFinished(() => page.close());
    const strays: string[] = [];
    const isOurs = ({ href }: URL): boolean => href.startsWith(origin) || href.startsWith(models.origin);
    await page.route(
      (url) => !isOurs(url),
      (route) => {
        strays.push(route.request().url());
        return route.abort();
      },
    );
    const crashed = new Promise((_, reject) => page.on("pageerror", reject));
    await page.goto(`${origin}${BASE}?model=${models.origin}/model.gguf`, PATIENTLY);
    expect(await Promise.race([page.locator("output").first().textContent(PATIENTLY), crashed])).toBe(
      `${EXPECTED} ${EXPECTED}`,
    );
    expect(strays).toEqual([]);
  }

  /** The manual's `useChat` page. Each keystroke renders it again, and must not cost another load. */
  async function expectChat(origin: string): Promise<void> {
    const page = await browser.newPage();
    onTestFinished(() => page.close());
    await standInForHub(browser);
    const loads: string[] = [];
    page.on("console", (message) => message.text().includes("Running on the CPU") && loads.push(message.text()));
    await page.goto(`${origin}${BASE}chat`, PATIENTLY);
    for (const [turn, question] of ["Hello", "And then?"].entries()) {
      // Until React has taken the page over, typing does not reach it.
      await expect
        .poll(async () => {
          await page.getByRole("textbox").clear();
          await page.getByRole("textbox").fill(question);
          return page.getByRole("button", { name: "Send" }).isEnabled();
        }, PATIENTLY)
        .toBe(true);
      await page.getByRole("button", { name: "Send" }).click();
      await page
        .getByText(/^assistant: ./)
        .nth(turn)
        .or(page.locator("p[role=alert]"))
        .waitFor(PATIENTLY);
      expect(await page.locator("p[role=alert]").allTextContents()).toEqual([]);
    }
    expect(loads).toHaveLength(1);
  }

  /** Next also bundles the package for its server, where it takes Node's side. */
  async function expectTokensFromNext(origin: string): Promise<void> {
    await expectTokens(origin);
    const response = await fetch(`${origin}${BASE}api?${new URLSearchParams({ model: MODEL })}`);
    expect(await response.text()).toBe(EXPECTED);
    await expectChat(origin);
  }

  test("Vite's development server", async () => {
    await expectTokens(await start("vite", (port) => `vite --base ${BASE} --host 127.0.0.1 --port ${port}`));
  });

  test("Vite's build", async () => {
    const { stderr } = await inApp("vite")`vite build --base ${BASE}`;
    expect(stderr).not.toContain("externalized for browser compatibility");
    await expectTokens(await serveBuilt("vite/dist"));
  });

  test("webpack's development server", async () => {
    const command = (port: number): string => `webpack serve --mode development --host 127.0.0.1 --port ${port}`;
    await expectTokens(await start("webpack", command));
  });

  test("webpack's build", async () => {
    await inApp("webpack")`webpack --mode production --output-path public`;
    await expectTokens(await serveBuilt("webpack/public"));
  });

  test("Next's development server", async () => {
    await expectTokensFromNext(await start("next", (port) => `next dev --hostname 127.0.0.1 --port ${port}`));
  });

  test("Next's build", async () => {
    await inApp("next")`next build`;
    await expectTokensFromNext(await start("next", (port) => `next start --hostname 127.0.0.1 --port ${port}`));
  });
});
