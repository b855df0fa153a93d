import type { IntegerBits } from "@plumbline/vocab/internal";
import type { FloatType, Layout } from "../layout/layout.js";
import { affine } from "./fields.js";

/**
 * The layouts of a carrier of integers, by group size, for a name such as `int4z_f16`. An 8-bit code is signed, so it
 * is 128 less than a file's, and a zero makes up for that wherever codes are not centred.
 */
export function integerFamily(name: string): ((group: number) => Layout) | undefined {
  const found = /^int([2-68])([zb]?)_(f32|f16|bf16)$/.exec(name);
  if (!found) return undefined;
  const [bits, kind, type] = [Number(found[1]) as IntegerBits, found[2], found[3] as FloatType];
  return (group) => ({
    codes: affine(bits, kind || bits === 8 ? 0 : 2 ** (bits - 1)),
    superScales: { type, group },
    ...(kind === "b" && { superOffsets: { type, group } }),
    ...((kind === "z" || (kind === "b" && bits === 8)) && { zeros: { type: "i8", group } }),
  });
}
