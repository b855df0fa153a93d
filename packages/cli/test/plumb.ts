import { type ChildProcessWithoutNullStreams, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { fileURLToPath } from "node:url";
import { afterAll, expect } from "vitest";

export const PLUMB = fileURLToPath(new URL("../dist/plumb.js", import.meta.url));

export const scratch = mkdtempSync(join(tmpdir(), "plumb-"));
afterAll(() => rmSync(scratch, { recursive: true }));

/** Offline, with caches and a history of its own. */
export const ENV = {
  ...process.env,
  HF_HUB_OFFLINE: "1",
  HF_HOME: scratch,
  PLUMBLINE_CACHE: scratch,
  PLUMBLINE_HISTORY: join(scratch, "history"),
  OLLAMA_MODELS: join(scratch, "ollama"),
};

export interface Outcome {
  readonly status: number | null;
  readonly stdout: string;
  readonly stderr: string;
}

/** Starts Node. It is killed if it has not left in time. */
export function startNode(args: readonly string[], timeout = 60_000): ChildProcessWithoutNullStreams {
  return spawn(process.execPath, args, { env: ENV, cwd: fileURLToPath(new URL("..", import.meta.url)), timeout });
}

export async function node(args: readonly string[], stdin: string | Uint8Array = ""): Promise<Outcome> {
  const child = startNode(args);
  child.stdin.end(stdin);
  const [stdout, stderr, [status]] = await Promise.all([text(child.stdout), text(child.stderr), once(child, "close")]);
  return { status, stdout, stderr };
}

export function plumb(args: readonly string[], stdin?: string | Uint8Array): Promise<Outcome> {
  return node([PLUMB, ...args], stdin);
}

/** Runs a line of shell, in which `plumb` is a command, in the scratch folder. */
export async function shell(line: string): Promise<Outcome> {
  const script = `plumb() { "$0" "${PLUMB}" "$@"; }; ${line}`;
  const child = spawn("bash", ["-c", script, process.execPath], { env: ENV, cwd: scratch, timeout: 100_000 });
  child.stdin.end();
  const [stdout, stderr, [status]] = await Promise.all([text(child.stdout), text(child.stderr), once(child, "close")]);
  return { status, stdout, stderr };
}

export function expectRefusal({ status, stdout, stderr }: Outcome, cause: RegExp): void {
  expect(stderr).toMatch(cause);
  expect(stderr).toContain("Fix: ");
  expect(stderr).not.toMatch(/^\s+at /m);
  expect({ status, stdout }).toEqual({ status: 2, stdout: "" });
}
