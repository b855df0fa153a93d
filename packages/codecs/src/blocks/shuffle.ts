import { wasmBytes } from "../generated/shuffle.js";
import type { Blocks, Field } from "./description.js";

/** Where one bit of one of a field's items lies, counted in bits from the field's start. */
export type BitPlace = (item: number, bit: number) => number;

export interface Shuffle {
  /** The byte of a block at which the field starts. */
  readonly at: number;
  readonly items: number;
  readonly bits: number;
  readonly stored: BitPlace;
  readonly planar: BitPlace;
}

/** Bits that travel together from four words of a block to four words of its plane. */
interface Move {
  readonly storedByte: number;
  readonly planeByte: number;
  /** How far left a stored word is rotated. */
  readonly rotation: number;
  /** The bits of each word, as they lie on either side. */
  readonly storedMasks: number[];
  readonly planeMasks: number[];
}

function movesOf({ at, items, bits, stored, planar }: Shuffle): Move[] {
  const moves = new Map<string, Move>();
  for (let item = 0; item < items; item++) {
    for (let bit = 0; bit < bits; bit++) {
      const from = stored(item, bit);
      const to = planar(item, bit);
      const lane = (to >>> 5) % 4;
      const route = {
        storedByte: at + 4 * ((from >>> 5) - lane),
        planeByte: 16 * (to >>> 7),
        rotation: (to - from) & 31,
      };
      const key = Object.values(route).join();
      const move = moves.get(key) ?? { ...route, storedMasks: [0, 0, 0, 0], planeMasks: [0, 0, 0, 0] };
      move.storedMasks[lane] |= 1 << (from & 31);
      move.planeMasks[lane] |= 1 << (to & 31);
      moves.set(key, move);
    }
  }
  return [...moves.values()];
}

/** The most bytes of blocks that a field is given at once: it passes over them often, so they must stay in cache. */
export const RUN_BYTES = 16384;

// Addresses in the module's memory. A move touches up to 12 bytes on either side of its data, and changes none of them.
const STORED = 64;
const PLANE = 2 * STORED + RUN_BYTES;

interface Mover {
  readonly bytes: Uint8Array;
  move(
    count: number,
    from: number,
    fromStride: number,
    to: number,
    toStride: number,
    rotation: number,
    ...masks: number[]
  ): void;
}

let mover: Mover | undefined;

/** Copies the blocks into the module, since JavaScript has no quick way to read an unaligned word. */
function stage(blocks: Blocks): Mover {
  if (!mover) {
    const { exports } = new WebAssembly.Instance(new WebAssembly.Module(wasmBytes()));
    mover = {
      bytes: new Uint8Array((exports.memory as WebAssembly.Memory).buffer),
      move: exports.move as Mover["move"],
    };
  }
  mover.bytes.set(blocks.bytes, STORED);
  return mover;
}

/** A field that only rearranges bits. It is described bit by bit, and runs as a few masked rotations of vectors. */
export function shuffled(shuffle: Shuffle): Required<Field<ArrayBufferView>> {
  let moves: Move[] | undefined;
  return {
    read(blocks, words) {
      const { count, stride } = blocks;
      const plane = new Uint8Array(words.buffer, words.byteOffset, words.byteLength);
      const { bytes, move } = stage(blocks);
      bytes.fill(0, PLANE, PLANE + plane.length);
      moves ??= movesOf(shuffle);
      for (const { storedByte, planeByte, rotation, planeMasks } of moves) {
        move(count, STORED + storedByte, stride, PLANE + planeByte, plane.length / count, rotation, ...planeMasks);
      }
      plane.set(bytes.subarray(PLANE, PLANE + plane.length));
    },
    write(blocks, words) {
      const { count, stride } = blocks;
      const plane = new Uint8Array(words.buffer, words.byteOffset, words.byteLength);
      const { bytes, move } = stage(blocks);
      bytes.set(plane, PLANE);
      moves ??= movesOf(shuffle);
      for (const { storedByte, planeByte, rotation, storedMasks } of moves) {
        move(
          count,
          PLANE + planeByte,
          plane.length / count,
          STORED + storedByte,
          stride,
          32 - rotation,
          ...storedMasks,
        );
      }
      blocks.bytes.set(bytes.subarray(STORED, STORED + blocks.bytes.length));
    },
  };
}
