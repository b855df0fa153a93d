// transformers keeps an MXFP4 matrix as two tensors of bytes: `…_blocks` has its codes, and `…_scales` its exponents.
import { quote } from "../../base/errors.js";
import { corrupt } from "../../hub/files.js";
import { storedTensor, type Tensor } from "../tensor.js";
import { type Entry, expectLength, floatTensor, valueCount } from "./header.js";

const BLOCK_VALUES = 32;
const CODE_BYTES = BLOCK_VALUES / 2;

/** ggml's block is its scale and then bytes with codes i and i + 16, where transformers' have neighbours. */
function ggmlBlocks(codes: Uint8Array, scales: Uint8Array): Uint8Array {
  const bytes = new Uint8Array(codes.length + scales.length);
  for (let block = 0, to = 0; block < scales.length; block++) {
    bytes[to++] = scales[block];
    for (let from = block * CODE_BYTES, end = from + CODE_BYTES / 2; from < end; from++) {
      const low = codes[from];
      const high = codes[from + CODE_BYTES / 2];
      bytes[to++] = (low & 0x0f) | (high << 4);
      bytes[to++] = (low >> 4) | (high & 0xf0);
    }
  }
  return bytes;
}

function joined(name: string, codes: Entry, scales?: Entry): Tensor {
  const fits = codes.dtype === "U8" && scales?.dtype === "U8" && scales.shape.length > 0;
  if (!fits || codes.shape.join() !== [...scales.shape, CODE_BYTES].join()) {
    throw corrupt(
      codes.file,
      `has no ${quote(`${name}_scales`)} with a byte for every ${CODE_BYTES} of ${quote(codes.name)}.`,
    );
  }
  expectLength(codes, valueCount(codes.shape));
  expectLength(scales, valueCount(scales.shape));
  const blocks = scales.shape[scales.shape.length - 1];
  const rowsOf = ({ file, offset }: Entry, rowBytes: number, firstRow: number, rowCount: number): Promise<Uint8Array> =>
    file.read(offset + firstRow * rowBytes, rowCount * rowBytes);
  return {
    ...storedTensor(codes.file, codes.offset, name, "mxfp4", scales.shape.with(-1, blocks * BLOCK_VALUES)),
    read: async (firstRow, rowCount) =>
      ggmlBlocks(
        ...(await Promise.all([
          rowsOf(codes, blocks * CODE_BYTES, firstRow, rowCount),
          rowsOf(scales, blocks, firstRow, rowCount),
        ])),
      ),
  };
}

/** An MXFP4 checkpoint's tensors, each matrix of codes joined with its scales. */
export function mxfp4Tensors(entries: readonly Entry[]): Tensor[] {
  const named = new Map(entries.map((entry) => [entry.name, entry]));
  return entries.flatMap((entry) => {
    const [, name, part] = entry.name.match(/^(.+)_(blocks|scales)$/) ?? [];
    if (!named.has(`${name}_blocks`)) return floatTensor(entry);
    return part === "blocks" ? joined(name, entry, named.get(`${name}_scales`)) : [];
  });
}
