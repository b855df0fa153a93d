// Bundles a worker into one string, so that it starts from any bundle with no file of its own.
//
//     embed-worker.mjs ENTRY.ts OUTPUT.ts
//     embed-worker.mjs ENTRY.ts OUTPUT.ts ENTRY.ts OUTPUT.ts SHARED.ts     what both need is fetched once
import { dirname, relative } from "node:path";
import { build } from "esbuild";
import { bundleByModule, CLOSE, OPEN, WORKER_BUILD, writeGenerated } from "./worker-bundle.mjs";

const [entry, output, otherEntry, otherOutput, sharedOutput] = process.argv.slice(2);

if (sharedOutput) {
  const { modules, reachedFrom } = await bundleByModule([entry, otherEntry]);
  const [first, second] = [reachedFrom(entry), reachedFrom(otherEntry)];
  const shared = first.filter((index) => second.includes(index));
  const textOf = (indices) => indices.map((index) => modules[index]).join("");
  await writeGenerated(sharedOutput, `export const shared: string = ${JSON.stringify(OPEN + textOf(shared))};`);
  for (const [path, indices] of [
    [output, first],
    [otherOutput, second],
  ]) {
    const from = relative(dirname(path), sharedOutput).replaceAll("\\", "/").replace(/ts$/, "js");
    const own = JSON.stringify(textOf(indices.filter((index) => !shared.includes(index))) + CLOSE);
    await writeGenerated(
      path,
      `import { shared } from "${from}";\nexport const workerSource: string = shared + ${own};`,
    );
  }
} else {
  const { outputFiles } = await build({ ...WORKER_BUILD, entryPoints: [entry], format: "iife", minify: true });
  await writeGenerated(output, `export const workerSource: string = ${JSON.stringify(outputFiles[0].text)};`);
}
