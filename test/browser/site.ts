import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import type { BrowserContext, Page } from "playwright-core";
import { afterAll, beforeAll } from "vitest";
import { type ChromiumOptions, launchChromium } from "../support/chromium.js";
import { golden } from "../support/goldens.js";
import { type StaticOptions, type StaticServer, serveStatic } from "../support/static-server.js";
import { buildPage } from "./build-page.js";

/** The policy that the manual states. Every page here is served with it, and may also fetch from other test servers. */
export const POLICY = "default-src 'self'; script-src 'self' 'wasm-unsafe-eval'; worker-src 'self' blob:";

export interface Site {
  /** Serves `page.ts` at the root and the golden models under `/models/`. Each origin has a cache of its own. */
  serve(options?: StaticOptions): Promise<string>;
  open(origin: string): Promise<Page>;
}

/** Bundles the packages' sources and starts one Chromium, for the tests of the enclosing suite. */
export function useSite(browserOptions: ChromiumOptions = {}): Site {
  const servers: StaticServer[] = [];
  let folder: string;
  let browser: BrowserContext;

  beforeAll(async () => {
    folder = await mkdtemp(join(tmpdir(), "plumbline-site-"));
    await buildPage(folder);
    browser = await launchChromium(browserOptions);
  });
  afterAll(async () => {
    await browser?.close();
    await Promise.all(servers.map((server) => server.close()));
    await rm(folder, { recursive: true });
  });

  return {
    async serve(options) {
      const headers = { "Content-Security-Policy": `${POLICY}; connect-src *`, ...options?.headers };
      const server = await serveStatic({ "/": folder, "/models/": golden("models") }, { ...options, headers });
      servers.push(server);
      return server.origin;
    },
    async open(origin) {
      const page = await browser.newPage();
      await page.goto(origin);
      return page;
    },
  };
}
