import type { GAPS } from "./gaps.js";

let gaps: typeof GAPS | undefined;

export function loadedGaps(): typeof GAPS | undefined {
  return gaps;
}

export async function loadGaps(): Promise<void> {
  gaps ??= (await import("./gaps.js")).GAPS;
}
