// What the CPU's kernels know of a weight layout. scripts/specialise.ts compiles a *copy* of them for each of ggml's
// formats, with these constants in it. Other copies read some or all of them from a *descriptor* in memory.

import type { Layout } from "@plumbline/codecs";
import { planeShapes, scaledRunOf, TERMS, type Term } from "@plumbline/codecs/internal";
import type { WeightFormat } from "@plumbline/ir";
import { BLOCK_FORMATS, DECODE_ONLY_FORMATS } from "@plumbline/vocab";
import { CARRIER_FORMATS } from "@plumbline/vocab/internal";
import { nibbleCodebookOf } from "../backend/nibble-codebook.js";
import { codebookOf, hasOffsets } from "../backend/weight-bytes.js";
import { recordShapeOf } from "./tiling.js";

/** Their copies are in the main module. Every other is in a second one, which is fetched only for a model that needs it. */
export const COMMON_FORMATS = ["q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "q4_k", "q5_k", "q6_k"] as const;

const TUNED_FORMATS = [...BLOCK_FORMATS, ...CARRIER_FORMATS, ...DECODE_ONLY_FORMATS];

/** The other formats that have a copy of their own. */
export const MORE_FORMATS = TUNED_FORMATS.filter((format) => !COMMON_FORMATS.some((common) => common === format));

/** Copies for integers in groups, by their codes. Each serves every group size and every type of scale. */
export const GROUPED_COPIES = {
  centred4: { bits: 4, zero: 8, offsets: false },
  offset2: { bits: 2, zero: 0, offsets: true },
  offset3: { bits: 3, zero: 0, offsets: true },
  offset4: { bits: 4, zero: 0, offsets: true },
  offset5: { bits: 5, zero: 0, offsets: true },
  offset6: { bits: 6, zero: 0, offsets: true },
  offset8: { bits: 8, zero: 0, offsets: true },
} as const;

export type Copy = (typeof TUNED_FORMATS)[number] | keyof typeof GROUPED_COPIES | "any";

function isGrouped({ superScales, superOffsets, zeros, groupScales, groupOffsets, factor = 1 }: Layout): boolean {
  if (!superScales || groupScales || groupOffsets || factor !== 1) return false;
  const terms = [superScales, superOffsets, zeros].flatMap((term) => term ?? []);
  return terms.every(({ type, group }) => group === superScales.group && ["f32", "f16", "bf16", "i8"].includes(type));
}

/** The copy in the second module that runs a format, unless the format is a common one. */
export function copyFor(format: WeightFormat, layout: Layout): Copy | undefined {
  if (COMMON_FORMATS.some((common) => common === format)) return undefined;
  const tuned = MORE_FORMATS.find((each) => each === format);
  if (tuned) return tuned;
  const { codes } = layout;
  const grouped = Object.entries(GROUPED_COPIES).find(
    ([, { bits, zero, offsets }]) =>
      codes.kind === "affine" && codes.bits === bits && codes.zero === zero && (offsets || !hasOffsets(layout)),
  );
  return grouped && isGrouped(layout) ? (grouped[0] as Copy) : "any";
}

/** `Type` in assembly/records.ts. */
const TYPES: Record<Term["type"], number> = { f32: 1, f16: 2, bf16: 3, e4m3: 4, i8: 5, u8: 6, u4: 7, odd4: 8 };

/** A descriptor has a table of levels, a word for each constant, and from `CODEBOOK_AT` any codebook. */
export const TABLE_BYTES = 16;
export const CODEBOOK_AT = 256;

export function tableOf({ codes }: Layout): Int8Array {
  return Int8Array.from({ length: TABLE_BYTES }, (_, code) => (codes.kind === "table" ? codes.table[code] : 0));
}

/** What makes the least level not negative, and the largest level's size. A table is raised by a power of two. */
export function rangeOf({ codes }: Layout): { zero: number; largest: number } {
  if (codes.kind === "affine")
    return { zero: codes.zero, largest: Math.max(codes.zero, 2 ** codes.bits - 1 - codes.zero) };
  const largest = codes.kind === "table" ? Math.max(1, ...codes.table.map(Math.abs)) : 127;
  return { zero: codes.kind === "table" ? 2 ** Math.ceil(Math.log2(largest)) : 0, largest };
}

/** By name, each with its type in AssemblyScript. */
export function constantsOf(layout: Layout): Record<string, [type: "i32" | "usize" | "f32" | "bool", value: number]> {
  const { codes } = layout;
  const { fields, ...record } = recordShapeOf(layout);
  const { zero } = rangeOf(layout);
  const terms = TERMS.flatMap((name) => [
    [`${name}Type`, ["i32", layout[name] ? TYPES[layout[name].type] : 0]],
    [`${name}Group`, ["usize", layout[name]?.group ?? record.values]],
    [`${name}At`, ["usize", fields[name].at]],
  ]);
  return {
    lowWords: ["i32", (fields.low.items * fields.low.itemBytes) / 4],
    highWords: ["i32", fields.high.items],
    zero: ["i32", zero],
    e4m3Codes: ["bool", Number(codes.kind === "e4m3")],
    hasTable: ["bool", Number(codes.kind === "table")],
    vectorSize: ["i32", codes.kind === "codebook" ? codes.size : 0],
    highIndexBits: ["i32", planeShapes(layout).highIndices.bits],
    factor: ["f32", layout.factor ?? 1],
    scaledRun: ["usize", scaledRunOf(layout)],
    offset: ["bool", Number(hasOffsets(layout))],
    recordValues: ["usize", record.values],
    recordBytes: ["usize", record.bytes],
    codesAt: ["usize", fields.low.at],
    blockBytes: ["usize", record.blockBytes],
    ...Object.fromEntries(terms),
  };
}

export function descriptorOf(layout: Layout, copy: Copy): Uint8Array {
  const nibbles = copy === "any" ? undefined : nibbleCodebookOf(layout.codes);
  const codebook = nibbles ? new Uint8Array(nibbles.words.buffer) : codebookOf(layout);
  const bytes = new Uint8Array(CODEBOOK_AT + codebook.length);
  const words = new DataView(bytes.buffer, TABLE_BYTES);
  bytes.set(tableOf(layout));
  for (const [index, [type, value]] of Object.values(constantsOf(layout)).entries()) {
    words[type === "f32" ? "setFloat32" : "setInt32"](4 * index, value, true);
  }
  bytes.set(codebook, CODEBOOK_AT);
  return bytes;
}
