// The worker's script, which `generate` bundles with all of the runtime.
import { hostModel } from "./host.js";

// A worker from a blob has the blob's URL for a location, and nothing is relative to that.
hostModel(globalThis as unknown as MessagePort, (url) => {
  Object.defineProperty(globalThis, "location", { value: new URL(url), configurable: true });
});
