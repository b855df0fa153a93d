// Formats that need no description but their layout. A block has each term's numbers, in the order of `TERMS`, then
// the codes, then any signs: each packed from the lowest bit of a byte, with no gaps.

import { CodecError } from "../errors.js";
import { type Layout, TERMS } from "../layout/layout.js";
import { type PlaneShape, periodOf, planeShapes, TYPE_BITS } from "../layout/planes.js";
import type { BlockShape, ItemField } from "./description.js";
import { codes, striped } from "./fields.js";
import { type BitPlace, RUN_BYTES, shuffled } from "./shuffle.js";

function copied(at: number, length: number): ItemField {
  return {
    read({ bytes, count, stride }, { buffer, byteOffset }) {
      const plane = new Uint8Array(buffer, byteOffset, count * length);
      for (let block = 0, to = 0; block < count; block++) {
        for (let byte = 0; byte < length; byte++) plane[to++] = bytes[block * stride + at + byte];
      }
    },
  };
}

/** What kernels could not read, if anything. */
function faultOf(layout: Layout): string | undefined {
  const { codes, factor = 1 } = layout;
  const count = 2 ** codes.bits;
  const isByte = (level: number): boolean => level === (level << 24) >> 24;
  for (const name of TERMS) {
    const term = layout[name];
    if (!term || (term.group > 0 && term.group % 32 === 0) || (term.group === 16 && TYPE_BITS[term.type] <= 8))
      continue;
    return `${name} in groups of ${term.group}; expected a multiple of 32, or 16 for a type of up to 8 bits`;
  }
  if (!Number.isInteger(Math.log2(factor))) return `a factor of ${factor}; expected a power of two`;
  if (layout.groupOffsets && !layout.superOffsets) return "groupOffsets alone; expected superOffsets to multiply them";
  if (
    codes.kind === "affine" &&
    !(Number.isInteger(codes.zero) && codes.zero >= 0 && codes.zero < (count < 256 ? count : 1))
  ) {
    return `a zero of ${codes.zero}; expected one of the codes, or 0 for 8 bits`;
  }
  if (codes.kind === "table" && !(codes.table.length === count && codes.table.every(isByte))) {
    return `a table of ${codes.table.length} levels; expected ${count} signed bytes`;
  }
  if (codes.kind !== "codebook") return undefined;
  const fits =
    codes.vectors.length === count * codes.size && (!codes.signs || codes.vectors.every((level) => level > 0));
  return fits
    ? undefined
    : `a codebook of ${codes.vectors.length} levels; expected ${count * codes.size}, all positive if there are signs`;
}

function refusal(format: string, fault: string): CodecError {
  return new CodecError(
    format,
    "bad-definition",
    `found ${fault}.`,
    "correct the layout, or choose another group size.",
  );
}

export function packedShape(format: string, layout: Layout): BlockShape {
  const fault = faultOf(layout);
  if (fault) throw refusal(format, fault);
  const blockValues = periodOf(layout);
  const shapes = planeShapes(layout);
  let blockBytes = 0;
  const take = ({ bits, group }: PlaneShape): [at: number, length: number] => {
    const at = blockBytes;
    blockBytes += Math.ceil(((blockValues / group) * bits) / 8);
    return [at, blockBytes - at];
  };
  const terms = TERMS.filter((name) => layout[name]).map((name) => [name, copied(...take(shapes[name]))]);

  const { low, high, highIndices } = shapes;
  const { bits, kind } = layout.codes;
  const [at] = take({ bits, group: low.group });
  const slice = (first: number, count: number, planar: BitPlace) =>
    shuffled({
      at,
      items: blockValues / low.group,
      bits: count,
      stored: (item, bit) => item * bits + first + bit,
      planar,
    });
  const fields =
    kind === "codebook"
      ? {
          low: slice(0, 8, striped(8, 1)),
          highIndices: slice(8, bits - 8, striped(highIndices.bits, 1)),
          high: codes({ at: take(high)[0], items: blockValues, bits: high.bits, width: 1 }),
        }
      : {
          low: slice(0, low.bits, striped(low.bits, 4 * low.bits)),
          high: slice(low.bits, high.bits, striped(high.bits, 4 * high.bits)),
        };
  if (blockBytes > RUN_BYTES) throw refusal(format, `blocks of ${blockBytes} bytes; expected at most ${RUN_BYTES}`);
  return { blockValues, blockBytes, layout, fields: { ...Object.fromEntries(terms), ...fields } };
}
