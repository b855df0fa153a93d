// Serves the runtimes and a model on loopback, cross-origin isolated, and times each in a fresh headless Chromium.
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { createReadStream } from "node:fs";
import { createServer } from "node:http";
import { createRequire } from "node:module";
import { extname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { build } from "esbuild";
import { installPackages } from "./peer.mjs";

const PACKAGES = ["playwright-core", "wllama-2@npm:@wllama/wllama@2.3.1", "wllama-latest@npm:@wllama/wllama@latest"];
const TYPES = { ".js": "text/javascript", ".mjs": "text/javascript", ".wasm": "application/wasm" };
const ISOLATED = { "Cross-Origin-Opener-Policy": "same-origin", "Cross-Origin-Embedder-Policy": "require-corp" };
/** A headless Chromium on Linux takes no GPU without these. They give a page no feature that a desktop's lacks. */
const ON_GPU = [
  "--enable-gpu",
  "--use-angle=vulkan",
  "--enable-features=Vulkan",
  "--disable-vulkan-surface",
  "--ignore-gpu-blocklist",
];
/** These add subgroup matrices and, with NVIDIA's driver, f16, which wllama needs. */
const UNSAFE = ["--enable-unsafe-webgpu", "--enable-dawn-features=vulkan_enable_f16_on_nvidia"];
const STOCK = process.platform === "linux" ? ON_GPU : ["--enable-gpu"];

/** For each backend and each row of its table: the runtime, and Chromium's flags. */
const ROWS = {
  cpu: { plumbline: ["plumbline"], "wllama-2": ["wllama-2"], "wllama-latest": ["wllama-latest"] },
  gpu: {
    "plumbline, stock": ["plumbline", ...STOCK],
    "plumbline, with flags": ["plumbline", ...STOCK, ...UNSAFE],
    "wllama-latest, with flags": ["wllama-latest", ...STOCK, ...UNSAFE],
  },
};

const here = fileURLToPath(new URL(".", import.meta.url));

async function serve(modules, files) {
  const server = createServer((request, response) => {
    const { pathname } = new URL(request.url, "http://localhost");
    const file = pathname.startsWith("/peers/") ? join(modules, pathname.slice("/peers/".length)) : files[pathname];
    response.writeHead(200, { ...ISOLATED, "Content-Type": TYPES[extname(pathname)] ?? "text/html" });
    if (file)
      createReadStream(file)
        .on("error", () => response.destroy())
        .pipe(response);
    else response.end("<!doctype html>");
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return server;
}

/** Tokens a second, or a `problem`, by runtime. `CHROMIUM` names the browser if it is not `chromium` on the path. */
export async function timeInBrowser(model, folder, job) {
  const modules = installPackages(join(folder, "browser"), PACKAGES);
  const outfile = join(folder, "plumbline.js");
  const stdin = { contents: 'export * from "@plumbline/llm";', resolveDir: here };
  await build({ stdin, outfile, bundle: true, format: "esm", platform: "browser", logLevel: "error" });
  const server = await serve(modules, {
    "/plumbline.js": outfile,
    "/page.mjs": join(here, "page.mjs"),
    "/model": model,
  });
  const { chromium } = createRequire(`${modules}/`)("playwright-core");
  const executablePath = process.env.CHROMIUM ?? String(execFileSync("which", ["chromium"])).trim();

  const results = {};
  for (const [label, [runtime, ...args]] of Object.entries(ROWS[job.backend])) {
    // A profile on disk, since a private one keeps too little room for a model's Blob.
    const browser = await chromium.launchPersistentContext("", { executablePath, args });
    const page = await browser.newPage();
    await page.goto(`http://127.0.0.1:${server.address().port}/`);
    const run = async ([name, settings]) => (await import("/page.mjs")).RUNTIMES[name](settings);
    const failed = (error) => ({ problem: error.message.split("\n")[0] });
    results[label] = await page.evaluate(run, [runtime, { ...job, url: "/model" }]).catch(failed);
    await browser.close();
  }
  server.close();
  return results;
}
