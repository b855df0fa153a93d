import type { HttpBindings } from "@hono/node-server";
import type { Context } from "hono";
import { jsonText } from "./json-text.js";

export type Send = (event: object) => void;

/** How a dialect writes a stream. */
export interface Framing {
  readonly contentType: string;
  frame(event: object): string;
  /** Follows the last event of a stream that did not fail. */
  readonly end?: string;
  /** Says nothing, and keeps a client from giving up during a long prefill. */
  readonly heartbeat?: string;
}

const SSE = { contentType: "text/event-stream; charset=utf-8", heartbeat: ": waiting\n\n" };

/** Server-sent events with no names. */
export const DATA_EVENTS: Framing = {
  ...SSE,
  frame: (event) => `data: ${jsonText(event)}\n\n`,
  end: "data: [DONE]\n\n",
};

/** Server-sent events, each named after its `type`. */
export const NAMED_EVENTS: Framing = {
  ...SSE,
  frame: (event) => `event: ${(event as { type: string }).type}\ndata: ${jsonText(event)}\n\n`,
};

export const JSON_LINES: Framing = { contentType: "application/x-ndjson", frame: (event) => `${jsonText(event)}\n` };

const HEADERS = {
  "Cache-Control": "no-cache",
  // Tells Hono not to read ahead for a length, and nginx not to gather events.
  "Transfer-Encoding": "chunked",
  "X-Accel-Buffering": "no",
};

/** A reader who falls this far behind is dropped. */
const MAX_UNREAD_BYTES = 2 ** 24;
/** Longer than a schema may take to compile, so that its refusal is still an HTTP error. */
const HEARTBEAT_MS = 15_000;

/**
 * Answers with a stream of events. The response starts with the first of them, so a failure before that is an HTTP
 * error, and one after it is the last event. Events wait here for a slow reader, who thus holds no cache pages.
 */
export function eventStream(
  c: Context<{ Bindings: HttpBindings }>,
  framing: Framing,
  produce: (send: Send) => Promise<unknown>,
  failureEvent: (error: unknown) => object,
): Promise<Response> {
  return new Promise((respond, refuse) => {
    const utf8 = new TextEncoder();
    let hasStarted = false;
    let sink: ReadableStreamDefaultController<Uint8Array> | undefined;
    const source: UnderlyingDefaultSource<Uint8Array> = {
      start(controller) {
        sink = controller;
      },
      cancel() {
        sink = undefined;
      },
    };
    const body = new ReadableStream(source, new ByteLengthQueuingStrategy({ highWaterMark: MAX_UNREAD_BYTES }));
    const heartbeat = setInterval(() => write(framing.heartbeat), HEARTBEAT_MS);

    function write(text: string | undefined): void {
      if (text === undefined || !sink) return;
      heartbeat.refresh();
      if ((sink.desiredSize ?? 0) <= 0) c.env.outgoing.destroy();
      else sink.enqueue(utf8.encode(text));
      if (!hasStarted) respond(c.body(body, 200, { ...HEADERS, "Content-Type": framing.contentType }));
      hasStarted = true;
    }

    async function run(): Promise<void> {
      try {
        await produce((event) => write(framing.frame(event)));
        write(framing.end);
      } catch (error) {
        if (hasStarted) write(framing.frame(failureEvent(error)));
        else refuse(error);
      }
      clearInterval(heartbeat);
      sink?.close();
      sink = undefined;
    }
    void run();
  });
}
