import { decodeValues, layoutOf, type Planes, toPlanes } from "@plumbline/codecs";
import type { Weight } from "@plumbline/ir";
import type { BlockFormat } from "@plumbline/vocab/internal";
import { storedBytes } from "../../backend/weight-bytes.js";
import type { Bank } from "../context/bank.js";
import type { Store } from "../protocol.js";
import { type Field, isBlockFormat, recordShapeOf, TILE_ROWS, tileBytes, tileCount } from "../tiling.js";
import type { Address } from "../wasm.js";

const ARRAYS = { 1: Uint8Array, 2: Uint16Array, 4: Uint32Array };

/** The planes are made in scratch memory, where together they take just what their tiles will. */
function storeBlocks(bank: Bank, to: Address, { format, rows, columns }: Weight, stored: Uint8Array): void {
  const record = recordShapeOf(layoutOf(format as BlockFormat));
  const records = columns / record.values;
  const fields = Object.entries<Field>(record.fields);
  let end = bank.scratch;
  const planes = fields.map(([name, { runs, items, itemBytes }]) => {
    const plane = new ARRAYS[itemBytes](bank.memory.buffer, end, rows * records * runs * items);
    end += tileCount(rows) * TILE_ROWS * records * runs * items * itemBytes;
    return [name, plane] as const;
  });
  bank.wasm.clear(bank.scratch, end - bank.scratch);
  toPlanes(format as BlockFormat, stored, Object.fromEntries(planes) as unknown as Planes);

  for (const [index, [, { at, runs, items, itemBytes }]] of fields.entries()) {
    if (items === 0) continue;
    const from = planes[index][1].byteOffset;
    bank.wasm.interleave(to + at, record.bytes, from, rows, records, runs, record.blockBytes, items, itemBytes);
  }
}

function storeFloats(bank: Bank, to: Address, weight: Weight, stored: Uint8Array): void {
  const { rows, columns } = weight;
  bank.bytes(bank.scratch, stored.length).set(stored);
  bank.wasm.interleave(to, tileBytes(weight), bank.scratch, rows, 1, 1, 0, columns, stored.length / (rows * columns));
}

/** Puts a chunk of a weight in its place, in the form that the kernels read. */
export function storeChunk(bank: Bank, { resident, firstRow, rowCount, buffer }: Store): void {
  const { weight, form, at } = resident;
  const rowBytes = storedBytes({ ...weight, rows: 1 });
  if (form === "f32") {
    bank.floats(at, weight.columns).set(decodeValues(weight.format, new Uint8Array(buffer, 0, rowBytes)));
    return;
  }
  const store = isBlockFormat(weight.format) ? storeBlocks : storeFloats;
  const bytesPerTile = tileBytes(weight);
  const most = TILE_ROWS * Math.floor(bank.workspace.scratchBytes / bytesPerTile);
  for (let row = 0; row < rowCount; row += most) {
    const rows = Math.min(most, rowCount - row);
    const to = at + ((firstRow + row) / TILE_ROWS) * bytesPerTile;
    store(bank, to, { ...weight, rows }, new Uint8Array(buffer, row * rowBytes, rows * rowBytes));
  }
}
