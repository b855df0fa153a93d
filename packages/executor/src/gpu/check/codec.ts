// The host's codec for any `CodedRows`. It knows no layout: places come from the one that the kernels index by.
import { decodeValues, encodeValues } from "@plumbline/codecs";
import { E4M3, encodeMinifloat } from "@plumbline/codecs/internal";
import { isOp } from "@plumbline/ir";
import type { PlannedNode, Stage } from "../../plan/plan.js";
import { ActivationLayout, LOW_BITS } from "../layouts/activations.js";
import type { CodedRows } from "../layouts/strided.js";
import type { Piece } from "../runner.js";
import type { Actual } from "./mismatch.js";

type Format = CodedRows["codes"];
type Bits = Uint8Array | Uint16Array | Uint32Array;

const BITS = { f32: Uint32Array, f16: Uint16Array, bf16: Uint16Array, fp8: Uint8Array, int8: Uint8Array };

function bitsOf(format: Format, values: Float32Array): Bits {
  if (format === "int8") return new Uint8Array(new Int8Array(values).buffer);
  // `getCodec` would bring every codec into a page.
  if (format === "fp8") return encodeMinifloat(E4M3, values, new Uint8Array(values.length), "native");
  const bytes = encodeValues(format, values);
  return new BITS[format](bytes.buffer as ArrayBuffer, bytes.byteOffset, values.length);
}

function valuesOf(format: Format, { buffer }: Bits): Float32Array {
  if (format === "int8") return new Float32Array(new Int8Array(buffer));
  if (format === "f32") return new Float32Array(buffer);
  return decodeValues(format === "fp8" ? "f8_e4m3" : format, new Uint8Array(buffer));
}

/** The codes or the scales. A row's places are those of row 0, moved on. */
class Plane {
  readonly #places: Uint32Array;
  /** Each run of this many columns shares a place, as those of a scale do. */
  #run: number;

  constructor(
    readonly format: Format,
    width: number,
    private readonly at: (row: number, column: number) => number,
  ) {
    this.#places = new Uint32Array(width);
    this.#run = width;
    for (let column = 0; column < width; column++) {
      this.#places[column] = at(0, column);
      if (column % this.#run > 0 && this.#places[column] !== this.#places[column - 1])
        this.#run = this.#run === width ? column : 1;
    }
  }

  #view(data: ArrayBuffer, row: number): Bits {
    return new BITS[this.format](data).subarray(this.at(row, 0) - this.#places[0]);
  }

  /** For each column, a number that follows from its place alone. */
  map(row: number, make: (place: number) => number): Float32Array {
    const shift = this.at(row, 0) - this.#places[0];
    return new Float32Array(this.#places.length).map((_, column) => make(shift + this.#places[column]));
  }

  write(data: ArrayBuffer, row: number, bits: Bits): void {
    const [view, places, run] = [this.#view(data, row), this.#places, this.#run];
    for (let i = 0; i < places.length; i += run) view[places[i]] = bits[i];
  }

  read(data: ArrayBuffer, row: number, columns: readonly number[]): Float32Array {
    const [view, places] = [this.#view(data, row), this.#places];
    const bits = new BITS[this.format](columns.length);
    for (let i = 0; i < bits.length; i++) bits[i] = view[places[columns[i]]];
    return valuesOf(this.format, bits);
  }
}

export class RowCodec {
  readonly #codes: Plane;
  readonly #high: Plane | undefined;
  readonly #scales: Plane | undefined;

  constructor({ width, codes, codeAt, highAfter, scales }: CodedRows) {
    this.#codes = new Plane(codes, width, codeAt);
    this.#high = highAfter ? new Plane(codes, width, (row, column) => codeAt(row, column) + highAfter) : undefined;
    this.#scales = scales && new Plane(scales.format, width, scales.at);
  }

  /**
   * `scale` is that of every value, or follows from a scale's place. The format must hold each value over its scale
   * exactly. With one scale, a row that is given more than once is encoded once.
   */
  encode(data: ArrayBuffer, rows: readonly Float32Array[], scale: number | ((place: number) => number)): void {
    const encoded = new Map<Float32Array, [Plane, Bits][]>();
    const inBits = (plane: Plane, values: Float32Array): [Plane, Bits] => [plane, bitsOf(plane.format, values)];
    const encodeRow = (values: Float32Array, row: number): [Plane, Bits][] => {
      if (!this.#scales) return [inBits(this.#codes, values)];
      const scales =
        typeof scale === "number" ? new Float32Array(values.length).fill(scale) : this.#scales.map(row, scale);
      const codes = values.map((value, column) => value / scales[column]);
      if (!this.#high) return [inBits(this.#codes, codes), inBits(this.#scales, scales)];
      const [low, high] = [codes.map((code) => code & (2 ** LOW_BITS - 1)), codes.map((code) => code >> LOW_BITS)];
      return [inBits(this.#codes, low), inBits(this.#high, high), inBits(this.#scales, scales)];
    };
    for (const [row, values] of rows.entries()) {
      const planes = encoded.get(values) ?? encodeRow(values, row);
      if (typeof scale === "number") encoded.set(values, planes);
      for (const [plane, bits] of planes) plane.write(data, row, bits);
    }
  }

  reader(data: ArrayBuffer, row: number): Actual {
    return (columns) => this.#decode(data, row, columns);
  }

  /** In f64, so that a code times its scale is exact. */
  #decode(data: ArrayBuffer, row: number, columns: readonly number[]): Float32Array | Float64Array {
    const codes = this.#codes.read(data, row, columns);
    if (!this.#scales) return codes;
    const scales = this.#scales.read(data, row, columns);
    const high = this.#high?.read(data, row, columns);
    const values = new Float64Array(codes);
    for (let i = 0; i < values.length; i++) values[i] = (values[i] + (high ? high[i] << LOW_BITS : 0)) * scales[i];
    return values;
  }
}

/** A codec lists the place of every column, which is slow for rows as wide as a vocabulary. */
const codecs = new WeakMap<Stage, Map<string, RowCodec>>();

/** Where this many of a node's rows lie in a stage, and their codec. */
export function storedAs(node: PlannedNode, stage: Stage, rows: number): { piece: Piece; codec: RowCodec } {
  const format = isOp(node, "act_quant") ? node.pipeline.output : "f32";
  const layout = new ActivationLayout(format, stage.maxRows, node.width);
  const known = codecs.get(stage) ?? new Map<string, RowCodec>();
  const key = `${format} ${node.width}`;
  const codec = known.get(key) ?? new RowCodec(layout.rows);
  codecs.set(stage, known.set(key, codec));
  return { piece: { value: node.name, offset: 0, bytes: layout.bytesOf(rows) }, codec };
}
