import { PlumblineError } from "@plumbline/vocab";
import type { Command, Option } from "commander";

export class CliError extends PlumblineError<"bad-usage" | "bad-input" | "cannot-write"> {}

/** The library's names for what a flag of another name sets. */
const RENAMED: Readonly<Record<string, string>> = {
  generate: "raw",
  embedding: "embed",
  maxBytes: "size",
  overrides: "override",
  calibration: "calibrate",
  calibrationTokens: "calibrateTokens",
};

/** Where a message names an option: in backticks, in camel case, at its start, or after "change". Quoted text is data. */
const OPTION =
  /"(?:[^"\\]|\\.)*"|`(\w+)(?:: "?([^`"]+)"?)?`|\b([a-z]+[A-Z]\w*)|^([a-z]+)(?= is )|(?<=Fix: (?:change|correct) )([a-z]+)(?=[,.])/g;

let flags: ReadonlyMap<string, string> = new Map();

/** From now on, errors speak of this command's flags. */
export function useFlagsOf({ options }: Command): void {
  const keyOf = (option: Option): string => option.attributeName() + (option.negate ? ": false" : "");
  flags = new Map(options.map((option) => [keyOf(option), `--${option.name()}`]));
}

/** An error's message, with each of the library's options as the flag that sets it. */
export function describeError(error: PlumblineError): string {
  if (error instanceof CliError) return error.message;
  return error.message.replace(OPTION, (found, quoted, value, ...bare) => {
    const name: string = quoted ?? bare.slice(0, 3).find(Boolean);
    const flag = flags.get(name) ?? flags.get(RENAMED[name]);
    if (value === "false") return flags.get(`${name}: false`) ?? found;
    if (!flag) return found;
    return value === undefined || value === "true" ? flag : `${flag} ${value}`;
  });
}
