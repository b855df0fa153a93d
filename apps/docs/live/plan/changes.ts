import { countOf } from "../format.js";
import type { GroupRow } from "./rows.js";

/** How one view of a plan differs from the one before. Nodes go by name, and a group by its first node. */
export interface Changes {
  readonly added: ReadonlySet<string>;
  readonly removed: readonly string[];
  /** The kernels that ran a group's nodes before, where that was not its kernel now. */
  readonly kernels: ReadonlyMap<string, string>;
  /** Groups whose nodes are not those that were run together before. */
  readonly fusions: ReadonlyMap<string, "newly fused" | "no longer fused" | "fused differently">;
  /** A node's pipeline steps that are new. */
  readonly steps: ReadonlyMap<string, readonly string[]>;
}

const namesOf = ({ nodes }: GroupRow): string[] => nodes.map(({ name }) => name);

export function changesOf(before: readonly GroupRow[], now: readonly GroupRow[]): Changes {
  const earlier = new Map(before.flatMap((group) => group.nodes.map((node) => [node.name, { group, node }] as const)));
  const names = now.flatMap(namesOf);
  const changes = { kernels: new Map(), fusions: new Map(), steps: new Map() };
  for (const group of now) {
    const [first] = namesOf(group);
    const old = [...new Set(namesOf(group).flatMap((name) => earlier.get(name)?.group ?? []))];
    const kernels = [...new Set(old.map(({ kernel }) => kernel))].join(", ");
    if (old.length > 0 && kernels !== group.kernel) changes.kernels.set(first, kernels);

    const wasFused = old.some(({ nodes }) => nodes.length > 1);
    const isFused = group.nodes.length > 1;
    const isSame = old.length === 1 && namesOf(old[0]).join() === namesOf(group).join();
    if (!isSame && (isFused || wasFused)) {
      changes.fusions.set(first, isFused ? (wasFused ? "fused differently" : "newly fused") : "no longer fused");
    }
    for (const { name, steps } of group.nodes) {
      const fresh = steps.filter((step) => !earlier.get(name)?.node.steps.includes(step));
      if (earlier.has(name) && fresh.length > 0) changes.steps.set(name, fresh);
    }
  }
  return {
    ...changes,
    added: new Set(names.filter((name) => !earlier.has(name))),
    removed: [...earlier.keys()].filter((name) => !names.includes(name)),
  };
}

export function describeChanges({ kernels, fusions, steps, added, removed }: Changes): string {
  const counts = [
    [kernels.size, "kernel", "changed"],
    [fusions.size, "fusion", "changed"],
    [steps.size, "pipeline", "changed"],
    [added.size, "node", "added"],
    [removed.length, "node", "removed"],
  ] as const;
  const parts = counts.flatMap(([count, noun, verb]) => (count > 0 ? `${countOf(count, noun)} ${verb}` : []));
  return parts.join(", ") || "nothing changed";
}
