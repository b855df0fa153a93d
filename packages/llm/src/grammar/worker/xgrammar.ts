import type * as XGrammar from "@mlc-ai/web-xgrammar";

/** The package is a UMD bundle marked as an ES module: it exports nothing, and sets a global. */
export async function loadXGrammar(): Promise<typeof XGrammar> {
  // Its WebAssembly is inside it, yet in Node it sets up to read files, by means that a script with no path lacks.
  // So a Node worker is made to look like a bare engine.
  if (!("location" in globalThis)) {
    Object.assign(globalThis, { location: { href: "" }, process: undefined, module: undefined, exports: undefined });
  }
  await import("@mlc-ai/web-xgrammar");
  return (globalThis as unknown as { xgrammar: typeof XGrammar }).xgrammar;
}
