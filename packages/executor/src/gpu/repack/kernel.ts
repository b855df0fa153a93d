// Repacking on the device. One program serves every format: its input is a header, a table of moves, and stored rows.
import { defineProgram, type Program, type Weight, wgsl } from "@plumbline/ir";
import { ceilDiv } from "../../base/counting.js";
import { packingOf, TILE_ROWS } from "../packing.js";
import { cellOf, planesOf, wordsIn } from "./moves.js";

const THREADS = 256;
const HEADER = ["tiles", "firstWord", "cells", "cellWords", "cellBits", "tileWords", "firstBit"] as const;
/** A word of the first cell, and how far on that of the next cell lies. A move is an offset in bits, and a mask. */
const ENTRY = ["word", "stride", "flip", "firstMove", "endOfMoves"] as const;

/** Each invocation makes one word. */
export function repackProgram(): Program {
  return defineProgram("repack", { workgroupSize: THREADS }, (k) => {
    const source = k.buffer("source", "u32", "read");
    const target = k.buffer("tiles", "u32", "read_write");
    const field = (name: (typeof HEADER)[number]) => k.let(name, source.at(HEADER.indexOf(name)));
    const [cells, cellWords] = [field("cells"), field("cellWords")];
    const index = k.let("index", k.workgroupId.x.mul(THREADS).add(k.localIndex));
    const [tile, cell] = [
      k.let("tile", index.div(cellWords).div(cells)),
      k.let("cell", index.div(cellWords).mod(cells)),
    ];
    k.if(tile.lt(field("tiles")), () => {
      const first = k.let("entry", index.mod(cellWords).mul(ENTRY.length).add(HEADER.length));
      const entry = (name: (typeof ENTRY)[number]) => k.let(name, source.at(first.add(ENTRY.indexOf(name))));
      const start = k.let(
        "start",
        tile.mul(TILE_ROWS).mul(cells).add(cell).mul(field("cellBits")).add(field("firstBit")),
      );
      const word = k.var("gathered", wgsl.u32(0));
      k.for("move", { from: entry("firstMove"), below: entry("endOfMoves"), step: 2 }, (move) => {
        const bit = k.let("bit", start.add(source.at(move)));
        const [low, high] = [source.at(bit.div(32)), source.at(bit.div(32).add(1))];
        const bits = low.shr(bit.mod(32)).or(high.shl(1).shl(wgsl.u32(31).sub(bit.mod(32))));
        word.set(word.or(bits.and(source.at(move.add(1)))));
      });
      const at = tile
        .mul(field("tileWords"))
        .add(cell.mul(entry("stride")))
        .add(entry("word"))
        .add(field("firstWord"));
      target.store(at, word.xor(entry("flip")));
    });
  });
}

/** Repacks whole tiles of a weight with `repackProgram`. */
export interface Repacking {
  /** What goes before the stored rows of the tiles from a byte of the target on. A word of any value follows them. */
  header(offset: number, tiles: number): Uint8Array;
  workgroups(tiles: number): number;
}

/** Undefined if the host must do it. */
export function repackingOf(weight: Weight): Repacking | undefined {
  const cell = cellOf(weight.format);
  if (!cell || weight.columns % cell.columns !== 0) return undefined;
  const packing = packingOf(weight);
  const planes = planesOf(packing);
  const cells = weight.columns / cell.columns;
  const firstMove = HEADER.length + ENTRY.length * cell.words.length;
  const moves: number[] = [];
  const entries = cell.words.flatMap(({ plane, index, flip, moves: own }) => {
    const first = firstMove + moves.length;
    for (const { row, offset, mask } of own) moves.push(8 * row * cells * cell.bytes + offset, mask);
    return [planes[plane].start / 4 + index, wordsIn(planes[plane]) / cells, flip, first, firstMove + moves.length];
  });
  const tileWords = packing.tileBytes / 4;
  const firstBit = 32 * (firstMove + moves.length);
  const table = Uint32Array.from([
    0,
    0,
    cells,
    cell.words.length,
    8 * cell.bytes,
    tileWords,
    firstBit,
    ...entries,
    ...moves,
  ]);
  return {
    header(offset, tiles) {
      const words = table.slice();
      words.set([tiles, offset / 4]);
      return new Uint8Array(words.buffer);
    },
    workgroups: (tiles) => ceilDiv(tiles * cells * cell.words.length, THREADS),
  };
}
