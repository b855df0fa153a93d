import type { Context } from "hono";
import type { Failure } from "./api-error.js";

export type Send = (event: object) => void;

const HEADERS = {
  "Content-Type": "text/event-stream; charset=utf-8",
  "Cache-Control": "no-cache",
  // Tells Hono not to read ahead for a length, and nginx not to gather events.
  "Transfer-Encoding": "chunked",
  "X-Accel-Buffering": "no",
};

/**
 * Answers with server-sent events. The response starts with the first of them, so a failure before that is an HTTP
 * error, and one after it is the last event. Events wait here for a slow reader, who thus holds no cache pages.
 */
export function eventStream(
  c: Context,
  produce: (send: Send) => Promise<void>,
  report: (error: unknown) => Failure,
): Promise<Response> {
  return new Promise((respond, refuse) => {
    const utf8 = new TextEncoder();
    let hasStarted = false;
    let sink: ReadableStreamDefaultController<Uint8Array> | undefined;
    const body = new ReadableStream<Uint8Array>({
      start(controller) {
        sink = controller;
      },
      cancel() {
        sink = undefined;
      },
    });

    function write(data: string): void {
      sink?.enqueue(utf8.encode(`data: ${data}\n\n`));
      if (!hasStarted) respond(c.body(body, 200, HEADERS));
      hasStarted = true;
    }

    async function run(): Promise<void> {
      try {
        await produce((event) => write(JSON.stringify(event)));
        write("[DONE]");
      } catch (error) {
        if (hasStarted) write(JSON.stringify({ error: report(error).error }));
        else refuse(error);
        hasStarted = true;
      }
      sink?.close();
      sink = undefined;
    }
    void run();
  });
}
