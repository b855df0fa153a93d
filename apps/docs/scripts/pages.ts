// Writes the pages that are made from the packages' sources into generated/.
import { mkdirSync, readdirSync, rmSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { REPOSITORY, SITE } from "../.vitepress/paths.js";

const folder = join(SITE, "generated");

function write(path: string, text: string): void {
  mkdirSync(dirname(join(folder, path)), { recursive: true });
  writeFileSync(join(folder, path), text);
}

rmSync(folder, { recursive: true, force: true });
for (const name of readdirSync(join(REPOSITORY, "packages"))) {
  write(`packages/${name}.md`, `<!--@include: ../../../../packages/${name}/README.md-->\n`);
}
