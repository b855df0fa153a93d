// The worker's script, which `generate` bundles with all of the runtime.
import { hostModel } from "./host.js";
import { scriptNotFetched } from "./wire.js";

// A worker from a blob has the blob's URL for a location, and nothing is relative to that.
const page = hostModel(globalThis as unknown as MessagePort, (url) => {
  Object.defineProperty(globalThis, "location", { value: new URL(url), configurable: true });
});

// scripts/data-apart.mjs has the bundle fetch a piece of data before it runs a module that reads it.
const pieces: Record<string, string | undefined> = {};
async function fetchPiece(name: string): Promise<void> {
  pieces[name] ??= await page.piece(name);
  if (!pieces[name]) throw scriptNotFetched();
}
Object.assign(globalThis, { pieces, fetchPiece });
