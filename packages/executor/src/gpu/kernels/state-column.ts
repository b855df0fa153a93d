import { wgsl } from "@plumbline/ir";
import type { Var } from "@plumbline/ir/internal";
import type { StateFormat } from "@plumbline/vocab/internal";
import { type State, VALUE_BYTES } from "../../backend/recurrence.js";
import { times } from "../../base/counting.js";
import { StateLayout } from "../layouts/state.js";
import type { Io } from "../site.js";
import { type F32, ifBelow, lanesOf, magnitudeBits, maxOf, type Quad, type U32 } from "./arithmetic.js";
import {
  BF16,
  type Codes,
  E4M3,
  F16,
  fromCodes,
  type Minifloat,
  packBytes,
  spreadBytes,
  toCodes,
  toScaledCodes,
} from "./minifloats.js";

const { bitcast, f32, u32, vec4u } = wgsl;

const NARROW: Partial<Record<StateFormat, Minifloat>> = { f16: F16, bf16: BF16, fp8: E4M3 };

/** Four rows of a column, from a multiple of four that is known to lie from `least` to `most`. */
export interface Rows {
  readonly first: U32;
  readonly least: number;
  readonly most: number;
}

/** One column of a recurrent state. */
export class StateColumn {
  readonly #narrow: Minifloat | undefined;
  readonly #layout: StateLayout;
  readonly #top: U32;
  /** The magnitude that the largest code stands for, if there is a scale. */
  readonly #largest: Var<"f32"> | undefined;

  constructor(
    private readonly io: Io,
    private readonly shape: Pick<State, "of" | "height" | "columns">,
    private readonly format: StateFormat,
    matrix: U32,
    private readonly column: U32,
    largest?: Var<"f32">,
  ) {
    this.#narrow = NARROW[format];
    this.#layout = new StateLayout(shape, format);
    this.#top = io.k.let("top", this.#layout.words.index({ matrix, column }));
    this.#largest = this.#layout.scaleWord === undefined ? undefined : (largest ?? io.k.var("largest", f32(0)));
  }

  /** The same column of another matrix, to store a copy in. */
  within(matrix: U32): StateColumn {
    return new StateColumn(this.io, this.shape, this.format, matrix, this.column, this.#largest);
  }

  get #scalePlace(): U32 {
    return this.#layout.words.index({ word: this.#layout.scaleWord }, this.#top);
  }

  /** Visits those of the rows' words that are not past the column's end. */
  #eachWord({ first, least, most }: Rows, visit: (word: number, place: U32) => void): void {
    const { height } = this.shape;
    const { words, rowsPerWord: perWord } = this.#layout;
    for (let offset = 0; offset < 4 && least + offset < height; offset += perWord) {
      const row = first.add(offset);
      const place = words.step(this.#top, "word", row.div(perWord));
      ifBelow(this.io.k, row, height, most + offset + 1, () => visit(offset / perWord, place));
    }
  }

  /** Rows past the end are zero. */
  load(rows: Rows): Quad {
    const { k, state } = this.io;
    const words = times(VALUE_BYTES[this.format], () => k.var("word", u32(0)));
    this.#eachWord(rows, (word, place) => words[word].set(state.at(place)));
    const narrow = this.#narrow;
    if (!narrow) return k.let("stored", bitcast("vec4f", vec4u(...words)));
    const halves = (): Codes => k.let("halves", vec4u(...words.flatMap((word) => [word, word.shr(16)])));
    const values = fromCodes(k, narrow, narrow.bits === 8 ? spreadBytes(k, words[0]) : halves());
    return k.let("stored", this.#largest ? values.mul(bitcast("f32", state.at(this.#scalePlace))) : values);
  }

  #codesOf(narrow: Minifloat, values: Quad): Codes {
    return this.#largest ? toScaledCodes(this.io.k, values, this.#largest) : toCodes(this.io.k, narrow, values);
  }

  /** The values as they would be loaded again. `overColumn` takes the largest of a number that each owner of rows has. */
  rounded(quads: readonly Quad[], overColumn = (own: U32): U32 => own): readonly Quad[] {
    const { k } = this.io;
    const narrow = this.#narrow;
    if (!narrow) return quads;
    const bits = k.let("largestBits", maxOf(quads.map((quad) => magnitudeBits(k, quad))));
    // Only f16 has a range that a sound model can leave; an unscaled fp8 saturates.
    const limit = narrow === F16 ? F16.largest : BF16.largest;
    this.io.flagNonFinite(bits.gt(bitcast("u32", f32(limit))));
    this.#largest?.set(bitcast("f32", overColumn(bits)));
    const scale = this.#scale();
    return quads.map((quad) => {
      const values = fromCodes(k, narrow, this.#codesOf(narrow, quad));
      return scale ? values.mul(scale) : values;
    });
  }

  #scale(): F32 | undefined {
    return this.#largest && this.io.k.let("scale", this.#largest.div(E4M3.largest));
  }

  /** The values are from the last call of `rounded`. The owner of the first rows stores any scale. */
  store(rows: Rows, values: Quad): void {
    const { k, state } = this.io;
    const codes = this.#narrow ? this.#codesOf(this.#narrow, values) : k.let("bits", bitcast("vec4u", values));
    const halves = [codes.x.or(codes.y.shl(16)), codes.z.or(codes.w.shl(16))];
    const words = { f32: lanesOf(codes), f16: halves, bf16: halves, fp8: [packBytes(codes)] }[this.format];
    this.#eachWord(rows, (word, place) => state.store(place, words[word]));
    const scale = rows.least === 0 && this.#scale();
    if (scale) k.if(rows.first.eq(0), () => state.store(this.#scalePlace, bitcast("u32", scale)));
  }
}
