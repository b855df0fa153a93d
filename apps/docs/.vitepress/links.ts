import { existsSync } from "node:fs";
import { join, posix } from "node:path";
import type { MarkdownRenderer } from "vitepress";
import { REPOSITORY } from "./paths.js";

const SITE_FOLDER = "apps/docs/";

/** The folder of the repository that a page's links start from: a package's page is its README. */
function folderOf(page: string): string {
  const name = page.match(/^(?:generated\/)?packages\/(.+)\.md$/)?.[1];
  return name ? `packages/${name}` : posix.dirname(SITE_FOLDER + page.replace(/^generated\//, ""));
}

function pageOf(file: string): string | undefined {
  if (file.startsWith(SITE_FOLDER) && file.endsWith(".md")) return `/${file.slice(SITE_FOLDER.length)}`;
  const name = file.match(/^packages\/([^/]+)(\/README\.md)?$/)?.[1];
  return name && `/packages/${name}.md`;
}

/**
 * Links are written as paths between files, so that they also work in a checkout. This points each at the page that
 * shows its file. A link to a file with no page, such as a source file, is left as its text.
 */
export function repositoryLinks(markdown: MarkdownRenderer): void {
  markdown.core.ruler.push("repository-links", ({ tokens, env }) => {
    const inline = tokens.flatMap((token) => token.children ?? []);
    for (const [index, token] of inline.entries()) {
      const href = token.type === "link_open" ? token.attrGet("href") : null;
      if (!href || /^([a-z]+:|[#/])/.test(href)) continue;
      const [path, anchor] = href.split("#");
      const file = posix.join(folderOf(env.relativePath), path);
      const page = pageOf(file);
      if (page) token.attrSet("href", anchor ? `${page}#${anchor}` : page);
      else if (existsSync(join(REPOSITORY, file))) {
        const close = inline.slice(index).find(({ type }) => type === "link_close");
        for (const end of [token, close]) Object.assign(end ?? {}, { type: "text", content: "" });
      } else throw new Error(`${env.relativePath} links to ${file}, which does not exist.`);
    }
  });
}
