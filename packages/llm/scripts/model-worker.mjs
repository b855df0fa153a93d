// Builds the script of a model's worker, in parts that a page fetches on use. Under the stated content security policy
// a worker from a blob can load no more code, so the parts are of three kinds:
//
// - Data, which the page sends when the worker asks for it: see worker/main.ts.
// - The scripts of the worker's own workers, which are data too. The page joins them from the modules that it has.
// - Code that only some models need. The page starts the worker again with it, so it must be imported during a load.
//
// Any other `import()` becomes part of the main script.
import { readdirSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { basename, dirname, join, resolve } from "node:path";
import { pack } from "../../../scripts/pack.mjs";
import { bundleByModule, CLOSE, OPEN, writeGenerated } from "../../../scripts/worker-bundle.mjs";

const MAIN = "src/worker/main.ts";
const GRAMMAR = /grammar\/|constraint/;

/** The file that holds each piece of data, and the dynamic imports that lead to it. */
const DATA = {
  compiler: { file: /grammar.generated.compiler\.ts$/, imports: GRAMMAR },
  idna: { file: /idn-hostname.+Table.*\.json$/, imports: GRAMMAR },
  quads: { file: /cpu.generated.quads\.ts$/, imports: /generated\/quads/ },
  relaxed: { file: /cpu.generated.relaxed\.ts$/, imports: /generated\/relaxed/ },
  plain: { file: /cpu.generated.plain\.ts$/, imports: /generated\/plain/ },
  moreQuads: { file: /cpu.generated.more-quads\.ts$/, imports: /generated\/more-quads/ },
  moreRelaxed: { file: /cpu.generated.more-relaxed\.ts$/, imports: /generated\/more-relaxed/ },
  morePlain: { file: /cpu.generated.more-plain\.ts$/, imports: /generated\/more-plain/ },
  codebooks: { file: /grids.gaps\.ts$/, imports: /\/gaps/ },
};

/** Each worker's entry, and the generated file that stands for its script elsewhere. */
const WORKERS = {
  cpu: ["../executor/src/cpu/worker/main.ts", "../executor/src/cpu/generated/worker.ts"],
  repacker: ["../executor/src/gpu/repack/worker.ts", "../executor/src/gpu/repack/generated/repacker.ts"],
  templates: ["src/chat/template-worker.ts", "src/chat/generated/template-worker.ts"],
  resizer: ["src/images/resizer.ts", "src/images/generated/resizer.ts"],
};

const filesIn = (folder) => readdirSync(folder).flatMap((name) => (name.endsWith(".ts") ? join(folder, name) : []));
/** The files that only some models import. Each takes with it whatever nothing else imports. */
const CODE_FILES = filesIn("src/models").filter((file) => !file.endsWith("registry.ts"));
const CODE = new Map(CODE_FILES.map((file) => [resolve(file), `${basename(dirname(file))}-${basename(file, ".ts")}`]));

/** Only a caller of the executor or of a codec asks for these, and a model in a worker hands out neither. */
const UNREACHABLE = /\/(programs\/ops|profile|feedback\/(crew|encode|fit))\.js$/;

const write = (name, code) => writeGenerated(`src/worker/generated/${name}.ts`, code);
const dataFor = (path) => Object.keys(DATA).filter((name) => DATA[name].imports.test(path));

/** A JSON file is all data, and so are the codebooks. A generated module's data is its one string literal. */
async function split(path, text, standIn) {
  const asJson = (value, exported) => [JSON.stringify(JSON.stringify(value)), `${exported} = JSON.parse(${standIn});`];
  if (path.endsWith(".json")) return asJson(JSON.parse(text), "module.exports");
  if (DATA.codebooks.file.test(path)) {
    return asJson((await import(`data:text/javascript,${encodeURIComponent(text)}`)).GAPS, "export const GAPS");
  }
  const [start, end] = [text.indexOf('"'), text.lastIndexOf('"') + 1];
  return [text.slice(start, end), text.slice(0, start) + standIn + text.slice(end)];
}

/** In one script, a dynamic import saves no download, and costs a wrapper around every module that it can reach. */
function withoutDynamicImports(text, folder) {
  const imports = [];
  const body = text.replace(/(?<!typeof )\bimport\("(\.[^"]+)"\)/g, (call, path) => {
    const file = resolve(folder, path).replace(/js$/, "ts");
    const worker = Object.keys(WORKERS).find((name) => resolve(WORKERS[name][1]) === file);
    if (worker) return `globalThis.fetchPiece("${worker}").then((workerSource) => ({ workerSource }))`;
    if (CODE.has(file)) return `globalThis.importCode("${CODE.get(file)}")`;
    if (UNREACHABLE.test(path)) return 'Promise.reject(new Error("Not in a model\'s worker."))';
    if (dataFor(path).length > 0) return call;
    const name = `imported${imports.length}`;
    imports.push(`import * as ${name} from "${path}";`);
    return `Promise.resolve(${name})`;
  });
  return { contents: body + imports.join(""), loader: "ts" };
}

function setup(build) {
  for (const [name, { file }] of Object.entries(DATA)) {
    build.onLoad({ filter: file }, async ({ path }) => {
      const [literal, contents] = await split(path, await readFile(path, "utf8"), `globalThis.pieces.${name}`);
      await write(name, `export const data: string = ${literal};`);
      return { contents, loader: "ts" };
    });
  }
  build.onLoad({ filter: /\.ts$/, namespace: "file" }, async ({ path }) =>
    withoutDynamicImports(await readFile(path, "utf8"), dirname(path)),
  );

  build.onResolve({ filter: /^\./, namespace: "file" }, ({ kind, path, resolveDir }) => {
    const needed = kind === "dynamic-import" ? dataFor(path) : [];
    return needed.length > 0 ? { path, namespace: "after-data", pluginData: { needed, resolveDir } } : undefined;
  });
  // A module that exports `then` is awaited by whoever imports it.
  build.onLoad({ filter: /./, namespace: "after-data" }, ({ path, pluginData: { needed, resolveDir } }) => ({
    resolveDir,
    contents: `export const then = (resolve, reject) => Promise.all(${JSON.stringify(needed)}.map(globalThis.fetchPiece))
      .then(() => import(${JSON.stringify(path)})).then(resolve, reject);`,
  }));

  build.onResolve({ filter: /^code:/ }, ({ path }) => ({ path: path.slice(5), namespace: "code" }));
  build.onLoad({ filter: /./, namespace: "code" }, ({ path }) => {
    const [file] = [...CODE].find(([, name]) => name === path);
    const contents = `import * as all from ${JSON.stringify(file)}; globalThis.code["${path}"] = all;`;
    return { contents, resolveDir: "." };
  });
}

const entries = [MAIN, ...Object.values(WORKERS).map(([entry]) => entry)];
const { modules, reachedFrom } = await bundleByModule(entries, {
  plugins: [{ name: "model-worker", setup }],
  virtual: [...CODE.values()].map((name) => `code:${name}`),
});

const main = reachedFrom(MAIN);
const beyondMain = (entry) => reachedFrom(entry).filter((index) => !main.includes(index));

// esbuild escapes a NUL, so no module has one.
const packed = pack(Buffer.from(main.map((index) => modules[index]).join("\0")));
await write(
  "main",
  `import { unpack } from "@plumbline/executor/internal";
export const modules: string[] = new TextDecoder().decode(unpack({ packed: "${packed}" })).split("\\0");`,
);
for (const name of CODE.values()) {
  const own = Object.fromEntries(beyondMain(`code:${name}`).map((index) => [index, modules[index]]));
  await write(name, `export const modules: Record<number, string> = ${JSON.stringify(own)};`);
}
for (const [name, [entry]] of Object.entries(WORKERS)) {
  const needed = reachedFrom(entry);
  const shared = main.flatMap((index, place) => (needed.includes(index) ? place : []));
  const own = beyondMain(entry).map((index) => modules[index]);
  const joined = `${JSON.stringify(shared)}.map((place) => modules[place]).join("")`;
  const data = `${JSON.stringify(OPEN)} + ${joined} + ${JSON.stringify(own.join("") + CLOSE)}`;
  await write(name, `import { modules } from "./main.js";\nexport const data: string = ${data};`);
}

const loaders = (names) => `{ ${names.map((name) => `"${name}": () => import("./${name}.js")`)} }`;
await write(
  "pieces",
  `export const PIECES: Record<string, () => Promise<{ data: string }>> = ${loaders(Object.keys({ ...DATA, ...WORKERS }))};
export const CODE: Record<string, () => Promise<{ modules: Record<number, string> }>> = ${loaders([...CODE.values()])};`,
);
