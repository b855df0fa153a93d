import { LlmError } from "../base/errors.js";
import { TimedWorker, WorkerStopped } from "../workers/timed-worker.js";
import { renderTemplate, templateError, type Variables } from "./template.js";

/** Real templates take a few milliseconds, and are far shorter than this. Only such work is done on this thread. */
const INLINE_MS = 50;
const INLINE_LENGTH = 50_000;
const LIMIT_MS = 2000;

let worker: TimedWorker | undefined;

/** Runs a template that came with a model or a request, without letting it hold up the event loop. */
export async function render(source: string, variables: Variables): Promise<string> {
  const quick = source.length <= INLINE_LENGTH ? renderTemplate(source, variables, INLINE_MS) : undefined;
  if (quick !== undefined) return quick;

  const { workerSource } = await import("./generated/template-worker.js");
  for (;;) {
    if (!worker || worker.stopped) worker = new TimedWorker(workerSource, LIMIT_MS);
    try {
      return await worker.call<string>([source, variables]);
    } catch (cause) {
      if (cause instanceof LlmError) throw cause;
      if (!(cause instanceof WorkerStopped)) throw templateError("failed", cause as Error);
    }
  }
}
