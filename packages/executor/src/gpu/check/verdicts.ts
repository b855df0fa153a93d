import { store } from "#platform";
import { digestOf } from "../../base/digest.js";
import type { GpuRunner } from "../runner.js";
import { wgslOf } from "../webgpu.js";

/** Raise it when the check learns to catch more. */
const VERSION = 2;
/** A browser hides the driver's version, and no adapter names its shader compiler's: so a verdict does not last. */
const LIFETIME_MS = 7 * 24 * 3600 * 1000;

/** Names all that a verdict depends on: the adapter, its driver, the plan and the text of every kernel. */
export function verdictKey({ info }: GPUAdapter, { plan, launches }: GpuRunner): string {
  const programs = new Set([...launches.values()].flat().map(({ launch }) => launch.program));
  // Dawn's description holds the driver's version.
  const machine = [info?.vendor, info?.architecture, info?.device, info?.description, globalThis.navigator?.userAgent];
  return digestOf(JSON.stringify([machine, plan.digest, [...programs].map(wgslOf)]));
}

/** A record that is missing, damaged, old or of another version is no pass. */
export async function hasPassed(key: string): Promise<boolean> {
  try {
    const record = JSON.parse((await store.read(key)) ?? "{}");
    return record.version === VERSION && record.key === key && Math.abs(Date.now() - record.passedAt) < LIFETIME_MS;
  } catch {
    return false;
  }
}

/** Only passes are kept, so a failure is found, and told, at every load. Losing one costs only another check. */
export async function recordPass(key: string): Promise<void> {
  await store.write(key, JSON.stringify({ version: VERSION, key, passedAt: Date.now() })).catch(() => {});
}
