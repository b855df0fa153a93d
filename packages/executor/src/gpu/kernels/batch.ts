// How kernels read the step buffer.

import { type Expr, type Rope, wgsl } from "@plumbline/ir";
import { type CacheSpec, type Mask, reachOf } from "@plumbline/ir/internal";
import { PAGE_TOKENS } from "../../backend/backend.js";
import {
  COUNTED,
  FIRST_ROW,
  HEADER,
  IMAGE,
  OUTPUT,
  OUTPUT_QUADS,
  PENALTIES,
  ROW,
  SAMPLING,
  SPAN,
  STEERING,
  SURVEYING,
  TILE,
} from "../layouts/step.js";
import type { Io } from "../site.js";
import { type F32, type U32, wordAt } from "./arithmetic.js";

const { bitcast, u32, vec2f } = wgsl;

export interface TokenRow extends Readonly<Record<"token" | "position" | "sequence", U32>> {
  /** 1 + the sequence that gets a copy of the recurrent state after this row, or 0. */
  readonly snapshot: U32;
  /** The page of a cache that holds a position of this row's sequence. */
  pageOf(cache: CacheSpec, position: U32): U32;
  span(): Readonly<Record<"lastPosition" | "adapter" | "firstPosition" | "secondPart", U32>>;
  /** The last position of a `bidirectional` span; else 0. */
  imageEnd(): U32;
}

export type OutputRow = Readonly<
  Record<"row" | "sequence" | "drawKey" | "topK", U32> & Record<"temperature" | "topP" | "minP", F32>
>;

/** How many rows this group has in the step. */
export function rowCount(io: Io): U32 {
  if (io.site.stage.maxRows === 1) return u32(1);
  return io.k.let("rowCount", HEADER.read(io.step.at(0))[io.site.rows]);
}

/** Which tile of rows a workgroup takes, if the last of its axis is to take the last. */
export function tileFromEnd(io: Io, axis: "x" | "y", rows = 1): U32 {
  const { k } = io;
  const tiles = rowCount(io)
    .add(rows - 1)
    .div(rows);
  return k.let("tile", tiles.sub(k.workgroupCount[axis]).add(k.workgroupId[axis]));
}

export function tokenRow(io: Io, row: U32): TokenRow {
  const { stepData } = io.site;
  const { table, sequences, ...own } = ROW.read(
    io.k.let("record", io.step.at(row.mul(stepData.rowQuads).add(FIRST_ROW))),
  );
  const pageOf = (cache: CacheSpec, position: U32): U32 => {
    const [page, pools] = [position.div(PAGE_TOKENS), stepData.pools.length];
    const entry = pools === 1 ? page : page.mul(pools).add(stepData.poolIndex(cache));
    return wordAt(io.step, io.k.let("entry", table.add(entry)));
  };
  const span: TokenRow["span"] = () => SPAN.read(io.k.let("span", io.step.at(table.div(4).sub(1))));
  const imageEnd = (): U32 => io.k.let("imageEnd", IMAGE.read(io.step.at(table.div(4).sub(2))).lastPosition);
  return { ...own, sequence: sequences.and(0xffff), snapshot: sequences.shr(16), pageOf, span, imageEnd };
}

/** The place among the token rows of one of the group's own rows. */
export function amongTokens(io: Io, row: U32): U32 {
  return io.site.rows === "tokens" ? row : io.k.let("tokenRow", outputRow(io, row).row);
}

/** The first key that a mask shows a position; undefined if it shows all before. */
export function windowStart(io: Io, mask: Mask, position: U32): U32 | undefined {
  const { before } = reachOf(mask);
  return Number.isFinite(before) ? io.k.let("windowStart", position.sub(wgsl.min(position, before))) : undefined;
}

/** Cosine and sine of a rotary pair at a row's position. */
export function angleAt(io: Io, rope: Rope, row: U32, pair: U32): Expr<"vec2f"> {
  const { stepData } = io.site;
  const firstWord = 4 * FIRST_ROW + stepData.angleWord(rope);
  const word = io.k.let(
    "angleWord",
    amongTokens(io, row)
      .mul(4 * stepData.rowQuads)
      .add(pair.mul(2).add(firstWord)),
  );
  return vec2f(bitcast("f32", wordAt(io.step, word)), bitcast("f32", wordAt(io.step, word.add(1))));
}

export function outputRow(io: Io, index: U32): OutputRow {
  const quad = io.k.let("outputQuad", HEADER.read(io.step.at(0)).firstOutput.add(index.mul(OUTPUT_QUADS)));
  const output = OUTPUT.read(io.k.let("output", io.step.at(quad)));
  return { ...output, ...SAMPLING.read(bitcast("vec4f", io.step.at(quad.add(1)))) };
}

export function penaltiesOf(io: Io, index: U32) {
  const quad = io.k.let("countedQuad", HEADER.read(io.step.at(0)).firstOutput.add(index.mul(OUTPUT_QUADS)).add(2));
  const counted = COUNTED.read(io.k.let("counted", io.step.at(quad)));
  return { ...counted, ...PENALTIES.read(bitcast("vec4f", io.step.at(quad.add(1)))) };
}

export type Steering = Readonly<
  Record<"firstBiasWord" | "biases" | "firstMaskWord" | "listed" | "of" | "firstAmongWord" | "isBrief", U32>
>;

export function steeringOf(io: Io, index: U32): Steering {
  const quad = io.k.let("steeringQuad", HEADER.read(io.step.at(0)).firstOutput.add(index.mul(OUTPUT_QUADS)).add(4));
  return { ...STEERING.read(io.k.let("steering", io.step.at(quad))), ...SURVEYING.read(io.step.at(quad.add(1))) };
}

export type Tile = Readonly<Record<"firstRow" | "rows" | "spanRows" | "snapshot", U32>>;

/** Tile n is the first of span n, for as many as there are spans. */
export function queryTile(io: Io, index: U32): Tile {
  return TILE.read(io.k.let("tile", io.step.at(HEADER.read(io.step.at(0)).firstTile.add(index))));
}
