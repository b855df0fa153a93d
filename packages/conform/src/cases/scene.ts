import { encodeValues, storageOf } from "@plumbline/codecs";
import type { WeightReader } from "@plumbline/executor";
import * as ir from "@plumbline/ir";
import { BLOCK_FORMATS, DECODE_ONLY_FORMATS } from "@plumbline/vocab";
import { CARRIER_FORMATS } from "@plumbline/vocab/internal";
import { isDecodeOnly, randomBlocks } from "./blocks.js";
import { filledTable } from "./fills.js";
import type { Random } from "./random.js";

/** As GPTQ and AWQ, compressed-tensors and MLX are carried: one for each of the CPU's kernels for them. */
const INTEGER_FORMATS = ["int4z_f16_128", "int4_bf16_32", "int4b_bf16_64", "int8b_f16_64"] as const;

export const WEIGHT_FORMATS: readonly ir.WeightFormat[] = [
  "f32",
  "f16",
  "bf16",
  ...BLOCK_FORMATS,
  ...CARRIER_FORMATS,
  ...DECODE_ONLY_FORMATS,
  ...INTEGER_FORMATS,
];

/** A taller matrix repeats its rows. The period is prime, so a row that is out by whole tiles is still another row. */
const DISTINCT_ROWS = 251;

/** Makes a graph's inputs and weights, and serves their bytes. */
export class Scene {
  readonly graph = new ir.GraphBuilder();
  readonly #stored = new Map<string, { readonly bytes: Uint8Array; readonly rowBytes: number }>();

  constructor(readonly random: Random) {}

  readonly read: WeightReader = async ({ name }, firstRow, rowCount) => {
    const { bytes, rowBytes } = this.#stored.get(name) as { bytes: Uint8Array; rowBytes: number };
    const rows = new Uint8Array(rowCount * rowBytes);
    for (let row = 0; row < rowCount; row++) {
      const start = ((firstRow + row) * rowBytes) % bytes.length;
      rows.set(bytes.subarray(start, start + rowBytes), row * rowBytes);
    }
    return rows;
  };

  /** A weight with these values, repeated if there are more `rows` than they fill. */
  weight(format: ir.WeightFormat, columns: number, values: ArrayLike<number>, rows?: number): ir.Weight {
    return this.stored(format, columns, encodeValues(format, Float32Array.from(values)), rows);
  }

  /** Likewise, from rows as they are stored: for a format that is only decoded. */
  stored(format: ir.WeightFormat, columns: number, bytes: Uint8Array, rows?: number): ir.Weight {
    const name = `weight${this.#stored.size}`;
    const { blockValues, blockBytes } = storageOf(format);
    const rowBytes = (columns / blockValues) * blockBytes;
    this.#stored.set(name, { bytes, rowBytes });
    return { name, format, rows: rows ?? bytes.length / rowBytes, columns };
  }

  /** Rows of any fill: a step's tokens choose among them. */
  input(width: number): ir.Value {
    return ir.embed(this.graph, this.weight("f32", width, filledTable(this.random, width)));
  }

  /** Token n gives row n. */
  given(...rows: readonly (readonly number[])[]): ir.Value {
    return ir.embed(this.graph, this.weight("f32", rows[0].length, rows.flat()));
  }

  /** Spread and centre change every 16 values, so that every bit of a format's scales and offsets is used. */
  matrix(format: ir.WeightFormat, rows: number, columns: number, size = 1): ir.Weight {
    const { random } = this;
    if (isDecodeOnly(format)) {
      const blocks = randomBlocks(
        random,
        format,
        Math.min(rows, DISTINCT_ROWS) * columns,
        (2 * size) / Math.sqrt(columns),
      );
      return this.stored(format, columns, blocks, rows);
    }
    const values = new Float32Array(Math.min(rows, DISTINCT_ROWS) * columns);
    for (let start = 0; start < values.length; start += 16) {
      const spread = ((0.2 + random.uniform()) * size) / Math.sqrt(columns);
      const centre = random.normal() / 2;
      const run = values.subarray(start, start + 16);
      for (let i = 0; i < run.length; i++) run[i] = (random.normal() + centre) * spread;
    }
    return this.weight(format, columns, values, rows);
  }

  vector(length: number, centre = 0): ir.Weight {
    const values = Array.from({ length }, () => centre + this.random.normal() / 4);
    return this.weight("f32", length, values);
  }

  /** A matmul of `x` with a new matrix. */
  linear(x: ir.Value, format: ir.WeightFormat, width: number, biased = false): ir.Value {
    const weight = this.matrix(format, width, x.width);
    return ir.linear(x, { weight, ...(biased && { bias: this.vector(width) }) }, "o");
  }

  norm(length: number): ir.Norm {
    return { weight: this.vector(length, 1), epsilon: 1e-5 };
  }
}

/** Turns the first `turned` dimensions of each head. */
export function ropeOf(headDim: number, pairing: ir.Rope["pairing"], turned = headDim, magnitude = 1): ir.Rope {
  const pairs = Math.floor(turned / 2);
  const frequencies = Array.from({ length: pairs }, (_, pair) => 10_000 ** (-pair / pairs));
  return { headDim, pairing, frequencies, magnitude };
}
