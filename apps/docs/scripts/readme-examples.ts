// A README cannot include a file, so its examples are copied out of it, to be type-checked and run like the snippets.
import { mkdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { REPOSITORY, SITE } from "../.vitepress/paths.js";
import { PACKAGES } from "./packages.js";

export const README_EXAMPLES: string = join(SITE, "generated/readmes");

rmSync(README_EXAMPLES, { recursive: true, force: true });
mkdirSync(README_EXAMPLES, { recursive: true });
for (const folder of ["", ...PACKAGES.map((name) => `packages/${name}/`)]) {
  const readme = readFileSync(join(REPOSITORY, folder, "README.md"), "utf8");
  for (const [index, [, code]] of [...readme.matchAll(/^```ts$(.*?)^```/gms)].entries()) {
    writeFileSync(join(README_EXAMPLES, `${folder.replaceAll("/", "-")}README-${index + 1}.ts`), code);
  }
}
