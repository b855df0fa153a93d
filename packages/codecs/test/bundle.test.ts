import { fileURLToPath } from "node:url";
import { build } from "esbuild";
import { expect, test } from "vitest";

/** The files of this package that add code to a browser bundle of these exports. */
async function bundledFiles(names: string): Promise<string[]> {
  const { metafile } = await build({
    stdin: {
      contents: `export { ${names} } from "./index.ts";`,
      resolveDir: fileURLToPath(new URL("../src", import.meta.url)),
    },
    conditions: ["plumbline-source"],
    bundle: true,
    format: "esm",
    platform: "browser",
    external: ["@plumbline/vocab"],
    metafile: true,
    write: false,
  });
  const { inputs } = Object.values(metafile.outputs)[0];
  return Object.keys(inputs).filter((file) => inputs[file].bytesInOutput > 0);
}

test("decoding brings no encoder and no codec into a bundle", async () => {
  const beyondDecoding = /src\/(search|codecs|contract|pq|scaled|registry|generated\/(search|nearest))/;
  const decoding = await bundledFiles("decodeValues, toPlanes, layoutOf, storageOf");
  expect(decoding.filter((file) => beyondDecoding.test(file))).toEqual([]);
  expect((await bundledFiles("encodeValues")).some((file) => beyondDecoding.test(file))).toBe(true);
});
