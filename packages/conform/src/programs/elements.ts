import { decodeValues } from "@plumbline/codecs";
import { type BufferDeclaration, loadedType, type ScalarType, scalarOf, widthOf } from "@plumbline/ir/internal";

export function isFloat(scalar: ScalarType | undefined): scalar is "f32" | "f16" {
  return scalar === "f32" || scalar === "f16";
}

export function holdsFloats({ element }: BufferDeclaration): boolean {
  return isFloat(scalarOf(loadedType(element)));
}

/** A buffer's components, and the name of each. The padding of three-component vectors is left out. */
export function componentsOf(
  { name, element }: BufferDeclaration,
  bytes: Uint8Array,
): { values: ArrayLike<number>; place(index: number): string } {
  const type = loadedType(element);
  const scalar = scalarOf(type);
  const width = widthOf(type);
  const Integers = scalar === "i32" ? Int32Array : Uint32Array;
  const stored = isFloat(scalar) ? decodeValues(scalar, bytes) : new Integers(new Uint8Array(bytes).buffer);
  return {
    values: width === 3 ? stored.filter((_, index) => index % 4 < 3) : stored,
    place: (index) => `${name}[${Math.floor(index / width)}]${width > 1 ? `.${"xyzw"[index % width]}` : ""}`,
  };
}
