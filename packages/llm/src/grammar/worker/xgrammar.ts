import type * as XGrammar from "@mlc-ai/web-xgrammar";

/** The package is a UMD bundle marked as an ES module: it exports nothing, and sets a global. */
export async function loadXGrammar(): Promise<typeof XGrammar> {
  // Its WebAssembly is inside it, yet with no location it looks for its own path, which an embedded script lacks.
  if (!globalThis.location) Object.defineProperty(globalThis, "location", { value: { href: "" } });
  await import("@mlc-ai/web-xgrammar");
  return (globalThis as unknown as { xgrammar: typeof XGrammar }).xgrammar;
}
