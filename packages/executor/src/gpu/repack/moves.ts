// Most formats are repacked by moving bits about. Which go where is found by watching the host's own code at work.
import { storageOf } from "@plumbline/codecs";
import type { WeightFormat } from "@plumbline/ir";
import { times } from "../../base/counting.js";
import { mix } from "../../base/gumbel.js";
import { BLOCK, type Packing, type Plane, packingOf, packRows, TILE_ROWS } from "../packing.js";

/** Bits of one stored row that keep their distances: bit b of the word is bit `offset + b` of the row's cell. */
export interface Move {
  readonly row: number;
  readonly offset: number;
  readonly mask: number;
}

/** One word of a repacked cell. */
export interface Word {
  /** Its plane's place in `planesOf`, and its own among the cell's words there. */
  readonly plane: number;
  readonly index: number;
  readonly moves: readonly Move[];
  /** The bits that are then inverted. */
  readonly flip: number;
}

/** The fewest columns of a tile that fill whole units of every plane. */
export interface Cell {
  readonly columns: number;
  /** Stored bytes in each row. */
  readonly bytes: number;
  readonly words: readonly Word[];
}

/** Seeded cells on which the moves must give what the host does. */
const TRIALS = 16;

export function planesOf({ low, high, items }: Packing): Plane[] {
  return [...new Set([low, high, ...Object.values(items).map(({ plane }) => plane)])];
}

export function wordsIn({ unitBytes, units }: Plane): number {
  return (TILE_ROWS * unitBytes * units) / 4;
}

function gathered({ moves, flip }: Word, stored: Uint8Array, bytes: number): number {
  let word = flip;
  for (const { row, offset, mask } of moves) {
    const first = 8 * row * bytes + offset;
    const at = first >> 3;
    const low = stored[at] | (stored[at + 1] << 8) | (stored[at + 2] << 16) | (stored[at + 3] << 24);
    word ^= ((low >>> (first & 7)) | ((stored[at + 4] << 1) << (31 - (first & 7)))) & mask;
  }
  return word >>> 0;
}

function findCell(format: WeightFormat): Cell | undefined {
  const { blockValues, blockBytes } = storageOf(format);
  const packingAt = (columns: number): Packing => packingOf({ name: format, format, rows: TILE_ROWS, columns });
  const least = Math.max(BLOCK, blockValues);
  const columns = Math.max(least, ...Object.values(packingAt(least).items).map(({ values }) => values));
  const packing = packingAt(columns);
  const bytes = (columns / blockValues) * blockBytes;
  const storedOf = (byteAt: (index: number) => number): Uint8Array =>
    new Uint8Array(TILE_ROWS * bytes).map((_, index) => byteAt(index));
  const repacked = (stored: Uint8Array): Uint32Array => new Uint32Array(packRows(packing, stored, TILE_ROWS).buffer);

  // Stored bit i is set in the probes that spell i + 1 in binary, so a repacked bit spells where it came from.
  const flips = repacked(storedOf(() => 0));
  const probes = times(32 - Math.clz32(8 * TILE_ROWS * bytes), (digit) =>
    repacked(
      storedOf((index) => {
        let byte = 0;
        for (let bit = 0; bit < 8; bit++) byte |= (((8 * index + bit + 1) >> digit) & 1) << bit;
        return byte;
      }),
    ),
  );
  const planes = planesOf(packing);
  const wordAt = (plane: number, index: number): Word => {
    const at = planes[plane].start / 4 + index;
    const moves: { row: number; offset: number; mask: number }[] = [];
    for (let bit = 0; bit < 32; bit++) {
      let source = -1;
      for (const [digit, probe] of probes.entries()) source += (((probe[at] ^ flips[at]) >>> bit) & 1) << digit;
      if (source < 0) continue;
      const [row, offset] = [Math.floor(source / (8 * bytes)), (source % (8 * bytes)) - bit];
      const move = moves.find((each) => each.row === row && each.offset === offset);
      if (move) move.mask |= 1 << bit;
      else moves.push({ row, offset, mask: 1 << bit });
    }
    return { plane, index, moves, flip: flips[at] };
  };
  const words = planes.flatMap((each, plane) => times(wordsIn(each), (index) => wordAt(plane, index)));

  const trials = [() => 0xff, ...times(TRIALS, (seed) => (index: number) => mix(mix(seed) + index))].map(storedOf);
  const isRight = trials.every((stored) => {
    const expected = repacked(stored);
    return words.every((word) => gathered(word, stored, bytes) === expected[planes[word.plane].start / 4 + word.index]);
  });
  return isRight ? { columns, bytes, words } : undefined;
}

const cells = new Map<WeightFormat, Cell | undefined>();

/** Undefined for a format whose repacking does more than move and invert bits. */
export function cellOf(format: WeightFormat): Cell | undefined {
  if (!cells.has(format)) cells.set(format, findCell(format));
  return cells.get(format);
}
