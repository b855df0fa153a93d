import { decodeValues } from "@plumbline/codecs";
import type { Weight } from "@plumbline/ir";
import type { WeightReader } from "../../backend/backend.js";
import type { WeightRows } from "../../reference/op.js";

/** The few weight rows that the reference needs, read again from the checkpoint: so the upload is checked too. */
export class WeightSample {
  readonly #rows = new Map<string, Float32Array>();

  constructor(private readonly read: WeightReader) {}

  readonly row: WeightRows = ({ name }, row) => this.#rows.get(`${row} ${name}`) as Float32Array;

  /** Reads each run of consecutive rows in one piece, and all the runs at the same time. */
  async fetch(weight: Weight, rows: readonly number[]): Promise<void> {
    const missing = new Set(rows.filter((row) => !this.row(weight, row)));
    const readRun = async (first: number): Promise<void> => {
      let count = 1;
      while (missing.has(first + count)) count++;
      const values = decodeValues(weight.format, await this.read(weight, first, count));
      for (let i = 0; i < count; i++) {
        this.#rows.set(`${first + i} ${weight.name}`, values.subarray(i * weight.columns, (i + 1) * weight.columns));
      }
    };
    await Promise.all([...missing].filter((row) => !missing.has(row - 1)).map(readRun));
  }
}
