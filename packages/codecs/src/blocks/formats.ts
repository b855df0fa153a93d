import { BLOCK_FORMATS, type BlockFormat, type CarrierFormat } from "@plumbline/vocab";
import { CodecError } from "../errors.js";
import type { Layout } from "../layout/layout.js";
import { CARRIERS, isCarrier } from "./carriers.js";
import type { BlockDescription, BlockShape } from "./description.js";
import { mxfp4, nvfp4 } from "./fp4.js";
import { q2_k, q3_k, q4_k, q5_k, q6_k } from "./k-quants.js";
import { iq4_nl, iq4_xs } from "./non-linear.js";
import { q4_0, q4_1, q5_0, q5_1, q8_0 } from "./simple.js";
import { tq1_0, tq2_0 } from "./ternary.js";

const DESCRIPTIONS: Record<BlockFormat, BlockDescription> = {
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

export function descriptionOf(format: BlockFormat): BlockDescription {
  if (Object.hasOwn(DESCRIPTIONS, format)) return DESCRIPTIONS[format];
  const problem = `found no such block format; expected one of ${BLOCK_FORMATS.join(", ")}.`;
  throw new CodecError(format, "unknown-codec", problem, "use one of those names, in lower case.");
}

export function blockShapeOf(format: BlockFormat | CarrierFormat): BlockShape {
  return isCarrier(format) ? CARRIERS[format] : descriptionOf(format);
}

/** The execution layout that a block format is repacked into. */
export function layoutOf(format: BlockFormat | CarrierFormat): Layout {
  return blockShapeOf(format).layout;
}
