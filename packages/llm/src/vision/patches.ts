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
  return { grid, places, positions };
}

/** A row of normalised values for each patch. */
export function* patchesOf(
  tile: Tile,
  { places }: Layout,
  { tower, config, isInterleaved }: OpenTower,
): Work<Float32Array> {
  const { pixels, width } = tile;
  const { patch } = config;
  const levels = tower.rescale ? tile.levels.map(tower.rescale) : tile.levels;
  const [pixelStep, colourStep] = isInterleaved ? [3, 1] : [1, patch * patch];
  const values = new Float32Array(places.length * 3 * patch * patch);
  function copyLine(from: number, to: number): void {
    for (const end = from + 3 * patch; from < end; from += 3, to += pixelStep) {
      values[to] = levels[pixels[from]];
      values[to + colourStep] = levels[256 + pixels[from + 1]];
      values[to + 2 * colourStep] = levels[512 + pixels[from + 2]];
    }
  }
  for (const [index, [row, column]] of places.entries()) {
    for (let y = 0; y < patch; y++) {
      copyLine(3 * ((row * patch + y) * width + column * patch), index * 3 * patch * patch + y * patch * pixelStep);
    }
    yield;
  }
  return values;
}
