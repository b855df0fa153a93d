import type { Node } from "@plumbline/ir";
import type { Format } from "@plumbline/vocab";
import type { Group, Slot } from "./plan.js";
import type { Target } from "./target.js";

/** WebGPU's largest binding alignment, and a whole number of cache lines. */
const ALIGNMENT = 256;

/** Assigns values to activation buffers, reusing a buffer once its values have been read for the last time. */
export class BufferAssigner {
  readonly sizes: number[] = [];
  readonly #pinned = new Map<string, Slot>();

  constructor(private readonly target: Target) {}

  #bytesOf(node: Node, rows: number): number {
    const bytes = node.op.startsWith("act_quant:")
      ? this.target.activationBytes(node.op.slice("act_quant:".length) as Format, rows, node.width)
      : 4 * rows * node.width;
    return Math.ceil(bytes / ALIGNMENT) * ALIGNMENT;
  }

  /** Gives a value a buffer of its own, the same in every stage. All pinning comes before `assign`. */
  pin(node: Node, rows: number): Slot {
    const slot = { buffer: this.sizes.length, offset: 0, bytes: this.#bytesOf(node, rows), width: node.width };
    this.sizes.push(slot.bytes);
    this.#pinned.set(node.name, slot);
    return slot;
  }

  /** The free buffer nearest in size, grown if need be; or a new one. */
  #take(bytes: number, busyUntil: readonly number[], now: number): number {
    const free = this.sizes
      .map((size, buffer) => ({ buffer, misfit: size >= bytes ? size - bytes : Number.MAX_SAFE_INTEGER - size }))
      .filter(({ buffer }) => buffer >= this.#pinned.size && (busyUntil[buffer] ?? -1) < now);
    const buffer = free.sort((a, b) => a.misfit - b.misfit)[0]?.buffer ?? this.sizes.length;
    this.sizes[buffer] = Math.max(this.sizes[buffer] ?? 0, bytes);
    return buffer;
  }

  assign(groups: readonly Group[], rows: number): Record<string, Slot> {
    const lastUse = new Map(groups.flatMap((group, index) => group.inputs.map((name) => [name, index] as const)));
    const slots = new Map(this.#pinned);
    const busyUntil: number[] = [];
    for (const [index, group] of groups.entries()) {
      const stored = group.nodes.filter(({ name }) => group.outputs.includes(name) && !this.#pinned.has(name));
      if (stored.length === 0) continue;
      const total = stored.reduce((sum, node) => sum + this.#bytesOf(node, rows), 0);
      const buffer = this.#take(total, busyUntil, index);
      busyUntil[buffer] = Math.max(...stored.map(({ name }) => lastUse.get(name) ?? index));
      let offset = 0;
      for (const node of stored) {
        const bytes = this.#bytesOf(node, rows);
        slots.set(node.name, { buffer, offset, bytes, width: node.width });
        offset += bytes;
      }
    }
    return Object.fromEntries(slots);
  }
}
