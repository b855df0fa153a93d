import type { Blocks, HalfField, WordField } from "./description.js";

/** Where a field keeps one bit of one of its items, counted in bits from the field's start. */
export type BitPlace = (item: number, bit: number) => number;

/**
 * ggml's usual packing. `width` bytes hold `width` items in their lowest bits, the next `width` items in the bits
 * above those, and so on until the bytes are full; then the next `width` bytes start.
 */
export function striped(bits: number, width: number, firstByte = 0): BitPlace {
  const stripes = 8 / bits;
  return (item, bit) => {
    const stripe = Math.floor(item / width);
    const byte = firstByte + Math.floor(stripe / stripes) * width + (item % width);
    return 8 * byte + bits * (stripe % stripes) + bit;
  };
}

/** Bits that travel together from one stored word to one word of a plane. */
interface Move {
  readonly byte: number;
  readonly word: number;
  /** How far left the stored word is rotated. */
  readonly rotation: number;
  /** The bits, as they lie in the plane's word. */
  mask: number;
}

interface Shuffle {
  /** The byte of a block at which the field starts. */
  readonly at: number;
  readonly items: number;
  readonly bits: number;
  readonly stored: BitPlace;
  readonly planar: BitPlace;
}

function movesOf({ at, items, bits, stored, planar }: Shuffle): Move[] {
  const moves = new Map<string, Move>();
  for (let item = 0; item < items; item++) {
    for (let bit = 0; bit < bits; bit++) {
      const from = stored(item, bit);
      const to = planar(item, bit);
      const route = { byte: at + 4 * (from >>> 5), word: to >>> 5, rotation: (to - from) & 31 };
      const key = Object.values(route).join();
      const move = moves.get(key) ?? { ...route, mask: 0 };
      move.mask |= 1 << (to & 31);
      moves.set(key, move);
    }
  }
  return [...moves.values()];
}

function moveToPlane({ view, count, stride }: Blocks, plane: Int32Array, move: Move): void {
  const { rotation, mask } = move;
  const wordsPerBlock = (plane.length / count) | 0;
  for (let byte = move.byte, word = move.word; word < plane.length; byte += stride, word += wordsPerBlock) {
    const stored = view.getInt32(byte, true);
    plane[word] |= ((stored << rotation) | (stored >>> (32 - rotation))) & mask;
  }
}

function moveToBlocks({ view, count, stride }: Blocks, plane: Int32Array, move: Move): void {
  const { rotation, mask } = move;
  const wordsPerBlock = (plane.length / count) | 0;
  for (let byte = move.byte, word = move.word; word < plane.length; byte += stride, word += wordsPerBlock) {
    const moved = plane[word] & mask;
    view.setInt32(byte, view.getInt32(byte, true) | (moved >>> rotation) | (moved << (32 - rotation)), true);
  }
}

/** A field that only rearranges bits. It is described bit by bit, and runs as a few masked rotations of words. */
function shuffled(shuffle: Shuffle): WordField {
  let moves: Move[] | undefined;
  const allMoves = (): Move[] => (moves ??= movesOf(shuffle));
  return {
    read(blocks, plane) {
      for (const move of allMoves()) moveToPlane(blocks, plane, move);
    },
    write(blocks, plane) {
      for (const move of allMoves()) moveToBlocks(blocks, plane, move);
    },
  };
}

/** A plane of codes, stored from byte `at` in stripes of `width` bytes. */
export function codes(field: { at: number; items: number; bits: number; width: number }): WordField {
  const { bits, width } = field;
  return shuffled({ ...field, stored: striped(bits, width), planar: striped(bits, 4 * bits) });
}

/** A plane of one byte a group, of which a block stores the low `bits`. */
export function groupBytes(field: { at: number; items: number; bits: number; stored: BitPlace }): WordField {
  return shuffled({ ...field, planar: striped(8, 1) });
}

/** Signed 6-bit group scales, stored with 32 added and in two parts: the low four bits and the high two. */
export function signedScales(field: { at: number; items: number; low: BitPlace; high: BitPlace }): WordField {
  const stored: BitPlace = (item, bit) => (bit < 4 ? field.low(item, bit) : field.high(item, bit - 4));
  const biased = groupBytes({ ...field, bits: 6, stored });
  return {
    read(blocks, plane) {
      biased.read(blocks, plane);
      // Each byte less 32: adding 96 carries into no neighbour, and the flip takes away 128.
      for (let word = 0; word < plane.length; word++) plane[word] = (plane[word] + 0x60606060) ^ 0x80808080;
    },
    write(blocks, plane) {
      const withBias = plane.map((word) => word ^ 0x20202020);
      biased.write(blocks, withBias);
    },
  };
}

/** One f16 a block, at byte `at`. */
export function half(at: number, sign: "as stored" | "negated" = "as stored"): HalfField {
  const flip = sign === "negated" ? 0x8000 : 0;
  return {
    read({ view, count, stride }, plane) {
      for (let block = 0; block < count; block++) plane[block] = view.getUint16(block * stride + at, true) ^ flip;
    },
    write({ view, count, stride }, plane) {
      for (let block = 0; block < count; block++) view.setUint16(block * stride + at, plane[block] ^ flip, true);
    },
  };
}
