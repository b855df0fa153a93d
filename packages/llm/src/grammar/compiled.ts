import type { Value } from "./terms.js";
import { ANYTHING } from "./values/anything.js";
import type { Shape, Union } from "./values/shapes.js";

const unions = new WeakMap<Value, Union>();

export function remember(value: Value, union: Union): void {
  unions.set(value, union);
}

export function shapesOf(value: Value): readonly Shape[] {
  if (value.schema === true) return ANYTHING.filter(({ type }) => !value.object || type === "object");
  const union = unions.get(value);
  if (!union) throw new Error("A value was read before its grammar was compiled.");
  return union;
}
