import { CodecError } from "../errors.js";

/** The tensors of the storage tree. One of narrow floats holds their bits, one value an element. */
interface Tensors {
  "tensor.f32": Float32Array;
  "tensor.f16": Uint16Array;
  "tensor.bf16": Uint16Array;
  "tensor.e4m3": Uint8Array;
  "tensor.e5m2": Uint8Array;
  "tensor.e2m1": Uint8Array;
  "tensor.e8m0": Uint8Array;
  "tensor.u8": Uint8Array;
  "tensor.i8": Int8Array;
  "tensor.i32": Int32Array;
}

/** What is held at each position of the storage tree: `any` is the root, and `tensor` the parent of `tensor.…`. */
export interface Stored extends Tensors {
  tensor: Tensors[keyof Tensors];
  scalar: number;
  bytes: Uint8Array;
  any: Tensors[keyof Tensors] | number;
}

export type Position = keyof Stored;

/** A position and all that lie above it. */
export type Accepting<Child extends Position> = Child | "any" | (Child extends keyof Tensors ? "tensor" : never);

/** Any position but this one. Where the compiler does not know which this is, the check is left to run time. */
export type OtherThan<Known extends Position> = Position extends Known ? Position : Exclude<Position, Known>;

const TYPE_NAMES: Record<Exclude<Position, "any" | "tensor">, string> = {
  "tensor.f32": "Float32Array",
  "tensor.f16": "Uint16Array",
  "tensor.bf16": "Uint16Array",
  "tensor.e4m3": "Uint8Array",
  "tensor.e5m2": "Uint8Array",
  "tensor.e2m1": "Uint8Array",
  "tensor.e8m0": "Uint8Array",
  "tensor.u8": "Uint8Array",
  "tensor.i8": "Int8Array",
  "tensor.i32": "Int32Array",
  scalar: "Number",
  bytes: "Uint8Array",
};

export function allPositions(): string[] {
  return ["any", "tensor", ...Object.keys(TYPE_NAMES)];
}

/** A position accepts itself and all that lie below it. */
export function accepts(parent: Position, child: Position): boolean {
  return parent === child || parent === "any" || child.startsWith(`${parent}.`);
}

/** Unlike `instanceof`, this knows an array from another frame or realm. */
export function typeNameOf(value: unknown): string {
  return Object.prototype.toString.call(value).slice("[object ".length, -1);
}

export function checkPosition(codec: string, position: Position, value: unknown): void {
  const leaves = Object.entries(TYPE_NAMES).filter(([leaf]) => accepts(position, leaf as Position));
  const allowed = new Set(leaves.map(([, type]) => type));
  if (allowed.has(typeNameOf(value))) return;
  const problem = `found a value of type ${typeNameOf(value)}; expected ${position} (${[...allowed].join(", ")}).`;
  throw new CodecError(codec, "wrong-position", problem, "convert it first; no codec is ever inserted for you.");
}
