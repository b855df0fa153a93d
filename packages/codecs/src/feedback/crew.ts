import type { ComputeBackend } from "../compute/backend.js";
import { addProduct, type Product, viewAt } from "./kernels.js";

/** Who does the algebra. */
export interface Crew {
  /** Takes the products that a GPU does better. */
  readonly backend: ComputeBackend;
  readonly threads: number;
  /** Zeros, in memory that every thread can reach. */
  floats(length: number): Float32Array;
  addProduct(product: Product): Promise<void>;
}

/** The calling thread. */
export function alone(backend: ComputeBackend, signal?: AbortSignal): Crew {
  return {
    backend,
    threads: 1,
    floats: (length) => new Float32Array(length),
    async addProduct(product) {
      // The event loop gets a turn, in which the signal can fire.
      await new Promise((resolve) => setTimeout(resolve));
      signal?.throwIfAborted();
      addProduct(product);
    },
  };
}

export interface Tile extends Product {
  readonly row: number;
  readonly column: number;
}

/** Cuts a product into squares. */
export function tilesOf(product: Product, side: number): Tile[] {
  const tiles: Tile[] = [];
  for (let row = 0; row < product.rows; row += side) {
    for (let column = product.upper ? row : 0; column < product.columns; column += side) {
      tiles.push({
        ...product,
        row,
        column,
        to: viewAt(product.to, row, column),
        a: viewAt(product.a, 0, row),
        b: viewAt(product.b, 0, column),
        rows: Math.min(side, product.rows - row),
        columns: Math.min(side, product.columns - column),
        upper: product.upper && row === column,
      });
    }
  }
  return tiles;
}

/** A large tile spends less on packing its operands, but every thread should have a few. */
const SIDES = [512, 256, 128];

/** A product of any size, on the CPU. */
export async function addProductOnCpu(crew: Crew, product: Product): Promise<void> {
  const cuts = SIDES.map((side) => tilesOf(product, side));
  const tiles = cuts.find(({ length }) => length >= 2 * crew.threads - 1) ?? cuts[cuts.length - 1];
  const work = async (): Promise<void> => {
    for (let tile = tiles.pop(); tile; tile = tiles.pop()) await crew.addProduct(tile);
  };
  await Promise.all(Array.from({ length: 2 * crew.threads - 1 }, work));
}
