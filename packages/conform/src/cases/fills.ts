import type { Random } from "./random.js";

/** How many different rows an input has of each fill. */
export const ROWS_PER_FILL = 32;

type Filler = (random: Random, column: number, row: number, width: number) => number;

/** The first and last columns, and one on each side of a block's edge that moves along with the row. */
function isEdge(column: number, row: number, width: number): boolean {
  const edge = 32 * Math.ceil((row * width) / ROWS_PER_FILL / 32);
  return [0, edge - 1, edge, width - 1].includes(column);
}

/**
 * A bound grows with the size and number of a sum's terms. Dense rows therefore hide small faults in a long sum:
 * `sparse` rows expose a loss of precision, and the `comb` rows, which cover every column between them, a lost term.
 * Sums of small `integers` do not round, so they must match exactly.
 */
const FILLERS = {
  normal: (random) => random.normal(),
  outliers: (random) => random.normal() * (random.below(24) === 0 ? 100 : 0.1),
  zero: () => 0,
  tiny: (random) => random.normal() * 1e-12,
  /** Past the range of f16. */
  huge: (random) => random.normal() * 1e5,
  /** A mean far larger than the spread. */
  shifted: (random) => random.normal() + 40,
  sparse: (random, column, row, width) => (isEdge(column, row, width) ? random.normal() : 0),
  comb: (random, column, row) => (column % ROWS_PER_FILL === row ? random.pick([-1, 1]) * (1 + random.uniform()) : 0),
  integers: (random) => random.pick([-3, -2, -1, 1, 2, 3]),
} satisfies Record<string, Filler>;

export type Fill = keyof typeof FILLERS;
export const FILLS = Object.keys(FILLERS) as Fill[];

/** An input table: every fill's rows, one fill after the other. */
export function filledTable(random: Random, width: number): Float32Array {
  const table = new Float32Array(FILLS.length * ROWS_PER_FILL * width);
  for (let token = 0; token < FILLS.length * ROWS_PER_FILL; token++) {
    const filler: Filler = FILLERS[FILLS[Math.floor(token / ROWS_PER_FILL)]];
    for (let column = 0; column < width; column++) {
      table[token * width + column] = filler(random, column, token % ROWS_PER_FILL, width);
    }
  }
  return table;
}

/** Tokens that select rows of a fill from any input table. None comes twice before all have come. */
export function tokensOf(random: Random, fill: Fill, count: number): number[] {
  const rounds = Array.from({ length: Math.ceil(count / ROWS_PER_FILL) }, () => random.permutation(ROWS_PER_FILL));
  return rounds.flatMap((rows) => rows.map((row) => FILLS.indexOf(fill) * ROWS_PER_FILL + row)).slice(0, count);
}
