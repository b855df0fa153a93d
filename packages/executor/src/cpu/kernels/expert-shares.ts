import { roundUp } from "../../base/counting.js";
import { STRIP } from "./multiply.js";

/** Some of the tiles of one of the experts that are in use. */
export type Share = [index: number, firstTile: number, endTile: number];

/**
 * The tiles that a range of a phase's `items` stands for, given each expert's rows. Items are equal parts of the work,
 * not of the experts: a few experts often have most of the rows, and the first thread would claim them all.
 */
export function sharesOf(rows: readonly number[], tiles: number, items: number, first: number, end: number): Share[] {
  // Fetching and unpacking a tile costs about as much as one more row.
  const work = rows.reduce((sum, count) => sum + count + 1, 0);
  const shares: Share[] = [];
  for (let index = 0, before = 0; index < rows.length && before * items < end * work; index++) {
    const cost = rows[index] + 1;
    const tileAt = (item: number): number =>
      Math.min(tiles, roundUp(Math.max(0, (item * work - before * items) * tiles) / (cost * items), STRIP));
    if (tileAt(first) < tileAt(end)) shares.push([index, tileAt(first), tileAt(end)]);
    before += cost;
  }
  return shares;
}
