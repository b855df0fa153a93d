import { LlmError, problemOf, quote } from "../base/errors.js";
import { stringifyJson } from "../base/json.js";
import { TimedWorker, WorkerStopped } from "../workers/timed-worker.js";
import { remember } from "./compiled.js";
import type { Call, Compiled } from "./compiler/compile.js";
import { workerSource } from "./generated/compiler.js";
import type { Value } from "./terms.js";
import type { Union } from "./values/shapes.js";

const LIMIT_MS = 10_000;
const MAX_WORKERS = 4;
const MAX_KEPT = 512;
const MAX_KEPT_BYTES = 64 * 2 ** 20;

interface Entry {
  readonly union: Promise<Union>;
  bytes: number;
}

let workers: TimedWorker[] = [];
let turn = 0;
/** Least recently used first. */
const kept = new Map<string, Entry>();

/** While there are workers to spare, a slow schema holds up no other. */
function nextWorker(): TimedWorker {
  workers = workers.filter(({ stopped }) => !stopped);
  const idle = workers.find(({ busy }) => !busy);
  if (idle || workers.length === MAX_WORKERS) return idle ?? workers[turn++ % MAX_WORKERS];
  workers.push(new TimedWorker(workerSource, LIMIT_MS));
  return workers[workers.length - 1];
}

function tooHard(reason: string, cause?: unknown): LlmError {
  const fix = "use fewer nested anyOf and allOf, shorter lists, or simpler patterns.";
  return new LlmError("bad-schema", `The schema could not be compiled: ${quote(reason)}.`, fix, { cause });
}

async function onWorker(call: Call): Promise<Compiled> {
  for (;;) {
    try {
      return await nextWorker().call<Compiled>(call);
    } catch (cause) {
      if (cause instanceof LlmError) throw cause;
      if (!(cause instanceof WorkerStopped)) throw tooHard((cause as Error).message, cause);
    }
  }
}

function unionOf(call: Call): Promise<Union> {
  const key = `${call.strict} ${call.object} ${call.schema}`;
  const entry: Entry = kept.get(key) ?? {
    bytes: key.length,
    union: onWorker(call).then(({ unions, shapes, bytes }) => {
      for (const [index, union] of unions.entries()) for (const shape of shapes[index]) union.push(shape);
      entry.bytes += bytes;
      return unions[0];
    }),
  };
  entry.union.catch(() => kept.delete(key));
  kept.delete(key);
  kept.set(key, entry);
  let bytes = [...kept.values()].reduce((sum, each) => sum + each.bytes, 0);
  for (const [oldest, each] of kept) {
    if (kept.size <= MAX_KEPT && bytes <= MAX_KEPT_BYTES) break;
    kept.delete(oldest);
    bytes -= each.bytes;
  }
  return entry.union;
}

/** Compiles the schemas of a grammar, away from the event loop, or finds them among those that were. */
export async function compileValues(values: Iterable<Value>, signal?: AbortSignal): Promise<void> {
  const deadline = performance.now() + LIMIT_MS;
  for (const value of values) {
    const { schema, strict = true, object = false, notation, blame } = value;
    if (schema === true) continue;
    signal?.throwIfAborted();
    if (performance.now() > deadline) throw tooHard(`the schemas together ran past the limit of ${LIMIT_MS} ms`);
    const call = { schema: stringifyJson(schema), strict, object: object || notation?.parameters !== undefined };
    const union = await unionOf(call).catch((error: LlmError) => {
      throw blame ? new LlmError(error.code, `${blame} ${problemOf(error)}`, error.fix) : error;
    });
    remember(value, union);
  }
}
