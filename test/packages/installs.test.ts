import { copyFileSync, existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { expect, inject, onTestFinished, test } from "vitest";
import { startHub } from "../../apps/docs/test/hub.js";
import { ROOT, run } from "./commands.js";
import { EXPECTED, MODEL } from "./expected.js";

const ANSWER = ["run", "--model", MODEL, "--backend", "cpu", "--max-tokens", "8", "--temperature", "0", "Hello"];
const project = inject("project");
const caches = { HF_HUB_CACHE: join(project, "hub"), PLUMBLINE_CACHE: join(project, "cache") };
const inProject = run({ cwd: project, env: caches });

test.each([
  { runtime: "node", args: [] },
  { runtime: "bun", args: ["--no-install"] },
  { runtime: "deno", args: ["run", "--allow-read", "--allow-env", "--allow-sys"] },
])("the packed llm generates under $runtime, and exits", async ({ runtime, args }) => {
  expect((await inProject(runtime, [...args, "script.js", MODEL], { timeout: 120_000 })).stdout).toBe(EXPECTED);
});

test("every declaration that the libraries ship passes a strict type check in a user's project", async () => {
  const libraries = Object.keys(inject("tarballs")).filter((name) => name !== "@plumbline/cli");
  const flags = "--noEmit --strict --module nodenext --target es2023 --types node".split(" ");
  writeFileSync(join(project, "all.ts"), libraries.map((name) => `import "${name}";`).join("\n"));
  expect((await inProject({ localDir: ROOT, reject: false })`tsc ${flags} all.ts`).stdout).toBe("");
});

test("each command in the README of the packed plumb prints", async () => {
  const hub = await startHub();
  onTestFinished(() => void hub.close());
  const env = { HF_ENDPOINT: hub.origin, HF_HUB_OFFLINE: "" };
  copyFileSync(MODEL, join(project, "model.gguf"));
  const readme = readFileSync(join(project, "node_modules/@plumbline/cli/README.md"), "utf8");
  const lines = readme.match(/^plumb (run|bench) [^#\n]+/gm) ?? [];
  expect(lines).not.toEqual([]);
  for (const line of lines) {
    expect((await inProject(line, { shell: true, input: "Hello", env })).stdout, line).not.toBe("");
  }
});

test.skipIf(!existsSync(join(ROOT, ".git")))("the last commit, if any, installs from a git URL as plumb", async () => {
  const cwd = join(inject("scratch"), "from-git");
  mkdirSync(cwd);
  writeFileSync(join(cwd, "package.json"), "{}");
  // The build that the install makes is the one that the checkout has just made.
  const env = { TURBO_CACHE_DIR: join(ROOT, ".turbo/cache") };
  await run({ cwd, env })`npm install git+${pathToFileURL(ROOT).href}`;
  // By its path, since the checkout's own plumb is on the path too.
  const plumb = join(cwd, "node_modules/.bin/plumb");
  const { stdout } = await run({ cwd })(plumb, ANSWER);
  expect(stdout).not.toBe("");
  expect(stdout).toBe((await inProject("plumb", ANSWER)).stdout);
  expect(existsSync(join(cwd, "node_modules/webgpu"))).toBe(true);
});
