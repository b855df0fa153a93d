import { once } from "node:events";
import { setImmediate, setTimeout } from "node:timers/promises";
import { CliError } from "./errors.js";
import { reportFailure } from "./failure.js";
import { readText } from "./input.js";
import { warn } from "./terminal.js";

const PATIENCE_SECONDS = 5;

/** The command has gone on without its input, so its result is not what was asked for. */
function failIfLate(): void {
  process.stdin.on("readable", () => {
    if (process.stdin.readableLength === 0) return;
    const problem = `Text came on stdin after ${PATIENCE_SECONDS} s, too late to be used.`;
    process.exit(reportFailure(new CliError("bad-input", problem, "add - as the last argument, to wait for it.")));
  });
  process.stdin.unref?.();
}

/**
 * The text on stdin, for a command that has arguments too. Programs leave their children's stdin open and never write
 * to it, so the wait for a first byte is bounded.
 */
export async function readPipedIfAny(): Promise<string> {
  if (process.stdin.isTTY) return "";
  const begun = once(process.stdin, "readable").then(
    () => "begun",
    () => "unreadable",
  );
  // The timer keeps nothing alive. It yields once more, since on a busy machine the input may be waiting to be read.
  const gaveUp = setTimeout(1000 * PATIENCE_SECONDS, undefined, { ref: false }).then(() => setImmediate("silent"));
  const state = process.stdin.readableEnded ? "begun" : await Promise.race([begun, gaveUp]);
  if (state === "begun") return readText(process.stdin, "stdin");
  // nohup leaves a stdin that cannot be read.
  if (state === "unreadable") return "";
  warn(
    `stdin is open, but sent nothing in ${PATIENCE_SECONDS} s. To wait for it, add - as the last argument; to skip the wait, close it.`,
  );
  failIfLate();
  return "";
}

/** A command's words, and what is piped to it. With no words, or `-` as the last, it waits for stdin to end. */
export async function withPiped(words: readonly string[]): Promise<{ words: readonly string[]; piped: string }> {
  const asksForStdin = words.at(-1) === "-";
  const waits = asksForStdin || (words.length === 0 && !process.stdin.isTTY);
  const piped = await (waits ? readText(process.stdin, "stdin") : readPipedIfAny());
  return { words: asksForStdin ? words.slice(0, -1) : words, piped };
}
