import { expect, test } from "vitest";
import { bundlePage, LIMIT_BYTES } from "./bundles.js";

const SCHEMA_COMPILER = "grammar/generated/";
/** Fetched only for a schema or a tool; an image; an adapter, a draft model or a very long chat; a caller of the executor or of a codec. */
const ON_REQUEST = [
  /llm\/src\/(grammar\/|generation\/constraint|chat\/tools\/)/,
  /llm\/src\/(images|vision|models\/towers)\//,
  /llm\/src\/(lora\/|runtime\/draft|chat\/generated\/)/,
  /executor\/src\/(programs|profile)\/|codecs\/src\/feedback\//,
];
/** A page takes one build of the CPU's kernels, and a model has one container. Only a GGUF has i-quants. */
const OTHER_BUILDS = ["relaxed|plain", "quads|plain", "quads|relaxed"].map(
  (names) => new RegExp(`generated/(more-)?(${names})`),
);
const CONTAINERS = [/checkpoint\/gguf|grids\/gaps/, /checkpoint\/transformers/];
/** A model either chats, or embeds or scores. */
const TASKS = [/chat\/conversation/, /llm\/src\/embedding\/|sentence-transformers/];
/** What only some weight formats need: codebooks, and more kernels. */
const FORMAT_DATA = /grids\/gaps|generated\/more-/;
const FAMILY = /llm\/src\/models\/(?!registry)[\w-]+\.ts$/;

const page = await bundlePage('export { loadModel } from "@plumbline/llm";');
const inputs = Object.keys(page.inputs);

test.each([
  ["in any formats on the GPU", /executor\/src\/cpu\//],
  ["in any formats on the CPU", /executor\/checked-gpu/],
  ["in the common formats on both backends", new RegExp(`${FORMAT_DATA.source}|safetensors/scaled/`)],
])("a page that runs any one family %s fetches under 350 KB gzipped", (_, unused) => {
  const families = inputs.filter((input) => FAMILY.test(input));
  const choices = OTHER_BUILDS.flatMap((build) =>
    CONTAINERS.flatMap((kind) => TASKS.map((task) => [build, kind, task])),
  );
  const totals = families.flatMap((family) =>
    choices.map((others) => page.gzippedBytes(page.chunksWithout([...ON_REQUEST, FAMILY, unused, ...others], family))),
  );
  expect(families.length).toBeGreaterThan(0);
  expect(Math.max(...totals)).toBeLessThan(LIMIT_BYTES);
});

test("codebooks, and the kernels of the less common formats, are in chunks of their own", () => {
  const holders = Object.values(page.outputs)
    .map((output) => Object.keys(output.inputs))
    .filter((held) => held.some((input) => FORMAT_DATA.test(input)));
  expect(holders.map((held) => held.length)).toEqual([1, 1, 1, 1]);
  const imports = Object.values(page.inputs).flatMap((input) => input.imports);
  const kinds = imports
    .filter(({ path }) => FORMAT_DATA.test(path))
    .map(({ kind, external }) => (external ? "erased" : kind));
  expect(kinds).not.toContain("import-statement");
});

test("a page that does not ask for a worker has none of it", () => {
  expect(inputs.filter((input) => /llm\/src\/worker\/|birpc/.test(input))).toEqual([]);
});

test("the schema compiler and the families are loaded only on use, and the quantizer is left out", () => {
  const chunks = page.chunksWithout([...ON_REQUEST, FAMILY]);
  const loaded = chunks.flatMap((chunk) => Object.keys(page.outputs[chunk].inputs));
  expect(inputs.some((input) => input.includes(SCHEMA_COMPILER))).toBe(true);
  expect(loaded.filter((input) => input.includes(SCHEMA_COMPILER) || input.includes("llm/src/quantize/"))).toEqual([]);
  expect(loaded.filter((input) => FAMILY.test(input))).toEqual([]);
});
