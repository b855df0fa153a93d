import type { StartWorker } from "./connection.js";

/** In Chromium, a worker that is ended while its own workers are still ending can be left behind for good. */
const GRACE_MS = 2000;

/** The executor's `threads` does this too, but not every bundler can take it without the GPU backend beside it. */
export function blobWorker(script: string): StartWorker {
  return ({ onMessage, onCrash }) => {
    const url = URL.createObjectURL(new Blob([script], { type: "text/javascript" }));
    const worker = new Worker(url, { name: "plumbline" });
    worker.onmessage = ({ data }) => onMessage(data);
    worker.onmessageerror = () => onCrash(new Error("its message could not be read"));
    worker.onerror = (event) => {
      event.preventDefault();
      onCrash(new Error(event.message || "it did not start"));
    };
    return {
      post: (message) => worker.postMessage(message),
      stop() {
        Object.assign(worker, { onmessage: null, onmessageerror: null });
        setTimeout(() => worker.terminate(), GRACE_MS);
        URL.revokeObjectURL(url);
      },
    };
  };
}
