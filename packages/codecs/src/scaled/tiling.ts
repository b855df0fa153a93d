import type { Granularity } from "@plumbline/vocab/internal";

/** A matrix cut into tiles that each share a scale. Tiles are counted row by row; those at the edges may be smaller. */
export class Tiling {
  readonly count: number;
  readonly #rows: number;
  readonly #columns: number;
  readonly #height: number;
  readonly #width: number;
  readonly #across: number;

  constructor(granularity: Granularity, values: number, columns: number) {
    this.#rows = values / columns;
    this.#columns = columns;
    [this.#height, this.#width] = tileShape(granularity, this.#rows, columns);
    this.#across = Math.ceil(columns / this.#width);
    this.count = Math.ceil(this.#rows / this.#height) * this.#across;
  }

  /** Calls `visit` for each run of values, from `start` up to `end`, that lies in one tile. */
  forEachRun(visit: (tile: number, start: number, end: number) => void): void {
    for (let row = 0; row < this.#rows; row++) {
      const rowEnd = (row + 1) * this.#columns;
      let tile = Math.floor(row / this.#height) * this.#across;
      for (let start = row * this.#columns; start < rowEnd; start += this.#width) {
        visit(tile++, start, Math.min(start + this.#width, rowEnd));
      }
    }
  }
}

function tileShape(granularity: Granularity, rows: number, columns: number): [number, number] {
  if (granularity === "tensor") return [Math.max(rows, 1), columns];
  // A row of activations is a token, and a row of weights is an output channel.
  if (granularity === "token" || granularity === "channel") return [1, columns];
  if (granularity.startsWith("g")) return [1, Number(granularity.slice("g".length))];
  const [height, width] = granularity.slice("block".length).split("x");
  return [Number(height), Number(width)];
}
