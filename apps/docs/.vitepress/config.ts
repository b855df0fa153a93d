import { defineConfig, type Plugin } from "vitepress";
import { repositoryLinks } from "./links.js";
import { literalBraces } from "./literal-braces.js";
import { search } from "./search.js";
import { sidebar } from "./sidebar.js";

/** Cross-origin isolation gives the examples more than one CPU thread. VitePress's pages ignore `server.headers`. */
const isolation: Plugin = {
  name: "isolation",
  configureServer({ middlewares }) {
    middlewares.use((_request, response, next) => {
      response.setHeader("Cross-Origin-Opener-Policy", "same-origin");
      response.setHeader("Cross-Origin-Embedder-Policy", "require-corp");
      next();
    });
  },
};

/** The path under which the site is served, with a slash at each end. */
const base = process.env.DOCS_BASE ?? "/";

export default defineConfig({
  title: "Plumbline",
  description: "Quantized language models in TypeScript, on WebGPU or the CPU.",
  base,
  head: [["link", { rel: "icon", href: `${base}logo.svg` }]],
  rewrites: { "generated/:folder/:page": ":folder/:page" },
  srcExclude: ["README.md", "generated/cli/*", "generated/*.md"],
  ignoreDeadLinks: "localhostLinks",
  markdown: { config: (markdown) => markdown.use(repositoryLinks).use(literalBraces) },
  vite: {
    build: { target: "es2022", chunkSizeWarningLimit: 1500 },
    // Found only when a worker starts, a dependency would make the development server reload the page.
    optimizeDeps: { entries: ["live/*/{worker,editor,stored,use-chat}.ts"] },
    worker: { format: "es" },
    plugins: [isolation],
  },
  themeConfig: {
    logo: "/logo.svg",
    nav: [
      { text: "Guide", link: "/guide/start", activeMatch: "^/guide/" },
      { text: "Examples", link: "/examples/chat", activeMatch: "^/examples/" },
      { text: "Reference", link: "/reference/cli", activeMatch: "^/(reference|packages|api)/" },
      { text: "Benchmarks", link: "/reference/benchmarks" },
    ],
    sidebar,
    outline: [2, 3],
    search: { provider: "local", options: search },
  },
});
