import { BLOCK_FORMATS } from "@plumbline/vocab";
import type { BlockFormat, CarrierFormat, CustomFormat } from "@plumbline/vocab/internal";
import { CodecError } from "../errors.js";
import type { Layout } from "../layout/layout.js";
import type { BlockDescription, BlockShape } from "./description.js";
import { mxfp4, nvfp4 } from "./fp4.js";
import { q2_k, q3_k, q4_k, q5_k, q6_k } from "./k-quants.js";
import { iq4_nl, iq4_xs } from "./non-linear.js";
import { packedShape } from "./packed.js";
import { q4_0, q4_1, q5_0, q5_1, q8_0 } from "./simple.js";
import { tq1_0, tq2_0 } from "./ternary.js";

/** A format with no `search` is only decoded. */
const DESCRIPTIONS: Record<BlockFormat, BlockShape | BlockDescription> = {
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
};

export type AnyBlockFormat = BlockFormat | CarrierFormat | CustomFormat;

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
  const family = families.get(name);
  if (typeof family !== "function") {
    const problem = `found no such block format; expected one of ${BLOCK_FORMATS.join(", ")}.`;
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

/** The execution layout that a block format is repacked into. */
export function layoutOf(format: AnyBlockFormat): Layout {
  return blockShapeOf(format).layout;
}
