// Makes the root installable from a git URL, as the `plumb` command. A registry cannot supply the workspaces that the
// command needs, so they are bundled with it into dist/, along with all else but Dawn.
import { rmSync } from "node:fs";
import { relative } from "node:path";

const { INIT_CWD = ".", npm_command, npm_config_global } = process.env;
const isInCheckout = !relative(".", INIT_CWD).startsWith("..") && npm_config_global !== "true";
// npm also runs this script when it fetches a checkout's dependencies, which needs no bundle.
if (isInCheckout && ["install", "ci"].includes(npm_command)) process.exit(0);

// Under `npm install --global`, the build's own dependencies still belong in this folder.
delete process.env.npm_config_global;
await import("./setup.mjs");
const { build } = await import("esbuild");
rmSync("dist", { recursive: true, force: true });
await build({
  entryPoints: ["packages/cli/dist/plumb.js"],
  outdir: "dist",
  bundle: true,
  splitting: true,
  format: "esm",
  platform: "node",
  external: ["webgpu"],
  // CommonJS dependencies require Node's modules.
  banner: { js: 'const require = process.getBuiltinModule("node:module").createRequire(import.meta.url);' },
});
