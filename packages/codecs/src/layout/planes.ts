import { type Codes, type Layout, type Planes, TERMS, type Term, type TermName } from "./layout.js";

/** A plane has one item of `bits` bits for each `group` values. */
export interface PlaneShape {
  readonly bits: number;
  readonly group: number;
}

const NONE: PlaneShape = { bits: 0, group: 1 };
export const TYPE_BITS: Record<Term["type"], number> = {
  f32: 32,
  f16: 16,
  bf16: 16,
  i8: 8,
  u8: 8,
  e4m3: 8,
  u4: 4,
  odd4: 4,
};

function codeShapes(codes: Codes): Record<Exclude<keyof Planes, TermName>, PlaneShape> {
  if (codes.kind !== "codebook") {
    const bits = 1 << Math.floor(Math.log2(codes.bits));
    return { low: { bits, group: 1 }, high: { bits: codes.bits - bits, group: 1 }, highIndices: NONE };
  }
  // A power of two, and enough that 32 values fill a byte.
  const bits = codes.bits > 8 ? Math.max(2 ** Math.ceil(Math.log2(codes.bits - 8)), codes.size / 4) : 0;
  const group = codes.size;
  return { low: { bits: 8, group }, high: { bits: Number(codes.signs), group: 1 }, highIndices: { bits, group } };
}

const shapesByLayout = new WeakMap<Layout, Record<keyof Planes, PlaneShape>>();

/** Backends size and place every plane from this. One that the layout lacks has no bits. */
export function planeShapes(layout: Layout): Record<keyof Planes, PlaneShape> {
  const known = shapesByLayout.get(layout);
  if (known) return known;
  const terms = TERMS.map((name) => {
    const term = layout[name];
    return [name, term ? { bits: TYPE_BITS[term.type], group: term.group } : NONE];
  });
  const shapes = { ...Object.fromEntries(terms), ...codeShapes(layout.codes) };
  shapesByLayout.set(layout, shapes);
  return shapes;
}

/** The fewest values, in multiples of 32, that take whole bytes of every plane. */
export function periodOf(layout: Layout): number {
  const spans = TERMS.flatMap((name) => layout[name] ?? []).map(
    ({ type, group }) => group * Math.ceil(8 / TYPE_BITS[type]),
  );
  const divisor = (a: number, b: number): number => (b === 0 ? a : divisor(b, a % b));
  return spans.reduce((period, span) => (period * span) / divisor(period, span), 32);
}

export function emptyPlanes(layout: Layout, values: number): Planes {
  const planes = Object.entries(planeShapes(layout)).map(([name, { bits, group }]) => {
    const Items =
      name === "low" || name === "high" || bits === 32 ? Uint32Array : bits === 16 ? Uint16Array : Uint8Array;
    return [name, new Items(((values / group) * bits) / 8 / Items.BYTES_PER_ELEMENT)];
  });
  return Object.fromEntries(planes);
}

/** level(code) for every code. An 8-bit code wraps round to its signed value here. */
export function levelsOf(codes: Codes & { readonly kind: "affine" | "table" }): Int8Array {
  if (codes.kind === "table") return Int8Array.from(codes.table);
  return Int8Array.from({ length: 2 ** codes.bits }, (_, code) => code - codes.zero);
}

/** The values, of 32, that share all their terms. */
export function scaledRunOf(layout: Layout): 16 | 32 {
  return TERMS.some((name) => layout[name]?.group === 16) ? 16 : 32;
}
