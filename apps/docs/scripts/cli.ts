import { type Argument, Command, Help, type Option } from "commander";
import { withModelFlags } from "../../../packages/cli/src/flags.js";
import { program } from "../../../packages/cli/src/program.js";

const help = new Help();
const modelFlags = withModelFlags(new Command()).options;

/** Help is plain text, in which Markdown's and Vue's signs mean nothing. */
function literal(text: string): string {
  return text.replace(/[\\|*_<>[\]{}`]/g, "\\$&");
}

function table(positionals: readonly Argument[], options: readonly Option[]): string {
  const rows = [
    ...positionals.map((each) => [help.argumentTerm(each), help.argumentDescription(each)]),
    ...options.map((each) => [each.flags, help.optionDescription(each)]),
  ].map(([term, meaning]) => `| \`${term.replaceAll("|", "\\|")}\` | ${literal(meaning)} |`);
  return rows.length > 0 ? ["| flag | meaning |", "| - | - |", ...rows].join("\n") : "";
}

function isSame(a: Option, b: Option): boolean {
  return a.flags === b.flags && help.optionDescription(a) === help.optionDescription(b);
}

function describe(command: Command): string {
  const options = help.visibleOptions(command).filter(({ long }) => long !== "--help");
  const own = options.filter((option) => !modelFlags.some((flag) => isSame(flag, option)));
  const takesAll = modelFlags.every(({ long }) => options.some((option) => option.long === long));
  const usage = `\`${help.commandUsage(command)}\``;
  const summary = literal(command.description()) + (takesAll ? " It takes [the model flags](#choosing-a-model)." : "");
  const positionals = command.registeredArguments.filter(({ description }) => description !== "");
  return [usage, summary, table(positionals, takesAll ? own : options)].join("\n\n");
}

/** The parts that reference/cli.md includes, by name: one for each command, and one for the flags that many share. */
export function cliParts(): Record<string, string> {
  const commands = program().commands.map((command) => [command.name(), describe(command)]);
  return { "model-flags": table([], modelFlags), ...Object.fromEntries(commands) };
}
