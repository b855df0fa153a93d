import type { Lanes } from "../builtins/builtin.js";
import { ProgramError } from "../program.js";
import { type MatrixType, matrixShape, type ValueType, widthOf } from "../types.js";

const MAX_BYTES = 2 ** 30;

/** Where values live while a program runs. Registers are reused as scopes end, so that they stay in the cache. */
export class Registers {
  readonly #held: Lanes[] = [];
  readonly #free = new Map<number, Lanes[]>();
  readonly #constants = new Map<number, Lanes>();
  #bytes = 0;

  constructor(
    readonly lanes: number,
    readonly subgroups: number,
  ) {}

  /** Room for a value until `release`: a register for each component, or one for a matrix. */
  take(type: ValueType): Lanes[] {
    const length = this.#lengthFor(type);
    return Array.from({ length: widthOf(type) || 1 }, () => {
      const register = this.#free.get(length)?.pop() ?? this.#allocate(length);
      this.#held.push(register);
      return register;
    });
  }

  constant(value: number): Lanes {
    const register = this.#constants.get(value) ?? this.#allocate(this.lanes).fill(value);
    this.#constants.set(value, register);
    return register;
  }

  zero(type: ValueType): Lanes[] {
    const width = widthOf(type);
    return width ? new Array(width).fill(this.constant(0)) : [this.#allocate(this.#lengthFor(type))];
  }

  mark(): number {
    return this.#held.length;
  }

  /** Frees what was taken since the mark, except what is to be kept. */
  release(mark: number, keep: readonly Lanes[] = []): void {
    for (const register of this.#held.splice(mark)) {
      if (keep.includes(register)) this.#held.push(register);
      else this.#free.get(register.length)?.push(register);
    }
  }

  #lengthFor(type: ValueType): number {
    if (widthOf(type) > 0) return this.lanes;
    const { rows, columns } = matrixShape(type as MatrixType);
    return this.subgroups * rows * columns;
  }

  #allocate(length: number): Lanes {
    this.#bytes += length * Float64Array.BYTES_PER_ELEMENT;
    if (this.#bytes > MAX_BYTES) {
      throw new ProgramError(
        "limit-exceeded",
        `The program's values need more than the interpreter's ${MAX_BYTES} bytes.`,
        "put locals in blocks, so that fewer are in scope at once.",
      );
    }
    if (!this.#free.has(length)) this.#free.set(length, []);
    return new Float64Array(length);
  }
}
