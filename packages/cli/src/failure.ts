import { inspect } from "node:util";
import { PlumblineError } from "@plumbline/vocab";
import { wasmMemoryFailure } from "@plumbline/vocab/internal";
import { CommanderError } from "commander";
import { describeError } from "./errors.js";
import { warn } from "./terminal.js";

/** Typed errors that are the machine's doing, not the input's. */
const BACKEND_FAILURES = new Set(["gpu-failed", "cpu-failed"]);

/** Says what went wrong, and gives the exit code. Only a bug in Plumbline gets a stack trace. */
export function reportFailure(thrown: unknown): number {
  if (thrown instanceof CommanderError) return thrown.exitCode === 0 ? 0 : 2;
  // The codecs, the grammar and Node's own HTTP parser are WebAssembly too.
  const memory = wasmMemoryFailure(thrown);
  const error = memory ? new PlumblineError("out-of-memory", memory.problem, memory.fix) : thrown;
  if (error instanceof PlumblineError) {
    warn(`error (${error.code}): ${describeError(error)}`);
    return BACKEND_FAILURES.has(error.code) ? 1 : 2;
  }
  warn(inspect(error));
  return 1;
}
