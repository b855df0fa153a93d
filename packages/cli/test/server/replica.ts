import type { ChildProcess } from "node:child_process";
import { once } from "node:events";
import { onTestFinished } from "vitest";
import { PLUMB, startNode } from "../plumb.js";

export interface Replica {
  readonly url: string;
  readonly models: readonly string[];
  readonly child: ChildProcess;
  /** Its exit code. */
  readonly exit: Promise<number | null>;
}

/** `plumb serve` in a process of its own, on any free port. */
export async function startReplica(
  args: readonly string[],
  atEnd: (stop: () => void) => void = onTestFinished,
): Promise<Replica> {
  const flags = ["--port", "0", "--json", "--backend", "cpu", "--numerics", "exact", "--threads", "1"];
  const child = startNode([PLUMB, "serve", ...flags, ...args], 600_000);
  atEnd(() => void child.kill("SIGKILL"));
  let log = "";
  child.stderr.on("data", (bytes) => {
    log += bytes;
  });
  const exit = once(child, "close").then(([status]) => status);
  const [report] = await Promise.race([once(child.stdout, "data"), exit.then(() => [])]);
  if (!report) throw new Error(`The server did not start: ${log}`);
  return { ...JSON.parse(report), child, exit };
}
