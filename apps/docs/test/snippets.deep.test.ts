// `npm run typecheck` checks the snippets' types; this runs them.
import { execFile } from "node:child_process";
import { copyFileSync, mkdtempSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { createRequire } from "node:module";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { promisify } from "node:util";
import { afterAll, expect, test } from "vitest";
import { golden } from "../../../test/support/goldens.js";
import { hasGpu } from "../../../test/support/gpu.js";
import { SITE } from "../.vitepress/paths.js";
import { README_EXAMPLES } from "../scripts/readme-examples.js";
import { startHub } from "./hub.js";

const SNIPPETS = join(SITE, "snippets");
const tsx = pathToFileURL(createRequire(import.meta.url).resolve("tsx")).href;
const home = mkdtempSync(join(tmpdir(), "plumbline-snippets-"));
copyFileSync(golden("images/rgb.jpg"), join(home, "photo.jpg"));
const hub = await startHub();
const env = {
  ...process.env,
  HF_ENDPOINT: hub.origin,
  HF_HUB_CACHE: join(home, "hub"),
  HF_HUB_OFFLINE: undefined,
  PLUMBLINE_CACHE: join(home, "cache"),
};

afterAll(() => {
  hub.close();
  rmSync(home, { recursive: true });
});

const files = [SNIPPETS, README_EXAMPLES].flatMap((folder) =>
  readdirSync(folder)
    .filter((name) => name.endsWith(".ts"))
    .map((name) => ({ name, file: join(folder, name) })),
);

test.for(files)("$name runs, prints and exits", async ({ file }, { skip }) => {
  skip(!hasGpu && /webGpuBackend|checkKernel/.test(readFileSync(file, "utf8")), "it needs a WebGPU adapter");
  const flags = ["--conditions=plumbline-source", "--import", tsx, file];
  const { stdout } = await promisify(execFile)(process.execPath, flags, { cwd: home, env, timeout: 110_000 });
  expect(stdout).not.toBe("");
});

test("no page has code that is not a file", () => {
  const pages = ["guide", "examples", "reference", "internals"].flatMap((folder) =>
    readdirSync(join(SITE, folder)).map((name) => join(folder, name)),
  );
  expect(pages.filter((page) => /^```[jt]s$/m.test(readFileSync(join(SITE, page), "utf8")))).toEqual([]);
});
