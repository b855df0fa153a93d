// `npm run typecheck` checks the snippets' types; this runs them.
import { execFile } from "node:child_process";
import { mkdtempSync, readdirSync, rmSync } from "node:fs";
import { createRequire } from "node:module";
import type { AddressInfo } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { promisify } from "node:util";
import { afterAll, expect, test } from "vitest";
import { SITE } from "../.vitepress/paths.js";
import { startHub } from "./hub.js";

const tsx = pathToFileURL(createRequire(import.meta.url).resolve("tsx")).href;
const snippets = join(SITE, "snippets");
const home = mkdtempSync(join(tmpdir(), "plumbline-snippets-"));
const hub = await startHub();
const env = {
  ...process.env,
  HF_ENDPOINT: `http://127.0.0.1:${(hub.address() as AddressInfo).port}`,
  HF_HUB_CACHE: join(home, "hub"),
  HF_HUB_OFFLINE: undefined,
  PLUMBLINE_CACHE: join(home, "cache"),
};

afterAll(() => {
  hub.close();
  rmSync(home, { recursive: true });
});

test.each(readdirSync(snippets).filter((name) => name.endsWith(".ts")))("%s runs, prints and exits", async (name) => {
  const flags = ["--conditions=plumbline-source", "--import", tsx, join(snippets, name)];
  const { stdout } = await promisify(execFile)(process.execPath, flags, { cwd: home, env, timeout: 110_000 });
  expect(stdout).not.toBe("");
});
