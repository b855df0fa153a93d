// What the CPU's kernels know of a weight layout. For a tuned format, scripts/specialise.ts compiles these constants
// in. For any other, one slower copy of each kernel reads them from a *descriptor* in memory.

import type { Layout } from "@plumbline/codecs";
import { planeShapes, scaledRunOf, TERMS, type Term } from "@plumbline/codecs/internal";
import type { WeightFormat } from "@plumbline/ir";
import { BLOCK_FORMATS } from "@plumbline/vocab";
import { CARRIER_FORMATS } from "@plumbline/vocab/internal";
import { codebookOf, hasOffsets } from "../backend/weight-bytes.js";
import { recordShapeOf } from "./tiling.js";

export const TUNED_FORMATS = [...BLOCK_FORMATS, ...CARRIER_FORMATS];

/** `Type` in assembly/records.ts. */
const TYPES: Record<Term["type"], number> = { f32: 1, f16: 2, bf16: 3, e4m3: 4, i8: 5, u8: 6, u4: 7, odd4: 8 };

/** A descriptor has a table of levels, a word for each constant, and from `CODEBOOK_AT` any codebook. */
export const TABLE_BYTES = 16;
export const CODEBOOK_AT = 256;

export function tableOf({ codes }: Layout): Int8Array {
  return Int8Array.from({ length: TABLE_BYTES }, (_, code) => (codes.kind === "table" ? codes.table[code] : 0));
}

/** By name, each with its type in AssemblyScript. */
export function constantsOf(layout: Layout): Record<string, [type: "i32" | "usize" | "f32" | "bool", value: number]> {
  const { codes } = layout;
  const { fields, ...record } = recordShapeOf(layout);
  const zero = codes.kind === "affine" ? codes.zero : 0;
  const terms = TERMS.flatMap((name) => [
    [`${name}Type`, ["i32", layout[name] ? TYPES[layout[name].type] : 0]],
    [`${name}Group`, ["usize", layout[name]?.group ?? record.values]],
    [`${name}At`, ["usize", fields[name].at]],
  ]);
  return {
    lowWords: ["i32", fields.low.items],
    highWords: ["i32", fields.high.items],
    zero: ["i32", zero],
    largestLevel: ["i32", Math.max(zero, 2 ** codes.bits - 1 - zero)],
    hasPlainCodes: ["bool", Number(codes.kind === "affine" && (zero & (zero - 1)) === 0)],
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

export function descriptorOf(layout: Layout): Uint8Array {
  const codebook = codebookOf(layout);
  const bytes = new Uint8Array(CODEBOOK_AT + codebook.length);
  const words = new DataView(bytes.buffer, TABLE_BYTES);
  bytes.set(tableOf(layout));
  for (const [index, [type, value]] of Object.values(constantsOf(layout)).entries()) {
    words[type === "f32" ? "setFloat32" : "setInt32"](4 * index, value, true);
  }
  bytes.set(codebook, CODEBOOK_AT);
  return bytes;
}

/** A tuned format needs one only for its codebook. */
export function needsDescriptor(format: WeightFormat, layout: Layout): boolean {
  return layout.codes.kind === "codebook" || !TUNED_FORMATS.some((tuned) => tuned === format);
}
