const SUFFIXES = { bool: "b", u32: "u", i32: "i", f32: "f", f16: "h" } as const;
type Suffixes = typeof SUFFIXES;
type Width = 2 | 3 | 4;

export type ScalarType = keyof Suffixes;
/** WGSL's short names. `vec4b` stands for `vec4<bool>`, which has none. */
export type VectorType<S extends ScalarType = ScalarType> = `vec${Width}${Suffixes[S]}`;
export type ScalarOrVector<S extends ScalarType = ScalarType> = S | VectorType<S>;

export type MatrixRole = "left" | "right" | "result";
export type MatrixComponent = "f32" | "f16" | "u32" | "i32" | "u8" | "i8";
/** A matrix that a whole subgroup holds. As in WGSL, columns come before rows. */
export type MatrixType<R extends MatrixRole = MatrixRole> = `subgroup_matrix_${R}<${string}>`;

export type ValueType = ScalarOrVector | MatrixType;
export type AtomicType = "atomic<u32>" | "atomic<i32>";
export type ElementType = ScalarOrVector<"u32" | "i32" | "f32" | "f16"> | AtomicType;

export type ScalarOf<T> = { [S in ScalarType]: T extends ScalarOrVector<S> ? S : never }[ScalarType];
/** The type of the same width as `T` with components `S`. */
export type WithScalar<T, S extends ScalarType> = T extends `vec${infer W extends Width}${string}`
  ? `vec${W}${Suffixes[S]}`
  : S;
export type PairOf<T> = `vec2${Suffixes[ScalarOf<T>]}`;
/** What loading an element gives. */
export type Loaded<E extends ElementType> = E extends `atomic<${infer S extends ScalarType}>`
  ? S
  : Exclude<E, AtomicType>;

export function typeOf(scalar: ScalarType, width: number): ScalarOrVector {
  return width === 1 ? scalar : (`vec${width}${SUFFIXES[scalar]}` as VectorType);
}

const SHAPES = new Map(
  (Object.keys(SUFFIXES) as ScalarType[]).flatMap((scalar) =>
    [1, 2, 3, 4].map((width) => [typeOf(scalar, width) as string, { scalar, width }] as const),
  ),
);

export function isScalarOrVector(type: string): type is ScalarOrVector {
  return SHAPES.has(type);
}

/** A matrix has no scalar type. */
export function scalarOf(type: ScalarOrVector): ScalarType;
export function scalarOf(type: ValueType): ScalarType | undefined;
export function scalarOf(type: ValueType): ScalarType | undefined {
  return SHAPES.get(type)?.scalar;
}

/** The number of components: 1 for a scalar, 0 for a matrix. */
export function widthOf(type: ValueType): number {
  return SHAPES.get(type)?.width ?? 0;
}

export function isInteger(type: ValueType): boolean {
  const scalar = scalarOf(type);
  return scalar === "u32" || scalar === "i32";
}

export function isFloat(type: ValueType): boolean {
  const scalar = scalarOf(type);
  return scalar === "f32" || scalar === "f16";
}

export function isAtomic(type: string): type is AtomicType {
  return type === "atomic<u32>" || type === "atomic<i32>";
}

export function loadedType(element: ElementType): ScalarOrVector {
  if (!isAtomic(element)) return element;
  return element === "atomic<u32>" ? "u32" : "i32";
}

export const COMPONENT_BYTES: Record<MatrixComponent, number> = { f32: 4, u32: 4, i32: 4, f16: 2, u8: 1, i8: 1 };

/** The distance between two elements of a buffer. A three-component vector is padded to four. */
export function elementBytes(element: ElementType): number {
  const type = loadedType(element);
  const width = widthOf(type);
  return (scalarOf(type) === "f16" ? 2 : 4) * (width === 3 ? 4 : width);
}

export interface MatrixShape {
  readonly role: MatrixRole;
  readonly component: MatrixComponent;
  readonly rows: number;
  readonly columns: number;
}

/** A product takes a `left` of M×K and a `right` of K×N, and gives a `result` of M×N. */
export function matrixType<R extends MatrixRole>(
  role: R,
  component: MatrixComponent,
  rows: number,
  columns: number,
): MatrixType<R> {
  return `subgroup_matrix_${role}<${component}, ${columns}, ${rows}>`;
}

const MATRIX = /^subgroup_matrix_(left|right|result)<(f32|f16|u32|i32|u8|i8), (8|16|32|64), (8|16|32|64)>$/;

export function matrixShape(type: MatrixType): MatrixShape;
export function matrixShape(type: string): MatrixShape | undefined;
export function matrixShape(type: string): MatrixShape | undefined {
  const match = MATRIX.exec(type);
  if (!match) return undefined;
  const [, role, component, columns, rows] = match;
  return { role: role as MatrixRole, component: component as MatrixComponent, rows: +rows, columns: +columns };
}

/** How a matrix lies in memory: as `count` rows, or columns, each of `length` components in `bytes` bytes. */
export function matrixLines(type: MatrixType, columnMajor: boolean): Record<"count" | "length" | "bytes", number> {
  const { component, rows, columns } = matrixShape(type);
  const [count, length] = columnMajor ? [columns, rows] : [rows, columns];
  return { count, length, bytes: length * COMPONENT_BYTES[component] };
}
