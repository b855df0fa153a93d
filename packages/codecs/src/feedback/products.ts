// Products of any size.
import { type Crew, performAll } from "./crew.js";
import { type Product, viewAt } from "./kernels.js";
import { GPU_SIDE, productOnGpu } from "./product-gpu.js";

/** Cuts a product into squares. */
function tilesOf(product: Product, side: number): Product[] {
  const tiles: Product[] = [];
  for (let row = 0; row < product.rows; row += side) {
    for (let column = product.upper ? row : 0; column < product.columns; column += side) {
      tiles.push({
        ...product,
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

export async function addProductOnCpu(crew: Crew, product: Product): Promise<void> {
  if (product.depth === 0) return;
  const cuts = SIDES.map((side) => tilesOf(product, side));
  await performAll(crew, cuts.find(({ length }) => length >= 2 * crew.threads - 1) ?? cuts[cuts.length - 1]);
}

function addSums({ to, rows, columns, sign }: Product, sums: Float32Array): void {
  for (let row = 0; row < rows; row++) {
    const [start, from] = [row * to.stride, row * columns];
    for (let column = 0; column < columns; column++) to.values[start + column] += sign * sums[from + column];
  }
}

/** On the GPU, or else on the CPU. A fallback is reported by `name`. */
export async function addProductOnCascade(crew: Crew, name: string, product: Product): Promise<void> {
  if (product.depth === 0) return;
  const cpu = async (tile: Product): Promise<Float32Array | undefined> => void (await addProductOnCpu(crew, tile));
  for (const tile of tilesOf(product, GPU_SIDE)) {
    const sums = await crew.backend.run({ name, gpu: productOnGpu, cpu }, tile);
    if (sums) addSums(tile, sums);
  }
}
