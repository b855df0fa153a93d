import { LlmError } from "../base/errors.js";
import { nextTask, SLICE_MS } from "../base/slices.js";
import { TimedWorker, WorkerStopped } from "../workers/timed-worker.js";
import type { Dict } from "./jinja/values.js";
import { type Outcome, runTemplate, templateError } from "./template.js";

/** Real templates are far shorter than this, and take fewer steps on all but long chats. Only such work is done here. */
const INLINE_LENGTH = 50_000;
const INLINE_STEPS = 100_000;
const LIMIT_MS = 2000;

/** Time spent on templates since they last let the event loop turn. */
let busyMs = 0;
let worker: TimedWorker | undefined;

async function inWorker(...call: Parameters<typeof runTemplate>): Promise<Outcome> {
  const { workerSource } = await import("./generated/template-worker.js");
  for (;;) {
    if (!worker || worker.stopped) worker = new TimedWorker(workerSource, LIMIT_MS);
    try {
      return await worker.call<Outcome>(call);
    } catch (cause) {
      if (cause instanceof LlmError) throw cause;
      if (!(cause instanceof WorkerStopped)) throw templateError("failed", (cause as Error).message);
    }
  }
}

/** Runs a template for a few milliseconds' worth of steps. */
export async function renderBriefly(source: string, variables: Dict): Promise<Outcome> {
  if (source.length > INLINE_LENGTH) return inWorker(source, variables, INLINE_STEPS);
  while (busyMs > SLICE_MS) {
    await nextTask();
    busyMs = 0;
  }
  const started = performance.now();
  try {
    return runTemplate(source, variables, INLINE_STEPS);
  } finally {
    busyMs += performance.now() - started;
  }
}

/** Runs a template that came with a model or a request, without letting it hold up the event loop. */
export async function render(source: string, variables: Dict): Promise<NonNullable<Outcome>> {
  const outcome = await renderBriefly(source, variables);
  return outcome ?? ((await inWorker(source, variables, Number.POSITIVE_INFINITY)) as NonNullable<Outcome>);
}
