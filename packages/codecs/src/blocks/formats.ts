import type { BlockFormat, CarrierFormat, CustomFormat, DecodeOnlyFormat } from "@plumbline/vocab/internal";
import { loadGaps } from "#grids";
import { CodecError } from "../errors.js";
import type { Layout } from "../layout/layout.js";
import type { BlockDescription, BlockShape } from "./description.js";
import { mxfp4, nvfp4 } from "./fp4.js";
import { iq1_m, iq1_s, iq2_s, iq2_xs, iq2_xxs, iq3_s, iq3_xxs } from "./i-quants.js";
import { integerFamily } from "./integers.js";
import { q2_k, q3_k, q4_k, q5_k, q6_k } from "./k-quants.js";
import { iq4_nl, iq4_xs } from "./non-linear.js";
import { packedShape } from "./packed.js";
import { f8_e4m3, q1_0, q2_0, q4_0, q4_1, q5_0, q5_1, q8_0 } from "./simple.js";
import { tq1_0, tq2_0 } from "./ternary.js";

/** A format with no `search` is only decoded. */
const DESCRIPTIONS: Record<BlockFormat | DecodeOnlyFormat, BlockShape | BlockDescription> = {
  q4_0,
  q4_1,
  q5_0,
  q5_1,
  q8_0,
  q2_k,
  q3_k,
  q4_k,
  q5_k,
  q6_k,
  iq4_nl,
  iq4_xs,
  tq1_0,
  tq2_0,
  mxfp4,
  nvfp4,
  iq1_s,
  iq1_m,
  iq2_xxs,
  iq2_xs,
  iq2_s,
  iq3_xxs,
  iq3_s,
  q1_0,
  q2_0,
  f8_e4m3,
};

export type AnyBlockFormat = BlockFormat | DecodeOnlyFormat | CarrierFormat | CustomFormat;

/** A layout, or one for each group size. */
type Family = Layout | ((group: number) => Layout);

/** A carrier's block is a small tensor as the scaled codecs keep one: an f32 scale, any E4M3 group scales, the codes. */
const families = new Map<string, Family>([
  ["fp8", (group) => ({ codes: { kind: "e4m3", bits: 8 }, superScales: { type: "f32", group } })],
  ["nvfp4", (group) => ({ ...nvfp4.layout, superScales: { type: "f32", group } })],
]);
const packedShapes = new Map<string, BlockShape>();

/**
 * Adds a decode-only format that every backend runs as it is stored. Given a function, it adds `NAME_32`, `NAME_64`
 * and so on, for every group size. Registering the same thing again changes nothing.
 */
export function registerBlockFormat(name: CustomFormat, layout: Family): void {
  if (families.get(name) === layout) return;
  if (!/^custom_\w+$/.test(name) || families.has(name) || packedShapes.has(name)) {
    const problem = "found a name that is taken or malformed; expected custom_ and then letters, digits or _.";
    throw new CodecError(name, "bad-definition", problem, "choose another name.");
  }
  if (typeof layout !== "function") packedShapes.set(name, packedShape(name, layout));
  families.set(name, layout);
}

export function blockShapeOf(format: AnyBlockFormat): BlockShape | BlockDescription {
  const known = Object.hasOwn(DESCRIPTIONS, format) ? DESCRIPTIONS[format as BlockFormat] : packedShapes.get(format);
  if (known) return known;
  const [, name, group] = /^(.+)_([1-9]\d{0,5})$/.exec(format) ?? [];
  const family = families.get(name) ?? integerFamily(name);
  if (typeof family !== "function") {
    const problem = `found no such block format; expected one of ${Object.keys(DESCRIPTIONS).join(", ")}.`;
    throw new CodecError(
      format,
      "unknown-codec",
      problem,
      "use one of those names, in lower case, or register the format first.",
    );
  }
  const shape = packedShape(format, family(Number(group)));
  packedShapes.set(format, shape);
  return shape;
}

/** Fetches the codebooks that these formats need. Only a browser has to: elsewhere they are part of the package. */
export async function loadCodebooks(formats: readonly string[]): Promise<void> {
  if (formats.some((format) => /^iq[123]_/.test(format))) await loadGaps();
}

/** The execution layout that a block format is repacked into. */
export function layoutOf(format: AnyBlockFormat): Layout {
  return blockShapeOf(format).layout;
}
