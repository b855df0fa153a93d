// The entry of the worker's script.
import { hostModel } from "./host.js";
import { scriptNotFetched } from "./wire.js";

// A worker from a blob has the blob's URL for a location, and nothing is relative to that.
const page = hostModel(globalThis as unknown as MessagePort, (url) => {
  Object.defineProperty(globalThis, "location", { value: new URL(url), configurable: true });
});

// scripts/model-worker.mjs turns dynamic imports into calls of these.
const pieces: Record<string, string | undefined> = {};
async function fetchPiece(name: string): Promise<string> {
  pieces[name] ??= await page.piece(name);
  if (!pieces[name]) throw scriptNotFetched();
  return pieces[name];
}

const code: Record<string, object | undefined> = {};
async function importCode(name: string): Promise<object> {
  if (code[name]) return code[name];
  await page.lacksCode(name);
  throw scriptNotFetched();
}
Object.assign(globalThis, { pieces, fetchPiece, code, importCode });
