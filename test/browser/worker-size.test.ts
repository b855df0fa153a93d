import { Script } from "node:vm";
import { expect, test } from "vitest";
import { FAMILIES } from "../../packages/llm/src/models/registry.js";
import { CODE, PIECES } from "../../packages/llm/src/worker/generated/pieces.js";
import { workerScript } from "../../packages/llm/src/worker/script.js";
import { bundlePage, LIMIT_BYTES } from "./bundles.js";

/** Fetched only for a schema or a tool, an image, or a chat too long to render at once. */
const ON_REQUEST = /worker\/generated\/(compiler|idna|resizer|templates)/;
/** A page takes one build of the CPU's kernels. */
const OTHER_BUILDS = ["relaxed|plain", "quads|plain", "quads|relaxed"].map(
  (names) => new RegExp(`generated/(more)?(${names})`, "i"),
);
const FAMILY = /worker\/generated\/models-/;

const script = await workerScript([]);

test("a worker that runs any one family, in any formats and on both backends, takes under 350 KB gzipped", async () => {
  const page = await bundlePage('export { loadModelInWorker } from "@plumbline/llm/worker";');
  const families = Object.keys(page.inputs).filter((input) => FAMILY.test(input));
  const totals = families.flatMap((family) =>
    OTHER_BUILDS.map((build) => page.gzippedBytes(page.chunksWithout([ON_REQUEST, FAMILY, build], family))),
  );
  expect(families).toHaveLength(FAMILIES.length);
  expect(Math.max(...totals)).toBeLessThan(LIMIT_BYTES);
});

test("the worker's script has no family until it is given one, and parses with all of them", async () => {
  const { title } = (await FAMILIES[0].load()).default;
  const whole = await workerScript(Object.keys(CODE));
  expect([script, whole].map((each) => each.includes(`title:"${title}"`))).toEqual([false, true]);
  expect(() => new Script(whole)).not.toThrow();
});

test.for(Object.keys(PIECES))("the worker's script leaves out %s, and asks for it", async (name) => {
  const { data } = await PIECES[name]();
  expect(data.length).toBeGreaterThan(3_000);
  expect(script.includes(data.slice(-200))).toBe(false);
  expect(script).toMatch(
    new RegExp(`"${name}"[^\\]]*\\]\\.map\\(globalThis\\.fetchPiece\\)|fetchPiece\\("${name}"\\)`),
  );
});
