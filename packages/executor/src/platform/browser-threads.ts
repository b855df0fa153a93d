import type { Threads } from "./threads.js";

export const threads: Threads = {
  startFix: "if the page has a content security policy, allow script-src 'wasm-unsafe-eval' and worker-src blob:.",
  parallelism: () => navigator.hardwareConcurrency,
  // A browser's store never leaves its machine.
  processor: () => "",
  sharesMemory: () => globalThis.crossOriginIsolated,

  start(script, { onMessage, onCrash }) {
    const url = URL.createObjectURL(new Blob(["const port = self;", script], { type: "text/javascript" }));
    const worker = new Worker(url);
    worker.onmessage = ({ data }) => onMessage(data);
    worker.onmessageerror = () => onCrash(new Error("its message could not be read"));
    worker.onerror = (event) => {
      event.preventDefault();
      onCrash(new Error(event.message || "it did not start; the page may lack worker-src blob:"));
    };
    return {
      post: (message, transfer = []) => worker.postMessage(message, transfer),
      holdOpen() {},
      async stop() {
        worker.terminate();
        URL.revokeObjectURL(url);
      },
    };
  },

  compileRelaxed: (bytes) => WebAssembly.compile(bytes),
};
