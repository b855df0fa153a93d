import type { BlockFormat } from "@plumbline/vocab";
import { CodecError, notFinite, wholeCount } from "../errors.js";
import { encodeMinifloat, F16 } from "../floats/minifloat.js";
import { emptyPlanes } from "../layout/planes.js";
import { descriptionOf } from "./formats.js";
import { fromPlanes } from "./repack.js";

/** Rounds each value to the nearest level, with the scale that puts a block's extreme value on the lowest one. */
export function encodeBlocks(format: BlockFormat, values: Float32Array, _importance?: Float32Array): Uint8Array {
  if (format !== "q8_0" && format !== "q4_0") {
    throw new CodecError(format, "unknown-codec", "found no encoder; expected q8_0 or q4_0.", "use one of those.");
  }
  const { layout, blockBytes } = descriptionOf(format);
  const blocks = wholeCount(format, values.length, 32, "values");
  const planes = emptyPlanes(layout, values.length);
  const codes = new Uint8Array(planes.low.buffer);
  const scales = new Float32Array(blocks);
  for (let block = 0; block < blocks; block++) {
    let extreme = 0;
    for (let index = 32 * block; index < 32 * block + 32; index++) {
      if (!Number.isFinite(values[index])) throw notFinite(format, values[index], index);
      if (Math.abs(values[index]) > Math.abs(extreme)) extreme = values[index];
    }
    scales[block] = extreme / (format === "q8_0" ? -127 : -8);
    const inverse = extreme === 0 ? 0 : 1 / scales[block];
    for (let item = 0; item < 32; item++) {
      const level = Math.floor(values[32 * block + item] * inverse + 0.5);
      if (format === "q8_0") codes[32 * block + item] = level;
      else codes[16 * block + (item & 15)] |= Math.min(level + 8, 15) << (4 * (item >>> 4));
    }
  }
  encodeMinifloat(F16, scales, planes.superScales, "error");
  const bytes = new Uint8Array(blocks * blockBytes);
  fromPlanes(format, planes, bytes);
  return bytes;
}
