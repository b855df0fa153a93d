import type { Format } from "@plumbline/vocab";
import type { Settings } from "../../settings.js";

export const NVFP4_GROUP = 16;
const LARGEST_SIDE = 2 ** 20;

export function nvfp4Format(config: Settings): Format {
  config.allowOnly({ group_size: [NVFP4_GROUP] });
  return `nvfp4/g${NVFP4_GROUP}`;
}

/** `key` holds a block's rows and columns. */
export function blockFormat(config: Settings, key: string): Format {
  const sides = config.get(key) ?? [128, 128];
  const isSide = (side: number): boolean => Number.isInteger(side) && side >= 1 && side <= LARGEST_SIDE;
  if (!Array.isArray(sides) || sides.length !== 2 || !sides.every(isSide)) {
    throw config.invalid(key, `two whole numbers from 1 to ${LARGEST_SIDE}`);
  }
  return `fp8/block${sides[0] as number}x${sides[1] as number}`;
}

/** The rows and columns of a matrix that share one f32 scale. */
export function tileOf(format: Format, rows: number, columns: number): [height: number, width: number] {
  const [first, second] = format.split("/")[1].match(/\d+/g)?.map(Number) ?? [];
  if (format === "fp8/channel") return [1, columns];
  if (format.startsWith("fp8/block")) return [first, Math.min(second, columns)];
  return format.startsWith("fp8/g") ? [1, Math.min(first, columns)] : [rows, columns];
}
