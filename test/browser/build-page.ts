import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { build } from "esbuild";

const HTML = '<!doctype html><script type="module" src="page.js"></script>';

/** Fills a folder with a page that runs `page.ts`, bundled from the packages' sources. */
export async function buildPage(folder: string): Promise<void> {
  await writeFile(join(folder, "index.html"), HTML);
  const entryPoints = [fileURLToPath(new URL("page.ts", import.meta.url))];
  const conditions = ["plumbline-source"];
  await build({ entryPoints, conditions, outdir: folder, bundle: true, splitting: true, format: "esm" });
}
