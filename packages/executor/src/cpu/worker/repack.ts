import { decodeValues, layoutOf, toPlanes } from "@plumbline/codecs";
import type { BlockFormat } from "@plumbline/vocab";
import { storedBytes } from "../../weight-bytes.js";
import type { Address } from "../exports.js";
import type { Store } from "../protocol.js";
import { BLOCK_VALUES, type Field, isBlockFormat, recordShapeOf, TILE_ROWS, tileBytes } from "../tiling.js";
import type { Bank } from "./bank.js";

function stage(bank: Bank, { buffer, byteOffset, byteLength }: ArrayBufferView): Address {
  bank.bytes(bank.scratch, byteLength).set(new Uint8Array(buffer, byteOffset, byteLength));
  return bank.scratch;
}

function storeBlocks(
  bank: Bank,
  to: Address,
  format: BlockFormat,
  stored: Uint8Array,
  rows: number,
  columns: number,
): void {
  const layout = layoutOf(format);
  const record = recordShapeOf(layout);
  const planes = toPlanes(format, stored);
  const spread = (plane: ArrayBufferView, { at, items, itemBytes }: Field, runs: number): void => {
    if (items === 0) return;
    const records = columns / record.values;
    bank.wasm.interleave(
      to + at,
      record.bytes,
      stage(bank, plane),
      rows,
      records,
      runs,
      record.blockBytes,
      items,
      itemBytes,
    );
  };
  for (const [name, field] of Object.entries(record.header))
    spread(planes[name as keyof typeof record.header], field, 1);
  const blocks = record.values / BLOCK_VALUES;
  const highAt = record.codesAt + 4 * TILE_ROWS * layout.lowBits;
  spread(planes.low, { at: record.codesAt, items: layout.lowBits, itemBytes: 4 }, blocks);
  spread(planes.high, { at: highAt, items: layout.highBits, itemBytes: 4 }, blocks);
}

/** Puts a chunk of a weight in its place, in the form that the kernels read. */
export function storeChunk(bank: Bank, { resident, firstRow, rowCount, buffer }: Store): void {
  const { weight, form, at } = resident;
  const { format, columns } = weight;
  const rowBytes = storedBytes({ ...weight, rows: 1 });
  if (form === "f32") {
    bank.floats(at, columns).set(decodeValues(format, new Uint8Array(buffer, 0, rowBytes)));
    return;
  }
  // Planes are staged one at a time, and none is larger than the tiles that it goes into.
  const bytesPerTile = tileBytes(weight);
  const most = TILE_ROWS * Math.floor(bank.workspace.scratchBytes / bytesPerTile);
  for (let row = 0; row < rowCount; row += most) {
    const rows = Math.min(most, rowCount - row);
    const stored = new Uint8Array(buffer, row * rowBytes, rows * rowBytes);
    const to = at + ((firstRow + row) / TILE_ROWS) * bytesPerTile;
    if (isBlockFormat(format)) storeBlocks(bank, to, format, stored, rows, columns);
    else bank.wasm.interleave(to, bytesPerTile, stage(bank, stored), rows, 1, 1, 0, columns, rowBytes / columns);
  }
}
