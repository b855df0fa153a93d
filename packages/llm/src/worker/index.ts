import { LlmError } from "../base/errors.js";
import type { ModelSource } from "../checkpoint/checkpoint.js";
import { blobWorker } from "./blob-worker.js";
import type { WorkerLoadOptions } from "./members.js";
import { connectModel, type WorkerModel } from "./proxy.js";
import { workerScript } from "./script.js";

export type { WorkerLoadOptions, WorkerModel };

/**
 * Loads a model as `loadModel` does, but in a worker of its own, so that nothing it does holds up the page. The worker's
 * script is part of this package's JavaScript, and is fetched by the first call.
 */
export async function loadModelInWorker(source?: ModelSource, options: WorkerLoadOptions = {}): Promise<WorkerModel> {
  if (!("Worker" in globalThis && "location" in globalThis)) {
    const problem = "loadModelInWorker is for a browser, and there is no page here.";
    const fix = "in Node call loadModel, whose kernels are already off the event loop; in React, load from an effect.";
    throw new LlmError("worker-failed", problem, fix);
  }
  return connectModel(async (code) => blobWorker(await workerScript(code)), source, options);
}
