import { BF16, E4M3, F16, valuesOf } from "../floats/minifloat.js";
import type { Codes, Layout, Planes, Term, TermName } from "./layout.js";
import { levelsOf, planeShapes, scaledRunOf, TYPE_BITS } from "./planes.js";

type Plane = Planes[keyof Planes];

function byByte(numberOf: (byte: number) => number): Float32Array {
  return Float32Array.from({ length: 256 }, (_, byte) => numberOf(byte));
}

/** For each type, what each of its bit patterns stands for. */
const NUMBERS: Record<Exclude<Term["type"], "f32">, () => Float32Array> = {
  f16: () => valuesOf(F16),
  bf16: () => valuesOf(BF16),
  e4m3: () => byByte((byte) => (byte === 0x7f ? 480 : valuesOf(E4M3)[byte])),
  i8: () => byByte((byte) => (byte << 24) >> 24),
  u8: () => byByte((byte) => byte),
  u4: () => byByte((byte) => byte),
  odd4: () => byByte((byte) => 2 * byte + 1),
};

const tables = new Map<Term["type"] | Codes, Float32Array>();

function tableOf(key: Term["type"] | Codes, make: () => Float32Array): Float32Array {
  if (!tables.has(key)) tables.set(key, make());
  return tables.get(key) as Float32Array;
}

function itemAt(plane: Plane, bits: number, index: number): number {
  return bits >= 8 ? plane[index] : (plane[(index * bits) >>> 3] >>> ((index * bits) & 7)) & ((1 << bits) - 1);
}

/** A term's number for each of `count` runs of values. */
function numbersOf(term: Term | undefined, plane: Plane, count: number, run: number, absent: number): Float32Array {
  const numbers = new Float32Array(count).fill(absent);
  if (!term) return numbers;
  const { type, group } = term;
  const table =
    type === "f32" ? new Float32Array(plane.buffer, plane.byteOffset, plane.length) : tableOf(type, NUMBERS[type]);
  const bits = TYPE_BITS[type];
  for (let item = 0, index = 0; index < count; item++) {
    const number = table[bits === 32 ? item : itemAt(plane, bits, item)];
    for (const end = index + group / run; index < end; index++) numbers[index] = number;
  }
  return numbers;
}

/** The codes of values 4 × `quad` onwards, one a byte, from a plane of `bits` bits. */
function fourCodes(plane: Uint32Array, bits: number, quad: number): number {
  const word = plane[(quad >>> 3) * bits + (quad & (bits - 1))];
  return (word >>> (quad & 7 & -bits)) & Math.imul((1 << bits) - 1, 0x01010101);
}

/** A codebook's planes as one of 8-bit codes, which are their levels. */
function lookUp(layout: Layout, { size, vectors, signs }: Codes & { kind: "codebook" }, planes: Planes): Uint32Array {
  const { low, high, highIndices } = planes;
  const { bits } = planeShapes(layout).highIndices;
  const levels = new Int8Array(4 * low.length * size);
  for (let index = 0; index < levels.length; index++) {
    const vector = Math.floor(index / size);
    const code = ((low[vector >>> 2] >>> (8 * (vector & 3))) & 0xff) | (itemAt(highIndices, bits, vector) << 8);
    const isNegative = signs && (fourCodes(high, 1, index >>> 2) >>> (8 * (index & 3))) & 1;
    levels[index] = vectors[code * size + (index % size)] * (isNegative ? -1 : 1);
  }
  return new Uint32Array(levels.buffer);
}

const BYTES = { kind: "affine", bits: 8, zero: 0 } as const;

/** The values that planes stand for. A 16-bit scale's products are exact, so a value is rounded once, as in ggml. */
export function decodePlanes(layout: Layout, planes: Planes): Float32Array {
  const { codes, factor = 1 } = layout;
  if (codes.kind === "codebook") {
    return decodePlanes({ ...layout, codes: BYTES }, { ...planes, low: lookUp(layout, codes, planes) });
  }
  const { low, high } = planes;
  const lowBits = planeShapes(layout).low.bits;
  const highBits = codes.bits - lowBits;
  const levels = codes.kind === "e4m3" ? valuesOf(E4M3) : tableOf(codes, () => Float32Array.from(levelsOf(codes)));
  const values = new Float32Array((low.length / lowBits) * 32);
  const run = scaledRunOf(layout);
  const term = (name: TermName, absent: number) =>
    numbersOf(layout[name], planes[name], values.length / run, run, absent);
  const [superScales, groupScales, zeros] = [term("superScales", 1), term("groupScales", 1), term("zeros", 0)];
  // Adding −0 changes nothing, not even the sign of a zero.
  const [superOffsets, groupOffsets] = [term("superOffsets", -0), term("groupOffsets", 1)];

  for (let index = 0, quad = 0; index < zeros.length; index++) {
    const scale = Math.fround(superScales[index] * groupScales[index] * factor);
    const zero = zeros[index];
    const offset = superOffsets[index] * groupOffsets[index];
    for (const end = quad + (run >>> 2); quad < end; quad++) {
      let four = fourCodes(low, lowBits, quad);
      if (highBits > 0) four |= fourCodes(high, highBits, quad) << lowBits;
      values[4 * quad] = scale * (levels[four & 0xff] - zero) + offset;
      values[4 * quad + 1] = scale * (levels[(four >>> 8) & 0xff] - zero) + offset;
      values[4 * quad + 2] = scale * (levels[(four >>> 16) & 0xff] - zero) + offset;
      values[4 * quad + 3] = scale * (levels[four >>> 24] - zero) + offset;
    }
  }
  return values;
}
