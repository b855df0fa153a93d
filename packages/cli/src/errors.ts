import { inspect } from "node:util";
import { PlumblineError } from "@plumbline/vocab";
import { CommanderError } from "commander";
import { note } from "./terminal.js";

export class CliError extends PlumblineError<"bad-usage" | "bad-input" | "cannot-write"> {}

/** Typed errors that are the machine's doing, not the input's. */
const BACKEND_FAILURES = new Set(["gpu-failed", "cpu-failed"]);

/** Says what went wrong, and gives the exit code. Only a bug in Plumbline gets a stack trace. */
export function reportFailure(error: unknown): number {
  if (error instanceof CommanderError) return error.exitCode === 0 ? 0 : 2;
  if (error instanceof PlumblineError) {
    note(`error (${error.code}): ${error.message}`);
    return BACKEND_FAILURES.has(error.code) ? 1 : 2;
  }
  note(inspect(error));
  return 1;
}
