import { type Remote, wrap } from "comlink";
import { onUnmounted, type Ref, ref } from "vue";
import { messageOf } from "./format.js";

export interface WorkerHandle<Api> {
  readonly busy: Ref<boolean>;
  /** Why the latest task failed. */
  readonly error: Ref<string | undefined>;
  /** Hands a task's result to `use`, unless a later task has started. */
  run<Result>(task: (api: Remote<Api>) => Promise<Result>, use?: (result: Result) => void): Promise<void>;
  /** Ends the worker and whatever it is doing. */
  terminate(): void;
}

/** Each example does its work in a worker, which lasts until the reader leaves the page. */
export function useWorker<Api>(start: () => Worker): WorkerHandle<Api> {
  const busy = ref(false);
  const error = ref<string>();
  let running: { worker: Worker; api: Remote<Api> } | undefined;
  let latest = 0;

  function api(): Remote<Api> {
    if (running) return running.api;
    const worker = start();
    worker.onerror = ({ message }) => {
      terminate();
      error.value = message ?? "The example's script did not load. Check the connection, and try again.";
    };
    running = { worker, api: wrap<Api>(worker) };
    return running.api;
  }

  async function run<Result>(task: (api: Remote<Api>) => Promise<Result>, use?: (result: Result) => void) {
    const turn = ++latest;
    busy.value = true;
    error.value = undefined;
    try {
      const result = await task(api());
      if (turn === latest) use?.(result);
    } catch (cause) {
      if (turn === latest) error.value = messageOf(cause);
    }
    if (turn === latest) busy.value = false;
  }

  function terminate(): void {
    running?.worker.terminate();
    running = undefined;
    latest++;
    busy.value = false;
  }

  onUnmounted(terminate);
  return { busy, error, run, terminate };
}
