#!/usr/bin/env node
import { Command } from "commander";
import { version } from "../package.json";
import { addBench } from "./commands/bench.js";
import { addList, addPull, addRm } from "./commands/cache.js";
import { addCompare } from "./commands/compare.js";
import { addConform } from "./commands/conform.js";
import { addDoctor } from "./commands/doctor.js";
import { addEmbed } from "./commands/embed.js";
import { addInspect } from "./commands/inspect.js";
import { addLogits } from "./commands/logits.js";
import { addPlan } from "./commands/plan.js";
import { addQuantize } from "./commands/quantize.js";
import { addRun } from "./commands/run.js";
import { reportFailure } from "./errors.js";
import { printable } from "./terminal.js";

// A reader that has had enough, such as `head`, is no failure.
for (const stream of [process.stdout, process.stderr]) {
  stream.on("error", (error) => process.exit(error.code === "EPIPE" ? 0 : reportFailure(error)));
}

const plumb = new Command("plumb")
  .description("Run, inspect and measure language models.")
  .version(version)
  .configureOutput({ outputError: (message, write) => write(printable(message)) })
  .showHelpAfterError("Fix: add --help to see what the command takes.")
  .exitOverride();
for (const add of [
  addRun,
  addLogits,
  addEmbed,
  addBench,
  addQuantize,
  addCompare,
  addConform,
  addInspect,
  addPlan,
  addDoctor,
  addPull,
  addList,
  addRm,
])
  add(plumb);

try {
  await plumb.parseAsync();
} catch (error) {
  process.exitCode = reportFailure(error);
}
