// Dawn frees mapped memory as soon as its buffer or its device is destroyed, though one of Node's threads may be reading
// a file into it. WebGPU has no way to pin it, so `destroy` itself is made to wait.
import { GpuError } from "../base/errors.js";

interface Owner {
  destroy(): unknown;
}

interface Loans {
  count: number;
  /** Whether it is to be destroyed when the last one ends. */
  isDoomed: boolean;
}

const loans = new WeakMap<Owner, Loans>();

function loansOf(owner: Owner): Loans {
  const known = loans.get(owner);
  if (known) return known;
  const own = { count: 0, isDoomed: false };
  const destroy = owner.destroy.bind(owner);
  const patient = (): void => {
    own.isDoomed = true;
    if (own.count === 0) destroy();
  };
  Object.defineProperty(owner, "destroy", { value: patient, configurable: true, writable: true });
  loans.set(owner, own);
  return own;
}

/** Runs work that writes to memory of these owners. Any that is destroyed meanwhile lasts until the work settles. */
export async function lending<T>(owners: readonly Owner[], work: () => Promise<T>): Promise<T> {
  const all = owners.map(loansOf);
  if (all.some(({ isDoomed }) => isDoomed)) throw new GpuError("lost", "The GPU's memory was freed during a load.");
  for (const each of all) each.count++;
  try {
    return await work();
  } finally {
    for (const [index, each] of all.entries()) if (--each.count === 0 && each.isDoomed) owners[index].destroy();
  }
}
