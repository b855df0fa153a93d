import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { REPOSITORY, SITE } from "../.vitepress/paths.js";
import { cliParts } from "../scripts/cli.js";
import { PACKAGES } from "../scripts/packages.js";

function found(text: string, pattern: RegExp): string[] {
  return [...text.matchAll(pattern)].map((match) => match[1]).sort();
}

function sourcesOf(name: string): string {
  const folder = join(REPOSITORY, "packages", name, "src");
  const files = readdirSync(folder, { recursive: true, encoding: "utf8" }).filter((file) => file.endsWith(".ts"));
  return files.map((file) => readFileSync(join(folder, file), "utf8")).join("\n");
}

test("the errors page lists each class's codes, and no others", () => {
  const sources = PACKAGES.map(sourcesOf).join("\n");
  const declared = [...sources.matchAll(/class (\w+) extends PlumblineError<([^>]+)>/g)].map(([, name, codes]) => {
    const union = codes.includes('"') ? codes : sources.match(new RegExp(`type ${codes} =([^;]+);`))?.[1];
    return [name, found(union ?? "", /"([^"]+)"/g)];
  });
  const sections = readFileSync(join(SITE, "reference/errors.md"), "utf8").split("\n## ").slice(1);
  const listed = sections.map((section) => [section.match(/`(\w+)`/)?.[1], found(section, /^\| `([^`]+)`/gm)]);
  expect(Object.fromEntries(listed)).toEqual(Object.fromEntries(declared));
});

test("the command line's page includes every command's flags", () => {
  const page = readFileSync(join(SITE, "reference/cli.md"), "utf8");
  expect(found(page, /@include: \.\.\/generated\/cli\/(.+)\.md/g)).toEqual(Object.keys(cliParts()).sort());
});
