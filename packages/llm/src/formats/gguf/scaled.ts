// ggml's NVFP4 blocks and its FP8 have no room for a matrix's f32 scale, so a GGUF keeps it in a tensor of its own.

import { layoutOf } from "@plumbline/codecs";
import { periodOf } from "@plumbline/codecs/internal";
import { corrupt, type ModelFile } from "../../hub/files.js";
import { carried, checkedScales, expectFinite, type Rows } from "../carriers.js";
import { readValues, type Tensor, type Tensors, widened } from "../tensor.js";

const SCALE_BYTES = 4;
const CODE_BYTES = 32;
const GROUP_BYTES = 8;

/** A byte of ggml's has a group's codes i and i + 8, where a carrier's has neighbours. */
function unpackBlocks(blocks: Uint8Array): Pick<Rows, "codes" | "groupScales"> {
  const count = blocks.length / (SCALE_BYTES + CODE_BYTES);
  const groupScales = new Uint8Array(count * SCALE_BYTES);
  const codes = new Uint8Array(count * CODE_BYTES);
  for (let from = 0, scale = 0, code = 0; from < blocks.length; ) {
    for (let group = 0; group < SCALE_BYTES; group++) groupScales[scale++] = blocks[from++];
    for (let group = 0; group < SCALE_BYTES; group++, code += GROUP_BYTES) {
      for (let pair = 0; pair < GROUP_BYTES / 2; pair++) {
        const even = blocks[from++];
        const odd = blocks[from++];
        codes[code + pair] = (even & 0x0f) | (odd << 4);
        codes[code + pair + GROUP_BYTES / 2] = (even >> 4) | (odd & 0xf0);
      }
    }
  }
  return { codes, groupScales };
}

/** Each list of scales has one, or one for each expert. The converter leaves out a scale of 1. */
function scaled(file: ModelFile, stored: Tensor, scales?: Tensor, inputScales?: Tensor): Tensor {
  const { name, rows, columns } = stored;
  const misfit = [scales, inputScales].find((each) => each && (each.rows > 1 || rows % each.columns !== 0));
  if (misfit)
    throw corrupt(file, `has ${misfit.rows}×${misfit.columns} values in ${misfit.name}; expected one a matrix.`);
  const format = stored.format === "nvfp4" ? "nvfp4/g16" : "fp8/tensor";
  const tensor = carried({ name, origin: format, rows, columns }, columns, async (firstRow, count) => {
    const values = scales ? await readValues(checkedScales(file, scales), 0, 1) : [1];
    const bytes = await stored.read(firstRow, count);
    const { codes, groupScales } =
      stored.format === "nvfp4" ? unpackBlocks(bytes) : { codes: bytes, groupScales: new Uint8Array() };
    expectFinite({ file, name }, groupScales, "unsigned");
    return {
      count,
      codes,
      groupScales,
      scaleAt: (row) => values[Math.floor(((firstRow + row) * values.length) / rows)],
    };
  });
  return inputScales ? { ...tensor, activations: { format, scales: checkedScales(file, inputScales) } } : tensor;
}

function checkedFp8(file: ModelFile, stored: Tensor): Tensor {
  async function read(firstRow: number, rowCount: number): Promise<Uint8Array> {
    const codes = await stored.read(firstRow, rowCount);
    expectFinite({ file, name: stored.name }, codes, "signed");
    return codes;
  }
  return { ...stored, read };
}

/** Joins each NVFP4 or FP8 matrix with its `.scale` and its `.input_scale`. */
export function withScales(file: ModelFile, stored: Tensors): Tensor[] {
  const tensors = new Map(stored);
  for (const found of stored.values()) {
    const isFp8 = found.format === "f8_e4m3";
    const matrix = isFp8 ? checkedFp8(file, found) : found;
    if (isFp8)
      tensors.set(matrix.name, matrix.columns % periodOf(layoutOf("f8_e4m3")) === 0 ? matrix : widened(matrix));
    if (!(isFp8 || matrix.format === "nvfp4") || !matrix.name.endsWith(".weight")) continue;
    const names = ["scale", "input_scale"].map((part) => matrix.name.replace(/weight$/, part));
    const [scales, inputScales] = names.map((name) => stored.get(name));
    if (scales || inputScales) tensors.set(matrix.name, scaled(file, matrix, scales, inputScales));
    for (const name of names) tensors.delete(name);
  }
  return [...tensors.values()];
}
