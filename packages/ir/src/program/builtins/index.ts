import { BITS } from "./bits.js";
import type { Builtin } from "./builtin.js";
import { MATH } from "./math.js";
import { OPERATORS } from "./operators.js";
import { SUBGROUP } from "./subgroup.js";

const TABLE = { ...OPERATORS, ...MATH, ...BITS, ...SUBGROUP };

export type BuiltinName = keyof typeof TABLE;
export const BUILTINS: Readonly<Record<BuiltinName, Builtin>> = TABLE;

/** Whether the result depends on other invocations, so that it is neither constant nor uniform. */
export function isCollective(fn: BuiltinName): boolean {
  return Object.hasOwn(SUBGROUP, fn);
}
