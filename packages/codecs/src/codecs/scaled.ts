import type { Codec } from "../contract/codec.js";
import { defineCodec } from "../contract/define.js";
import { checkCount } from "../options.js";
import { decodeScaled, encodeScaled, formatNamed, type ScaledFormat } from "../scaled/bytes.js";

export interface ScaledOptions {
  /** The length of a row. `channel` and `block` need it; the others take the input as one row without it. */
  readonly columns?: number;
}

/** Narrow elements, rounded to nearest, times a scale that each tile takes from its greatest magnitude. */
export function scaledCodec(name: ScaledFormat, { columns }: ScaledOptions): Codec<"tensor.f32", "bytes"> {
  const format = formatNamed(name);
  const isForWeights = format.granularity === "channel" || format.granularity.startsWith("block");
  if (columns !== undefined || isForWeights) checkCount(name, "columns", columns);
  return defineCodec({
    name,
    input: "tensor.f32",
    output: "bytes",
    encode: (values) => encodeScaled(format, values, columns ?? Math.max(values.length, 1)),
    decode: (bytes) => decodeScaled(format, bytes),
  });
}
