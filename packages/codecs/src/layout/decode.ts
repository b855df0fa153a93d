import { BF16, E4M3, F16, valuesOf } from "../floats/minifloat.js";
import type { Layout, Planes } from "./layout.js";
import { levelsOf } from "./planes.js";

/** What each byte of `groupScales` multiplies by, `factor` included. */
function groupScaleTable({ groupScale, factor = 1 }: Layout): Float32Array {
  const scaleOf = {
    none: () => 1,
    i8: (byte: number) => (byte << 24) >> 24,
    u4: (byte: number) => byte & 15,
    e4m3: (byte: number) => (byte === 0x7f ? 480 : valuesOf(E4M3)[byte]),
  }[groupScale];
  return Float32Array.from({ length: 256 }, (_, byte) => factor * scaleOf(byte));
}

const tables = new WeakMap<Layout, { levels: Float32Array; groupScales: Float32Array }>();

function tablesOf(layout: Layout): { levels: Float32Array; groupScales: Float32Array } {
  const found = tables.get(layout) ?? {
    levels: layout.e4m3Codes ? valuesOf(E4M3) : Float32Array.from(levelsOf(layout)),
    groupScales: groupScaleTable(layout),
  };
  tables.set(layout, found);
  return found;
}

/** The codes of values 4 × `quad` onwards, one a byte, from a plane of `bits` bits. */
function fourCodes(plane: Uint32Array, bits: number, quad: number): number {
  const word = plane[(quad >>> 3) * bits + (quad & (bits - 1))];
  return (word >>> (quad & 7 & -bits)) & Math.imul((1 << bits) - 1, 0x01010101);
}

function groupOffsetOf(layout: Layout, planes: Planes, group: number): number {
  if (layout.groupScale === "u4") return planes.groupScales[group] >>> 4;
  return layout.groupScale === "i8" ? planes.groupOffsets[group] : 1;
}

function superScaleOf({ superScale }: Layout, { superScales }: Planes): (superGroup: number) => number {
  if (superScale === "none") return () => 1;
  if (superScale === "f32") {
    const scales = new Float32Array(superScales.buffer, superScales.byteOffset, superScales.length);
    return (superGroup) => scales[superGroup];
  }
  const values = valuesOf(superScale === "bf16" ? BF16 : F16);
  return (superGroup) => values[superScales[superGroup]];
}

/** The values that planes stand for. A 16-bit scale's products are exact, so a value is rounded once, as in ggml. */
export function decodePlanes(layout: Layout, planes: Planes): Float32Array {
  const { lowBits, highBits } = layout;
  const { low, high } = planes;
  const { levels, groupScales } = tablesOf(layout);
  const superScaleAt = superScaleOf(layout, planes);
  const halves = valuesOf(F16);
  const values = new Float32Array((low.length / lowBits) * 32);
  const quadsPerGroup = layout.group >>> 2;
  const groupsPerSuper = layout.superGroup / layout.group;

  for (let group = 0, quad = 0; 4 * quad < values.length; group++) {
    const superGroup = (group / groupsPerSuper) | 0;
    const groupScale = groupScales[layout.groupScale === "none" ? 0 : planes.groupScales[group]];
    const scale = Math.fround(superScaleAt(superGroup) * groupScale);
    // Adding −0 changes nothing, not even the sign of a zero.
    const offset = layout.offset ? halves[planes.superOffsets[superGroup]] * groupOffsetOf(layout, planes, group) : -0;
    for (const end = quad + quadsPerGroup; quad < end; quad++) {
      let four = fourCodes(low, lowBits, quad);
      if (highBits > 0) four |= fourCodes(high, highBits, quad) << lowBits;
      values[4 * quad] = scale * levels[four & 0xff] + offset;
      values[4 * quad + 1] = scale * levels[(four >>> 8) & 0xff] + offset;
      values[4 * quad + 2] = scale * levels[(four >>> 16) & 0xff] + offset;
      values[4 * quad + 3] = scale * levels[four >>> 24] + offset;
    }
  }
  return values;
}
