import type { Layout, Planes } from "./layout.js";

export function emptyPlanes(layout: Layout, values: number): Planes {
  const groups = values / layout.group;
  const superGroups = values / layout.superGroup;
  const FloatBits = layout.superScale === "f32" ? Uint32Array : Uint16Array;
  return {
    low: new Uint32Array((values / 32) * layout.lowBits),
    high: new Uint32Array((values / 32) * layout.highBits),
    groupScales: new Uint8Array(layout.groupScale === "none" ? 0 : groups),
    groupOffsets: new Uint8Array(layout.groupScale === "i8" && layout.offset ? groups : 0),
    superScales: new FloatBits(layout.superScale === "none" ? 0 : superGroups),
    superOffsets: new Uint16Array(layout.offset ? superGroups : 0),
  };
}

/** level(code) for every code. */
export function levelsOf(layout: Layout): Int8Array {
  // An 8-bit code wraps round to its signed value here.
  return Int8Array.from(
    { length: 1 << (layout.lowBits + layout.highBits) },
    (_, code) => layout.table?.[code] ?? code - layout.zero,
  );
}
