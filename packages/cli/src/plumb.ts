#!/usr/bin/env node
import { reportFailure } from "./errors.js";
import { program } from "./program.js";

// A reader that has had enough, such as `head`, is no failure.
for (const stream of [process.stdout, process.stderr]) {
  stream.on("error", (error) => process.exit(error.code === "EPIPE" ? 0 : reportFailure(error)));
}

try {
  await program().parseAsync();
} catch (error) {
  process.exitCode = reportFailure(error);
}
