import type { Triple } from "../program.js";

export type HazardKind =
  "out-of-bounds-load" | "out-of-bounds-store" | "race" | "unwritten-read" | "inactive-lane" | "matrix-misuse";

/** Something whose outcome a GPU does not promise. There is one for each kind and buffer, telling of the first case. */
export interface Hazard {
  readonly kind: HazardKind;
  /** Absent when no buffer is involved. */
  readonly buffer?: string;
  /** The element, vector component or subgroup lane that was asked for. */
  readonly index: number;
  readonly workgroup: Triple;
  /** The invocation's `localIndex`. */
  readonly invocation: number;
  /** How often it happened. */
  readonly count: number;
  readonly message: string;
}

const DEEDS: Record<HazardKind, (place: string, index: number) => string> = {
  "out-of-bounds-load": (place) => `loads ${place}, which is out of bounds`,
  "out-of-bounds-store": (place) => `stores to ${place}, which is out of bounds`,
  race: (place) => `races with another invocation for ${place}`,
  "unwritten-read": (place) => `reads ${place}, which nothing has written`,
  "inactive-lane": (_place, lane) => `shuffles from lane ${lane} of its subgroup, which is not active`,
  "matrix-misuse": () => "uses a matrix without its whole subgroup, or with a layout that differs or overlaps",
};

export class HazardLog {
  readonly hazards: Hazard[] = [];
  readonly #first = new Map<string | undefined, { [Kind in HazardKind]?: { count: number } }>();

  add(kind: HazardKind, workgroup: Triple, invocation: number, index: number, buffer?: string): void {
    const known = this.#first.get(buffer) ?? {};
    const first = known[kind];
    if (first) {
      first.count++;
      return;
    }
    const place = buffer === undefined ? `component ${index} of a vector` : `${buffer}[${index}]`;
    const message = `Invocation ${invocation} of workgroup (${workgroup.join(", ")}) ${DEEDS[kind](place, index)}.`;
    const hazard = { kind, ...(buffer && { buffer }), index, workgroup, invocation, count: 1, message };
    known[kind] = hazard;
    this.#first.set(buffer, known);
    this.hazards.push(hazard);
  }
}
