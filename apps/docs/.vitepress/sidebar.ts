import { readdirSync, readFileSync } from "node:fs";
import { basename, join } from "node:path";
import type { DefaultTheme } from "vitepress";
import { SITE } from "./paths.js";

/** A section lists every page of its folder: those named in `first`, in that order, and then the rest. */
const SECTIONS = [
  {
    text: "Guide",
    folder: "guide",
    first: [
      "start",
      "installing",
      "browser",
      "models",
      "chat",
      "images",
      "structured-output",
      "tools",
      "embeddings",
      "reranking",
      "search",
      "server",
      "ai-sdk",
      "quantizing",
      "speed",
      "lora",
      "memory",
      "fp8-and-nvfp4",
      "plans",
      "faults",
      "conformance",
    ],
  },
  { text: "Live examples", folder: "examples", first: ["chat", "check", "codecs", "plan", "playground"] },
  { text: "Reference", folder: "reference", first: ["cli", "errors", "limits"] },
  { text: "Internals", folder: "internals", first: ["architecture"] },
  { text: "Packages", folder: "generated/packages", first: ["llm", "cli"], collapsed: true },
  { text: "API", folder: "generated/api", first: ["llm"], collapsed: true },
];

function item(folder: string, name: string): DefaultTheme.SidebarItem {
  const title = readFileSync(join(SITE, folder, `${name}.md`), "utf8").match(/^# (.+)/m)?.[1];
  return { text: title ?? name, link: `/${basename(folder)}/${name}` };
}

export const sidebar: DefaultTheme.SidebarItem[] = SECTIONS.map(({ folder, first, ...section }) => {
  const pages = readdirSync(join(SITE, folder)).filter((file) => file.endsWith(".md"));
  const names = new Set([...first, ...pages.map((file) => basename(file, ".md"))]);
  return { ...section, items: [...names].map((name) => item(folder, name)) };
});
