// A head's logit is the sum of two products (see int15.ts), of which the second is about a hundredth. By Cauchy–Schwarz
// it is at most the length of the low bytes times that of the weights. So if only a greedy sampler reads the logits, a
// tile that cannot reach the highest so far needs no second product. The token is the same.

import type { NodeOf, Weight } from "@plumbline/ir";
import { type OpWith, yieldsTokens } from "@plumbline/ir/internal";
import { stepValue } from "@plumbline/vocab";
import type { PlannedNode } from "../../plan/plan.js";
import type { Batch, Row } from "../context/batch.js";
import { cell, type Site } from "../context/site.js";
import { TILE_ROWS, tileBytes, tileCount } from "../tiling.js";
import { quantizedRowBytes } from "../values.js";
import type { Address } from "../wasm.js";
import { lowLength, PRODUCTS_BYTES, takesLowBytes } from "./int15.js";
import type { ColumnTask } from "./kernel.js";

/** Columns that are screened together, while their weights are in the cache. */
const RUN = 8192;
/** Covers the rounding of the product and of both lengths. */
const MARGIN = 1.01;
/** Second products cost more singly, so screening pays only while fewer tiles than this need one. */
const BREAK_EVEN = 1 / 4;
/** What screening may lose, for each tile, on trying again. */
const ALLOWANCE = 1 / 128;

/** Of each tile's longest row, found when it is first screened. A head is bound apart for few rows and for many. */
const knownLengths = new WeakMap<Weight, Float32Array>();

/** What one thread knows of a row in this step. */
interface Contest {
  readonly logits: Float32Array;
  readonly low: Address;
  readonly lowLength: number;
  highest: number;
}

function takesHighest({ span: { sampling, penalties, biases, allowed } }: Row): boolean {
  return sampling.temperature === 0 && !penalties && !biases && !allowed;
}

/** `whole` computes every logit in full. */
export function screened(node: PlannedNode & NodeOf<OpWith<"dense">>, site: Site, whole: ColumnTask): ColumnTask {
  const { name, weight, pipeline, bias } = node;
  const isSplit = stepValue(pipeline, "act")?.format === "int15/g32" && takesLowBytes(weight, site);
  if (!isSplit || bias || !site.readersOf(name).every(yieldsTokens)) return whole;

  const { wasm, bank } = site;
  const { columns } = weight;
  const [multiply, expand] = [site.kernelFor("int8_times", weight), site.kernelFor("expand", weight)];
  const [y, x, tiles] = [site.place(name), site.place(node.inputs[0]), site.tiles(weight)];
  const [bytesPerTile, xStride] = [tileBytes(weight), quantizedRowBytes(columns)];
  const [products, scratch] = [bank.scratch, bank.scratch + PRODUCTS_BYTES];
  const lengths = knownLengths.get(weight) ?? new Float32Array(tileCount(weight.rows));
  knownLengths.set(weight, lengths);
  const mostCredit = lengths.length / 8;
  let credit = mostCredit;
  let current: Batch | undefined;
  let contests: Contest[] = [];

  const measure = (tile: number): number => {
    expand(products, tiles + tile * bytesPerTile, columns);
    return wasm.longestRow(products, columns);
  };

  /** None, if any logit may count. */
  const contestsOf = ({ step, [node.rows]: rows }: Batch): Contest[] =>
    (step.read.includes(name) || !rows.every(takesHighest) ? [] : rows).map((_, row) => {
      const low = x.at + (rows.length + row) * xStride;
      const logits = bank.floats(cell(y, row), weight.rows);
      return { logits, low, lowLength: MARGIN * lowLength(bank, low, columns), highest: -Infinity };
    });

  /** Completes the tiles that may have the highest logit, and returns how many they were. */
  const complete = (contest: Contest, first: number, end: number): number => {
    const { logits, low, lowLength } = contest;
    let completed = 0;
    for (let column = first; column < end; column += TILE_ROWS) {
      const tile = column / TILE_ROWS;
      const last = Math.min(end, column + TILE_ROWS);
      lengths[tile] ||= measure(tile);
      const reach = lowLength * lengths[tile];
      let hopeless = column;
      while (hopeless < last && Math.fround(logits[hopeless] + reach) < contest.highest) hopeless++;
      if (hopeless === last) continue;
      const at = logits.byteOffset + 4 * column;
      multiply(products, 0, low, 1, tiles + tile * bytesPerTile, columns, last - column, scratch);
      wasm.binary_add(at, at, products, last - column);
      for (let each = column; each < last; each++) contest.highest = Math.max(contest.highest, logits[each]);
      completed++;
    }
    return completed;
  };

  return (batch, rows, first, count) => {
    if (batch !== current) [current, contests] = [batch, contestsOf(batch)];
    if (contests.length === 0) return whole(batch, rows, first, count);
    for (let column = first; column < first + count; column += RUN) {
      const width = Math.min(RUN, first + count - column);
      if (credit < 0) {
        whole(batch, rows, column, width);
        credit += ALLOWANCE * tileCount(width);
        continue;
      }
      const tile = tiles + (column / TILE_ROWS) * bytesPerTile;
      multiply(cell(y, 0, column), y.rowBytes, x.at, rows, tile, columns, width, scratch);
      for (const contest of contests) credit -= complete(contest, column, column + width) / rows;
      credit = Math.min(mostCredit, credit + BREAK_EVEN * tileCount(width));
    }
  };
}
