import { existsSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { isBuiltin } from "node:module";
import { basename, join } from "node:path";
import ts from "typescript";
import { describe, expect, inject, test } from "vitest";
import { ROOT, run } from "./commands.js";

const tarballs = inject("tarballs");

function pathsIn(target: unknown): string[] {
  return typeof target === "string" ? [target] : Object.values(target ?? {}).flatMap(pathsIn);
}

/** The packages that the files of `dist` with this ending name. */
function importsOf(folder: string, ending: string): string[] {
  const files = readdirSync(join(folder, "dist"), { recursive: true, encoding: "utf8" });
  const specifiers = files
    .filter((file) => file.endsWith(ending))
    .map((file) => ts.preProcessFile(readFileSync(join(folder, "dist", file), "utf8")))
    .flatMap((found) => [...found.importedFiles, ...found.typeReferenceDirectives])
    .map(({ fileName }) => fileName);
  return specifiers
    .filter((specifier) => !/^[.#]/.test(specifier) && !isBuiltin(specifier))
    .map((specifier) => specifier.replace(/^((@[^/]+\/)?[^/]+).*/, "$1"));
}

describe.each(Object.entries(tarballs))("%s", (name, tarball) => {
  const folder = join(inject("project"), "node_modules", name);
  const manifest = JSON.parse(readFileSync(join(folder, "package.json"), "utf8"));

  test("holds every file that its manifest names, a README and the licence", () => {
    const named = [...pathsIn([manifest.exports, manifest.imports, manifest.bin]), "README.md", "LICENSE"];
    expect(named.filter((path) => !existsSync(join(folder, path)))).toEqual([]);
  });

  test("depends on what it imports, and on nothing else", () => {
    const allowed = Object.keys({ ...manifest.dependencies, ...manifest.peerDependencies });
    expect(importsOf(folder, ".js").filter((imported) => !allowed.includes(imported))).toEqual([]);
    const used = [...importsOf(folder, ".js"), ...importsOf(folder, ".d.ts")];
    expect(Object.keys(manifest.dependencies ?? {}).filter((declared) => !used.includes(declared))).toEqual([]);
  });

  test("passes publint", async () => {
    await expect(run({ cwd: ROOT })`publint --strict ${tarball}`).resolves.toMatchObject({ exitCode: 0 });
  });

  // The command line has no exports, and so no types.
  if (manifest.exports) {
    test("passes are-the-types-wrong", async () => {
      const checking = run({ cwd: ROOT })`attw --profile esm-only --no-definitely-typed ${tarball}`;
      await expect(checking).resolves.toMatchObject({ exitCode: 0 });
    });
  }

  test("installs alone and loads, with Dawn only where it runs models", async () => {
    const cwd = join(inject("scratch"), `alone-${basename(name)}`);
    // The other tarballs stand in for the registry: each is installed only if it is asked for.
    const { [name]: own, ...overrides } = Object.fromEntries(
      Object.entries(tarballs).map(([each, path]) => [each, `file:${path}`]),
    );
    mkdirSync(cwd);
    writeFileSync(join(cwd, "package.json"), JSON.stringify({ dependencies: { [name]: own }, overrides }));
    await run({ cwd })`npm install`;
    expect(existsSync(join(cwd, "node_modules/webgpu"))).toBe(/\/(llm|cli)$/.test(name));

    for (const entry of Object.keys(manifest.exports ?? {})) {
      // The transport is built on the AI SDK, an optional peer, which the project has.
      const where = entry === "./chat-transport" ? inject("project") : cwd;
      await run({ cwd: where })`node --input-type=module --eval ${`import "${name}${entry.slice(1)}";`}`;
    }
    if (manifest.bin) expect((await run({ cwd })`plumb --version`).stdout).toBe(manifest.version);
  });
});
