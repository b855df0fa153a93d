// Builds the site once, under a sub-path, and drives it in Chromium. It uses the packages' dist/, as a user's app would.
import { exec } from "node:child_process";
import { readdirSync, readFileSync } from "node:fs";
import { join, posix } from "node:path";
import { promisify } from "node:util";
import type { BrowserContext } from "playwright-core";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { hasChromium, launchChromium } from "../../../test/support/chromium.js";
import { serveStatic } from "../../../test/support/static-server.js";
import { SITE } from "../.vitepress/paths.js";
import { CHAT } from "./examples/chat.js";
import { CHECK } from "./examples/check.js";
import { CODECS } from "./examples/codecs.js";
import { MANUAL } from "./examples/manual.js";
import { PLAN } from "./examples/plan.js";
import { PLAYGROUND } from "./examples/playground.js";
import { type Scenario, SETTINGS } from "./examples/reader.js";

const BASE = "/manual/";
const DIST = join(SITE, ".vitepress/dist");
const SLOW_MS = 900_000;

beforeAll(async () => {
  // The test runner's NODE_ENV would give a development build.
  await promisify(exec)("npm run site", {
    cwd: SITE,
    env: { ...process.env, NODE_ENV: "production", DOCS_BASE: BASE },
  });
}, SLOW_MS);

describe("the built pages", () => {
  const read = (page: string): string => readFileSync(join(DIST, page), "utf8");
  const pages = (): string[] =>
    readdirSync(DIST, { recursive: true, encoding: "utf8" })
      .map((file) => file.replaceAll("\\", "/"))
      .filter((file) => file.endsWith(".html") && file !== "404.html");

  test("are all in the sidebar", () => {
    const start = read("guide/start.html");
    expect(pages().filter((page) => !start.includes(`href="${BASE}${page}"`))).toEqual(["index.html"]);
  });

  // The build finds a link to a missing page, but not one to a missing heading.
  test("have every heading that a link names", () => {
    const ids = new Map(pages().map((page) => [page, new Set(read(page).match(/(?<= id=")[^"]+/g))]));
    const dead = pages().flatMap((page) =>
      [...read(page).matchAll(/href="([^":#]*)#([^"]+)"/g)].flatMap(([link, path, id]) => {
        const target = path === "" ? page : posix.resolve(BASE, posix.dirname(page), path).slice(BASE.length);
        return ids.get(target)?.has(id) ? [] : `${page}: ${link}`;
      }),
    );
    expect(dead).toEqual([]);
  });
});

const SCENARIOS = [...CHAT, ...CHECK, ...CODECS, ...PLAN, ...PLAYGROUND, ...MANUAL];

const describeInChromium = describe.skipIf(!hasChromium).each(SETTINGS);

describeInChromium("in Chromium, if found (WebGPU $webgpu, isolated $isolated)", (setting) => {
  let browser: BrowserContext;

  beforeAll(async () => {
    browser = await launchChromium({ webgpu: setting.webgpu, viewport: { width: 375, height: 740 } });
    browser.setDefaultTimeout(SLOW_MS / 2);
  });
  afterAll(() => browser.close());

  /** Also holds that the page throws nothing, asks no other host, and fits a phone. */
  async function visit({ path, asks, drive }: Scenario): Promise<void> {
    // A new origin has nothing stored.
    const server = await serveStatic({ [BASE]: DIST }, { isolated: setting.isolated });
    const page = await browser.newPage();
    const complaints: string[] = [];
    const allowed = [server.origin + BASE, "blob:", "data:", asks ?? []].flat();
    page.on("pageerror", ({ message }) => complaints.push(message));
    page.on("request", (request) => {
      if (!allowed.some((start) => request.url().startsWith(start))) complaints.push(`It asked for ${request.url()}.`);
    });
    try {
      await page.goto(server.origin + BASE + path);
      expect(await page.evaluate(() => crossOriginIsolated)).toBe(setting.isolated);
      await drive(page, setting);
      expect(await page.evaluate(() => document.documentElement.scrollWidth - innerWidth)).toBe(0);
      expect(complaints).toEqual([]);
    } finally {
      await page.close();
      await server.close();
    }
  }

  for (const scenario of SCENARIOS.filter((each) => each.in.includes(setting))) {
    test(scenario.name, () => visit(scenario), SLOW_MS);
  }
});
