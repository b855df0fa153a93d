#!/usr/bin/env node
import { CliError } from "./errors.js";
import { reportFailure } from "./failure.js";
import { program } from "./program.js";
import { stdoutFailure } from "./terminal.js";

// A reader that has had enough, such as `head`, is no failure.
process.stdout.on("error", (error) =>
  process.exit(error.code === "EPIPE" ? undefined : reportFailure(stdoutFailure(error))),
);
// The result does not depend on its notes being read.
process.stderr.on("error", () => {});
// Node's own `fetch` fails this way when it has no address space.
process.on("uncaughtException", (error) => process.exit(reportFailure(error)));

try {
  await program().parseAsync();
} catch (error) {
  process.exitCode = reportFailure(error);
  // A server that could not say where it listens must not go on listening.
  if (error instanceof CliError && error.code === "cannot-write") process.exit();
}
