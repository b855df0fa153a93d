import { LlmError, type LlmErrorCode, problemOf } from "../base/errors.js";

/** The worker's end of its channel, which whoever starts the script declares. */
declare const port: {
  onmessage: ((event: { data: never }) => void) | null;
  postMessage(message: Reply): void;
};

export type Reply =
  | "ready"
  | { readonly value: unknown }
  | { readonly refusal: readonly [code: LlmErrorCode, problem: string, fix: string] }
  | { readonly crash: string };

/** Makes this worker answer each call of a `TimedWorker`. */
export function answerCalls<Call>(answer: (call: Call) => unknown): void {
  port.onmessage = async ({ data }) => {
    try {
      port.postMessage({ value: await answer(data) });
    } catch (error) {
      if (error instanceof LlmError) port.postMessage({ refusal: [error.code, problemOf(error), error.fix] });
      else port.postMessage({ crash: error instanceof Error ? error.message : String(error) });
    }
  };
  port.postMessage("ready");
}
