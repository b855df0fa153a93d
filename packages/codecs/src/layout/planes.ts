import type { Layout, Planes } from "./layout.js";

/** How many elements each plane has for `values` values. */
export function planeLengths(layout: Layout, values: number): Record<keyof Planes, number> {
  const groups = values / layout.group;
  const superGroups = values / layout.superGroup;
  return {
    low: (values / 32) * layout.lowBits,
    high: (values / 32) * layout.highBits,
    groupScales: layout.groupScale === "none" ? 0 : groups,
    groupOffsets: layout.groupScale === "i8" && layout.offset ? groups : 0,
    superScales: layout.superScale === "none" ? 0 : superGroups,
    superOffsets: layout.offset ? superGroups : 0,
  };
}

export function emptyPlanes(layout: Layout, values: number): Planes {
  const lengths = planeLengths(layout, values);
  return {
    low: new Uint32Array(lengths.low),
    high: new Uint32Array(lengths.high),
    groupScales: new Uint8Array(lengths.groupScales),
    groupOffsets: new Uint8Array(lengths.groupOffsets),
    superScales: new Uint16Array(lengths.superScales),
    superOffsets: new Uint16Array(lengths.superOffsets),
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
