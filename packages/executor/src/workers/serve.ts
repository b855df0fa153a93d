// The worker's end of a `Pool`.
import { OutOfMemory } from "./out-of-memory.js";

declare const port: MessagePort;

export interface Envelope<Request> {
  readonly id: number;
  readonly request: Request;
}

export type Reply =
  | { readonly id: number; readonly answer: unknown }
  | { readonly failure: "out-of-memory" | "crash"; readonly message: string };

function fail(failure: "out-of-memory" | "crash", message: string): void {
  port.postMessage({ failure, message } satisfies Reply);
}

/** Where every thread gets a request, only one of them calls `answer`. */
export function serveRequests<Request, Answers>(
  serve: (
    request: Request,
    answer: (value: Answers[keyof Answers], transfer?: ArrayBufferLike[]) => void,
  ) => Promise<void>,
): void {
  port.onmessage = ({ data: { id, request } }: MessageEvent<Envelope<Request>>) =>
    serve(request, (answer, transfer = []) => port.postMessage({ id, answer } satisfies Reply, transfer)).catch(
      (error) => fail(error instanceof OutOfMemory ? "out-of-memory" : "crash", error.message),
    );
  port.onmessageerror = () => fail("crash", "it could not read a message");
}
