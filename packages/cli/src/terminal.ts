import { writeFileSync } from "node:fs";
import { Socket } from "node:net";
import { CliError } from "./errors.js";

const CONTROL_PICTURES = 0x2400;

/** `--quiet` sets it. */
export const settings = { isQuiet: false };

/** Shows control characters in place of obeying them, so that no text can move the cursor or set the clipboard. */
export function printable(text: string): string {
  return text.replace(/[^\P{Cc}\n\t]/gu, (control) => {
    if (control === "\r") return "";
    return control < " " ? String.fromCharCode(CONTROL_PICTURES + control.charCodeAt(0)) : "\uFFFD";
  });
}

/** Writes a line that even `--quiet` shows: an error, or something that changes the result. */
export function warn(line: string): void {
  process.stderr.write(`${printable(line)}\n`);
}

/** Writes a line that is no part of the result. */
export function note(line: string): void {
  if (!settings.isQuiet) warn(line);
}

export function stdoutFailure(cause: Error): CliError {
  const problem = `Could not write to stdout, so the output is cut short: ${cause.message}.`;
  return new CliError("cannot-write", problem, "free some space, or send it elsewhere.", { cause });
}

/** Writes to stdout. For a file, Node's own stream loses the rest of a write that a full disk cuts short, in silence. */
export function print(text: string): void {
  if (process.stdout instanceof Socket) return void process.stdout.write(text);
  try {
    writeFileSync(1, text);
  } catch (cause) {
    throw stdoutFailure(cause as Error);
  }
}

/** Writes a command's result: the data for `--json`, or else the lines. */
export function report(json: boolean | undefined, data: object, lines: readonly string[]): void {
  print(`${printable(json ? JSON.stringify(data, null, 2) : lines.join("\n"))}\n`);
}

export function table(rows: readonly (readonly string[])[]): string[] {
  const widths = rows[0].map((_, column) => Math.max(...rows.map((row) => row[column].length)));
  return rows.map((row) =>
    row
      .map((cell, column) => cell.padEnd(widths[column]))
      .join("  ")
      .trimEnd(),
  );
}

export function formatCount(count: number, decimals = 0): string {
  return count.toLocaleString("en-US", { minimumFractionDigits: decimals, maximumFractionDigits: decimals });
}

export function formatBytes(bytes: number): string {
  return bytes < 1e9 ? `${formatCount(bytes / 1e6, 1)} MB` : `${formatCount(bytes / 1e9, 2)} GB`;
}
