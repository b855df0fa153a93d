export class OutOfMemory extends Error {}

/** Runs something that fails only for want of memory. */
export function allocating<T>(allocate: () => T): T {
  try {
    return allocate();
  } catch (error) {
    throw new OutOfMemory((error as Error).message);
  }
}
