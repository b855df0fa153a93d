const SIGNALS = ["SIGINT", "SIGTERM", "SIGHUP"] as const;

/** Lets work clean up after Ctrl-C or a request to end. The process then ends by that signal, as a shell expects. */
export async function interruptible<Result>(work: (signal: AbortSignal) => Promise<Result>): Promise<Result> {
  const controller = new AbortController();
  const abort = (name: NodeJS.Signals): void => controller.abort(name);
  for (const name of SIGNALS) process.on(name, abort);
  try {
    return await work(controller.signal);
  } finally {
    for (const name of SIGNALS) process.off(name, abort);
    if (controller.signal.aborted) process.kill(process.pid, controller.signal.reason);
  }
}
