// Writes the pages that are made from the packages' sources into generated/.
import { mkdirSync, rmSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { SITE } from "../.vitepress/paths.js";
import { writeApi } from "./api.js";
import { cliParts } from "./cli.js";
import { familiesTable } from "./families.js";
import { entriesOf, PACKAGES } from "./packages.js";

const folder = join(SITE, "generated");

function write(path: string, text: string): void {
  mkdirSync(dirname(join(folder, path)), { recursive: true });
  writeFileSync(join(folder, path), `${text}\n`);
}

function packagePage(name: string): string {
  const links = entriesOf(name).map(({ specifier }) => {
    return `- [\`${specifier}\`](/api/${specifier.replace("@plumbline/", "").replaceAll("/", ".")}.md)`;
  });
  const api = links.length > 0 ? ["## API reference", links.join("\n")] : [];
  return [`<!--@include: ../../../../packages/${name}/README.md-->`, ...api].join("\n\n");
}

for (const part of ["packages", "cli"]) rmSync(join(folder, part), { recursive: true, force: true });
for (const name of PACKAGES) write(`packages/${name}.md`, packagePage(name));
for (const [name, text] of Object.entries(cliParts())) write(`cli/${name}.md`, text);
write("families.md", await familiesTable());
await writeApi(PACKAGES.flatMap(entriesOf), join(folder, "api"));
