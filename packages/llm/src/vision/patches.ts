// A tile as the rows that a tower takes.
import { inSlices, type Work } from "../base/slices.js";
import { readValues, type Tensor } from "../formats/tensor.js";
import type { Place } from "../models/parts/tower.js";
import type { Tile } from "../models/parts/vision.js";
import type { OpenTower } from "./open.js";

/** All of a tower's input that follows from a tile's size. */
export interface Layout {
  readonly grid: Place;
  /** The patches in the tower's order: those of one token are together, and tokens go row by row. */
  readonly places: readonly Place[];
  readonly positions: Float32Array;
  /** Each tile of this size writes its patches here in turn, since fresh memory takes longer than the writing. */
  readonly patches: Float32Array;
}

function placesOf([rows, columns]: Place, merge: number): Place[] {
  return Array.from({ length: rows * columns }, (_, index) => {
    const [token, within] = [Math.floor(index / merge ** 2), index % merge ** 2];
    const [row, column] = [Math.floor(token / (columns / merge)), token % (columns / merge)];
    return [row * merge + Math.floor(within / merge), column * merge + (within % merge)];
  });
}

/** Neighbouring rows are read together. */
async function readRows(table: Tensor, wanted: ReadonlySet<number>): Promise<Float32Array[]> {
  const rows: Float32Array[] = [];
  for (const first of wanted) {
    if (wanted.has(first - 1)) continue;
    let count = 1;
    while (wanted.has(first + count)) count++;
    const values = await readValues(table, first, count);
    for (let row = 0; row < count; row++)
      rows[first + row] = values.subarray(row * table.columns, (row + 1) * table.columns);
  }
  return rows;
}

function addTimes(sums: Float32Array, start: number, values: Float32Array, weight: number): void {
  for (let index = 0; index < values.length; index++) sums[start + index] += weight * values[index];
}

export async function layoutOf(grid: Place, { config, table, taps }: OpenTower): Promise<Layout> {
  const places = placesOf(grid, config.merge);
  const tapped = places.map((place) => taps(place, grid));
  const rows = await readRows(table, new Set(tapped.flatMap((each) => each.map(([row]) => row))));
  const positions = new Float32Array(places.length * table.columns);
  function* sum(): Work<void> {
    for (const [patch, own] of tapped.entries()) {
      for (const [row, weight] of own) addTimes(positions, patch * table.columns, rows[row], weight);
      yield;
    }
  }
  await inSlices(sum());
  return { grid, places, positions, patches: new Float32Array(places.length * 3 * config.patch ** 2) };
}

function copyPatch(
  { pixels, width, levels }: Tile,
  first: number,
  side: number,
  isInterleaved: boolean,
  values: Float32Array,
): void {
  const pixelStep = isInterleaved ? 3 : 1;
  const colourStep = isInterleaved ? 1 : side * side;
  for (let y = 0, to = 0; y < side; y++) {
    for (let x = 0, from = 3 * (first + y * width); x < side; x++, from += 3, to += pixelStep) {
      values[to] = levels[pixels[from]];
      values[to + colourStep] = levels[256 + pixels[from + 1]];
      values[to + 2 * colourStep] = levels[512 + pixels[from + 2]];
    }
  }
}

/** Fills the layout's `patches`, with a row of normalised values for each. */
export function* writePatches(
  given: Tile,
  { places, patches }: Layout,
  { tower, config, isInterleaved }: OpenTower,
): Work<void> {
  const { patch } = config;
  const tile = tower.rescale ? { ...given, levels: given.levels.map(tower.rescale) } : given;
  const size = 3 * patch * patch;
  for (const [index, [row, column]] of places.entries()) {
    copyPatch(tile, patch * (row * tile.width + column), patch, isInterleaved, patches.subarray(index * size));
    if (index % 64 === 0) yield;
  }
}
