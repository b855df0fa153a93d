import { closeSync, constants, openSync } from "node:fs";
import { devNull } from "node:os";

const STDERR = 2;
const WRITING = constants.O_WRONLY | constants.O_NOCTTY;

let started: Promise<void> | undefined;

/** Node has no dup2, but a file that is opened takes the lowest free descriptor. */
function pointStderrAt(path: string): void {
  closeSync(STDERR);
  openSync(path, WRITING);
}

async function startMuted(): Promise<void> {
  const { inspectGpu } = await import("@plumbline/executor");
  let terminal: number;
  try {
    terminal = openSync(`/dev/fd/${STDERR}`, WRITING);
  } catch {
    // As on Windows, or another user's terminal: it could not be put back.
    return;
  }
  pointStderrAt(devNull);
  await inspectGpu();
  pointStderrAt(`/dev/fd/${terminal}`);
  closeSync(terminal);
}

/**
 * Dawn warns about drivers and limits when it first looks for adapters, straight to descriptor 2, and has no switch for
 * that. So if a GPU may be used and stderr is a terminal, that first look is taken here, with the descriptor muted.
 */
export async function hushDawn(...backends: readonly string[]): Promise<void> {
  if (!process.stderr.isTTY || !backends.some((backend) => backend === "auto" || backend === "gpu")) return;
  started ??= startMuted();
  await started;
}
