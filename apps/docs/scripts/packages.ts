import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { REPOSITORY } from "../.vitepress/paths.js";

export interface Entry {
  /** What a user imports, such as `@plumbline/llm/quantize`. */
  readonly specifier: string;
  readonly source: string;
}

export const PACKAGES: readonly string[] = readdirSync(join(REPOSITORY, "packages"), { withFileTypes: true })
  .filter((each) => each.isDirectory())
  .map(({ name }) => name);

/** A package's public entries, from its `exports`. */
export function entriesOf(name: string): Entry[] {
  const folder = join(REPOSITORY, "packages", name);
  const manifest = JSON.parse(readFileSync(join(folder, "package.json"), "utf8"));
  return Object.entries<Record<string, string>>(manifest.exports ?? {}).flatMap(([path, conditions]) => {
    const source = conditions["plumbline-source"];
    return source && !path.startsWith("./internal")
      ? { specifier: manifest.name + path.slice(1), source: join(folder, source) }
      : [];
  });
}
