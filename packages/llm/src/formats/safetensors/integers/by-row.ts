// compressed-tensors and MLX store a matrix as we read it: a row for each output, and any experts one after another.
import { quote } from "../../../base/errors.js";
import { corrupt } from "../../../hub/files.js";
import { type Entry, valueCount } from "../header.js";
import { type IntegerMatrix, itemAt } from "./carry.js";
import { activationOrder } from "./config.js";
import type { Module } from "./module.js";

function rowsIn({ file, offset, length, shape }: Entry, first: number, count: number): Promise<Uint8Array> {
  const rowBytes = length / valueCount(shape.slice(0, -1));
  return file.read(offset + first * rowBytes, count * rowBytes);
}

function sizesOf(
  module: Module,
): Pick<IntegerMatrix, "rows" | "columns" | "bits" | "group"> & { scaleShape: number[] } {
  const { bits } = module.scheme;
  const leading = module.codes.shape.slice(0, -1);
  const columns = (module.codes.shape[leading.length] * 32) / bits;
  const { group, groups } = module.grouping(columns);
  return { rows: valueCount(leading), columns, bits, group, scaleShape: [...leading, groups] };
}

export function mlxMatrix(module: Module): IntegerMatrix {
  const { scaleShape, ...sizes } = sizesOf(module);
  const parts = ["scales", "biases"].map((part) => module.floats(part, scaleShape));
  if (parts[0].type !== parts[1].type) {
    throw corrupt(
      parts[1].file,
      `has ${quote(parts[1].name)} as ${parts[1].type}; expected ${parts[0].type}, like its scales.`,
    );
  }
  async function read(first: number, count: number): ReturnType<IntegerMatrix["read"]> {
    const [codes, scales, biases] = await Promise.all(
      [module.codes, ...parts].map((each) => rowsIn(each, first, count)),
    );
    return { codes, scales, biases };
  }
  return { ...sizes, scaleType: parts[0].type, kind: "b", read };
}

/** Zeros are packed the other way from codes: a word has one group's, of several rows. */
async function zerosIn(entry: Entry, bits: number, first: number, count: number): Promise<Uint8Array> {
  const [perWord, groups] = [32 / bits, entry.shape[1]];
  const top = Math.floor(first / perWord);
  const packed = await rowsIn(entry, top, Math.ceil((first + count) / perWord) - top);
  return new Uint8Array(count * groups).map((_, at) => {
    const row = first - top * perWord + Math.floor(at / groups);
    return itemAt(packed, bits, (Math.floor(row / perWord) * groups + (at % groups)) * perWord + (row % perWord));
  });
}

export function compressedMatrix(module: Module): IntegerMatrix {
  const order = module.find("weight_g_idx");
  if (order) throw activationOrder(`The model has the tensor ${quote(order.name)}`);
  // It restates the shape of the codes, which the graph holds against the config.
  module.find("weight_shape");
  const { scaleShape, ...sizes } = sizesOf(module);
  const { rows, bits } = sizes;
  const scaleEntry = module.floats("weight_scale", scaleShape);
  const zeroShape = [Math.ceil((rows * bits) / 32), scaleShape[scaleShape.length - 1]];
  const zeroEntry = module.scheme.isCentred ? undefined : module.words("weight_zero_point", zeroShape);
  async function read(first: number, count: number): ReturnType<IntegerMatrix["read"]> {
    const [codes, scales, zeros] = await Promise.all([
      rowsIn(module.codes, first, count),
      rowsIn(scaleEntry, first, count),
      zeroEntry && zerosIn(zeroEntry, bits, first, count),
    ]);
    return { codes, scales, zeros };
  }
  return { ...sizes, scaleType: scaleEntry.type, kind: zeroEntry ? "z" : "", read };
}
