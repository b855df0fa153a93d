import { type Expr, type Mask, type Rope, wgsl } from "@plumbline/ir";
import { PAGE_TOKENS } from "../../backend/backend.js";
import type { Io } from "../site.js";
import { type F32, type U32, wordAt } from "./arithmetic.js";

const { bitcast, u32, vec2f } = wgsl;

// How kernels read what `StepData` wrote.

export interface TokenRow {
  readonly token: U32;
  readonly position: U32;
  readonly sequence: U32;
  /** The cache page that holds a position of this row's sequence. */
  pageOf(position: U32): U32;
  /** The position of its span's last row. */
  lastPosition(): U32;
}

export interface OutputRow {
  readonly row: U32;
  readonly sequence: U32;
  readonly drawKey: U32;
  readonly topK: U32;
  readonly temperature: F32;
  readonly topP: F32;
  readonly minP: F32;
}

/** How many rows this group has in the step. */
export function rowCount(io: Io): U32 {
  if (io.site.stage.maxRows === 1) return u32(1);
  return io.k.let("rowCount", io.step.at(0).at(io.site.rows === "tokens" ? 0 : 1));
}

export function tokenRow(io: Io, row: U32): TokenRow {
  const record = io.k.let("record", io.step.at(row.mul(io.site.stepData.rowQuads).add(1)));
  return {
    token: record.x,
    position: record.y,
    sequence: record.w,
    pageOf: (position) => wordAt(io.step, io.k.let("entry", record.z.add(position.div(PAGE_TOKENS)))),
    lastPosition: () => wordAt(io.step, io.k.let("entry", record.z.sub(1))),
  };
}

/** The first key that a sliding window shows a position; undefined for any other mask. */
export function windowStart(io: Io, mask: Mask, position: U32): U32 | undefined {
  if (typeof mask === "string") return undefined;
  return io.k.let("windowStart", position.sub(wgsl.min(position, mask.window - 1)));
}

/** Cosine and sine of a rotary pair at a row's position. */
export function angleAt(io: Io, rope: Rope, row: U32, pair: U32): Expr<"vec2f"> {
  const { stepData } = io.site;
  const word = io.k.let("angleWord", row.mul(4 * stepData.rowQuads).add(pair.mul(2).add(4 + stepData.angleWord(rope))));
  return vec2f(bitcast("f32", wordAt(io.step, word)), bitcast("f32", wordAt(io.step, word.add(1))));
}

export function outputRow(io: Io, index: U32): OutputRow {
  const quad = io.k.let("outputQuad", io.step.at(0).z.add(index.mul(2)));
  const record = io.k.let("output", io.step.at(quad));
  const settings = bitcast("vec4f", io.step.at(quad.add(1)));
  const [temperature, topP, minP] = [settings.x, settings.y, settings.z];
  return { row: record.x, sequence: record.y, drawKey: record.z, topK: record.w, temperature, topP, minP };
}

export interface Tile {
  readonly firstRow: U32;
  readonly rows: U32;
  /** The span's rows, if this is its first tile; or else 0. */
  readonly spanRows: U32;
  /** One more than `Span.snapshot`, or 0. */
  readonly snapshot: U32;
}

/** Tile n is the first of span n, for as many as there are spans. */
export function queryTile(io: Io, index: U32): Tile {
  const tile = io.k.let("tile", io.step.at(io.step.at(0).w.add(index)));
  return { firstRow: tile.x, rows: tile.y, spanRows: tile.z, snapshot: tile.w };
}
