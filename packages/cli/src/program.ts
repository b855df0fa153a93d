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
import { addRerank } from "./commands/rerank.js";
import { addRun } from "./commands/run.js";
import { addServe } from "./commands/serve.js";
import { useFlagsOf } from "./errors.js";
import { print, printable, settings } from "./terminal.js";

/** In the order of the help. */
const COMMANDS = [
  addRun,
  addServe,
  addLogits,
  addEmbed,
  addRerank,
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
];

/** Every command and flag. The manual's reference is generated from this. */
export function program(): Command {
  const plumb = new Command("plumb")
    .description("Run, serve, inspect and measure language models.")
    .version(version)
    .option("-q, --quiet", "show only the result, errors, and warnings that bear on the result")
    .hook("preAction", (root, command) => {
      settings.isQuiet = root.opts().quiet === true;
      useFlagsOf(command);
    })
    .configureHelp({ showGlobalOptions: true })
    .configureOutput({ writeOut: print, outputError: (message, write) => write(printable(message)) })
    .showHelpAfterError("Fix: add --help to see what the command takes.")
    .exitOverride();
  for (const add of COMMANDS) add(plumb);
  return plumb;
}
