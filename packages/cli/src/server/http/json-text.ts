import { randomUUID } from "node:crypto";
import { setImmediate as pause } from "node:timers/promises";
import type { Context } from "hono";

const MARK = randomUUID();
/** Of one write. */
const PIECE_LENGTH = 2 ** 16;

/** A part of a response that writes itself. */
class Spliced {
  constructor(readonly write: () => Iterable<string>) {}
}

/** JSON text that goes into a response as it is, so that its numbers keep their digits. It must be valid. */
export function verbatim(json: string): object {
  // A line break ends an event, and in valid JSON it can only be white space.
  return new Spliced(() => [json.replace(/[\r\n]/g, " ")]);
}

/** A list whose items are made only as they are written, so that a long one is never in memory as objects or text. */
export function lazyList<Item>(items: ArrayLike<Item>, describe: (item: Item, index: number) => unknown): object {
  return new Spliced(function* () {
    yield "[";
    for (let index = 0; index < items.length; index++) {
      const item = describe(items[index], index);
      if (index > 0) yield ",";
      if (typeof item === "object") yield* piecesOf(item);
      else yield JSON.stringify(item);
    }
    yield "]";
  });
}

function* piecesOf(value: unknown): Generator<string> {
  const spliced: Spliced[] = [];
  const text = JSON.stringify(value, (_key, each) => {
    const own = typeof each === "bigint" ? verbatim(String(each)) : each;
    return own instanceof Spliced ? spliced.push(own) && MARK : own;
  });
  for (const [index, part] of text.split(`"${MARK}"`).entries()) {
    yield part;
    if (index < spliced.length) yield* spliced[index].write();
  }
}

/** `JSON.stringify`, for a value that may hold a `bigint` or one of the above. */
export function jsonText(value: unknown): string {
  return [...piecesOf(value)].join("");
}

/** Answers with JSON. A long answer is written as fast as the client reads it, with other work in between. */
export function jsonResponse(c: Context, value: object): Response {
  const pieces = piecesOf(value);
  let isDone = false;
  function take(): string {
    let text = "";
    while (!isDone && text.length < PIECE_LENGTH) {
      const next = pieces.next();
      if (next.done) isDone = true;
      else text += next.value;
    }
    return text;
  }

  const first = take();
  const headers = { "Content-Type": "application/json" };
  if (isDone) return c.body(first, 200, headers);
  const body = new ReadableStream<Uint8Array>({
    start: (controller) => controller.enqueue(Buffer.from(first)),
    async pull(controller) {
      await pause();
      controller.enqueue(Buffer.from(take()));
      if (isDone) controller.close();
    },
  });
  return c.body(body, 200, { ...headers, "Transfer-Encoding": "chunked" });
}
