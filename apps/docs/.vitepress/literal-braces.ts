import type { MarkdownRenderer } from "vitepress";

/** Vue would evaluate `{{ … }}` in prose and inline code, where it is a type or a Jinja template. */
export function literalBraces({ renderer: { rules } }: MarkdownRenderer): void {
  for (const name of ["text", "code_inline"]) {
    const render = rules[name];
    if (render) rules[name] = (...parts) => render(...parts).replaceAll("{{", "&#123;&#123;");
  }
}
