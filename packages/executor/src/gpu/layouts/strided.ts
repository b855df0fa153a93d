import { type Expr, wgsl } from "@plumbline/ir";

type U32 = Expr<"u32">;

/** An array with named axes, the last of which changes fastest. Both the host and the kernels index it through this. */
export class Strided<Axis extends string> {
  /** Just past its last element. */
  readonly end: number;
  readonly strides = {} as Record<Axis, number>;

  constructor(
    sizes: Readonly<Record<Axis, number>>,
    readonly start = 0,
  ) {
    let size = 1;
    for (const axis of (Object.keys(sizes) as Axis[]).reverse()) {
      this.strides[axis] = size;
      size *= sizes[axis];
    }
    this.end = start + size;
  }

  /** An element's index, on the host. */
  offset(at: Readonly<Record<Axis, number>>): number {
    let offset = this.start;
    for (const axis in at) offset += at[axis] * this.strides[axis];
    return offset;
  }

  /** An element's index, in a kernel. An axis that is left out is at 0, and can be added later with `step`. */
  index(at: Readonly<Partial<Record<Axis, U32 | number>>>, base?: U32): U32 {
    let constant = this.start;
    let sum = base;
    for (const [axis, value] of Object.entries(at) as [Axis, U32 | number][]) {
      if (typeof value === "number") constant += value * this.strides[axis];
      else sum = sum ? this.step(sum, axis, value) : this.#scaled(axis, value);
    }
    return sum && constant === 0 ? sum : (sum?.add(constant) ?? wgsl.u32(constant));
  }

  /** Moves an index along one axis. */
  step(index: U32, axis: Axis, count: U32): U32 {
    return index.add(this.#scaled(axis, count));
  }

  #scaled(axis: Axis, count: U32): U32 {
    return this.strides[axis] === 1 ? count : count.mul(this.strides[axis]);
  }
}

/**
 * Rows of numbers in a buffer, as the host needs to know them: each is a code, times a scale if there are any. Places
 * count codes, or scales, from the buffer's start. Each is a row's share plus a column's, as in any `Strided`.
 */
export interface CodedRows {
  readonly width: number;
  readonly codes: "f32" | "f16" | "bf16" | "fp8" | "int8";
  codeAt(row: number, column: number): number;
  /** For a code in two bytes: how far after the low one its high one is. */
  readonly highAfter?: number;
  readonly scales?: { readonly format: "f32" | "f16"; at(row: number, column: number): number };
}
