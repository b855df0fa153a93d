import { availableParallelism, cpus } from "node:os";
import { setImmediate } from "node:timers";
import { setFlagsFromString } from "node:v8";
import { type Transferable, Worker } from "node:worker_threads";
import type { Threads } from "./threads.js";

export const threads: Threads = {
  parallelism: availableParallelism,
  processor: () => cpus()[0]?.model ?? "",
  sharesMemory: () => true,

  start(script, { onMessage, onCrash }) {
    const worker = new Worker(`const port = require("node:worker_threads").parentPort;${script}`, {
      eval: true,
      // The host's loaders and `--input-type` are not for this script.
      execArgv: [],
      env: {},
      // Its garbage is small and short-lived, and by default each thread would gather up to 32 MB of it.
      resourceLimits: { maxYoungGenerationSizeMb: 2 },
    });
    // Node hands over up to 1,000 messages before the event loop turns, so a quick worker would keep all else waiting.
    const receive = (message: unknown): void => void setImmediate(onMessage, message);
    const crash = (cause: Error): void => void setImmediate(onCrash, cause);
    const onExit = (code: number): void => crash(new Error(`it exited with code ${code}`));
    worker.on("message", receive).on("messageerror", crash).on("error", crash).on("exit", onExit);
    return {
      post: (message, transfer) => worker.postMessage(message, transfer as Transferable[]),
      holdOpen: (hold) => (hold ? worker.ref() : worker.unref()),
      async stop() {
        await worker.off("exit", onExit).terminate();
      },
    };
  },

  async compileRelaxed(bytes) {
    if (!process.versions.v8?.startsWith("11.3.") || WebAssembly.validate(bytes)) return WebAssembly.compile(bytes);
    // Node 20 has it behind a flag. While a flag differs, V8 discards Node's code cache and workers start slowly.
    setFlagsFromString("--experimental-wasm-relaxed-simd");
    try {
      return new WebAssembly.Module(bytes);
    } finally {
      setFlagsFromString("--no-experimental-wasm-relaxed-simd");
    }
  },
};
