import { readdirSync, readFileSync } from "node:fs";
import { expect, test } from "vitest";

const FOLDER = new URL("../.changeset/", import.meta.url);

// A Markdown formatter takes front matter of one line for a heading, which is why Biome leaves these files alone.
test("every changeset names the packages that it releases", () => {
  const isWhole = (name) =>
    /^---\n("@plumbline\/\w+": (patch|minor|major)\n)+---\n\n\S/.test(readFileSync(new URL(name, FOLDER), "utf8"));
  expect(readdirSync(FOLDER).filter((name) => name.endsWith(".md") && !isWhole(name))).toEqual([]);
});
