import { CodecError, notFinite, outOfRange } from "../errors.js";
import type { Overflow } from "./minifloat.js";

// An exponent alone: code c is 2 to the power c − 127. There is no sign and no zero.

const NAN = 0xff;
const LARGEST = 0xfe;
const SMALLEST_VALUE = 2 ** -127;

export function decodeE8m0(codes: Uint8Array): Float32Array {
  const values = new Float32Array(codes.length);
  const bits = new Int32Array(values.buffer);
  for (let index = 0; index < codes.length; index++) {
    const code = codes[index];
    if (code === NAN) values[index] = NaN;
    else if (code === 0) values[index] = SMALLEST_VALUE;
    else bits[index] = code << 23;
  }
  return values;
}

function refusal(value: number, index: number): CodecError {
  if (!Number.isFinite(value)) return notFinite("e8m0", value, index);
  if (value > 0) return outOfRange("e8m0", value, index, 2 ** 127);
  const problem = `found ${value} at position ${index}; expected a positive number.`;
  return new CodecError("e8m0", "out-of-range", problem, "use e8m0 for scales only.", { index });
}

/** Rounds to the nearest power of two, ties up. Zero and negative values are out of range, as large ones are. */
export function encodeE8m0(values: Float32Array, overflow: Overflow): Uint8Array {
  const bits = new Int32Array(values.buffer, values.byteOffset, values.length);
  const codes = new Uint8Array(values.length);
  for (let index = 0; index < values.length; index++) {
    const value = values[index];
    const code = value <= SMALLEST_VALUE ? 0 : (bits[index] + 0x400000) >>> 23;
    if (value > 0 && code <= LARGEST) codes[index] = code;
    else if (overflow === "error") throw refusal(value, index);
    else codes[index] = overflow === "native" || Number.isNaN(value) ? NAN : Math.min(code, LARGEST);
  }
  return codes;
}
