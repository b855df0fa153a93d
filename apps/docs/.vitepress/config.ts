import { defineConfig } from "vitepress";
import { repositoryLinks } from "./links.js";
import { sidebar } from "./sidebar.js";

export default defineConfig({
  title: "Plumbline",
  description: "Quantized language models in TypeScript, on WebGPU or the CPU.",
  rewrites: { "generated/:folder/:page": ":folder/:page" },
  ignoreDeadLinks: "localhostLinks",
  markdown: { config: repositoryLinks },
  themeConfig: { sidebar, search: { provider: "local" } },
});
