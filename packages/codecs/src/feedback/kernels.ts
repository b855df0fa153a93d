import { type Exports, wasmBytes } from "../generated/feedback.js";
import { Machine } from "../search/machine.js";

type Global = "FREE" | "DEPTH" | "COUPLING" | "COLUMN_WEIGHTS" | "PLACES";

export type Kernels = Machine<Exports & Record<Global, WebAssembly.Global>>;

/** Part of a matrix: it starts where `values` does, and its lines are `stride` values apart. */
export interface View {
  readonly values: Float32Array;
  readonly stride: number;
}

/** to += sign·aᵀ·b, as plain data. `rows` and `columns` are those of `to`: multiples of 8, up to 1,024. */
export interface Product {
  readonly to: View;
  readonly a: View;
  readonly b: View;
  readonly depth: number;
  readonly rows: number;
  readonly columns: number;
  readonly sign: 1 | -1;
  /** Rounds the operands to 12 bits, for twice the speed. */
  readonly coarse: boolean;
  /** Whether only the diagonal, and what is above it, is wanted. */
  readonly upper: boolean;
}

const PAGE_BYTES = 65536;
/** Added to a line's length, so that a column does not fall into one set of the cache. */
export const SKEW = 16;

let shared: Kernels | undefined;

export function kernels(): Kernels {
  shared ??= new Machine(wasmBytes());
  return shared;
}

/** Arrays of these lengths in the kernels' memory, which last until the next call. */
export function scratch(...lengths: number[]): Float32Array[] {
  const { memory, FREE } = kernels().wasm;
  let end: number = FREE.value;
  const starts = lengths.map((length) => {
    const start = Math.ceil(end / 64) * 64;
    end = start + 4 * length;
    return start;
  });
  if (end > memory.buffer.byteLength) memory.grow(Math.ceil((end - memory.buffer.byteLength) / PAGE_BYTES));
  return lengths.map((length, index) => new Float32Array(memory.buffer, starts[index], length));
}

export function viewAt({ values, stride }: View, row: number, column: number): View {
  return { values: values.subarray(row * stride + column), stride };
}

export function copyView(to: View, from: View, rows: number, columns: number): void {
  for (let row = 0; row < rows; row++) {
    to.values.set(from.values.subarray(row * from.stride, row * from.stride + columns), row * to.stride);
  }
}

/** Each value of the result is the same however a larger product is cut into these. */
export function addProduct(product: Product): void {
  const { depth, rows, columns, sign, coarse, upper } = product;
  const { wasm } = kernels();
  const step: number = wasm.DEPTH.value;
  const at = ({ values, stride }: View): [number, number] => [values.byteOffset, 4 * stride];
  const [to, a, b] = scratch(rows * columns, step * rows, step * columns).map(
    (values, index): View => ({ values, stride: index === 1 ? rows : columns }),
  );
  copyView(to, product.to, rows, columns);
  for (let line = 0; line < depth; line += step) {
    const lines = Math.min(step, depth - line);
    copyView(a, viewAt(product.a, line, 0), lines, rows);
    copyView(b, viewAt(product.b, line, 0), lines, columns);
    wasm.addProduct(...at(to), ...at(a), ...at(b), lines, rows, columns, sign, +coarse, +upper);
  }
  copyView(product.to, to, rows, columns);
}

/** See `assembly/feedback/cholesky.ts`. */
export function factorLines(lines: View, height: number, width: number): void {
  const stride = width + SKEW;
  const [values] = scratch(height * stride);
  copyView({ values, stride }, lines, height, width);
  kernels().wasm.factorLines(values.byteOffset, 4 * stride, height, width);
  copyView(lines, { values, stride }, height, width);
}
