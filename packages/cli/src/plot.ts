export interface Point {
  readonly mark: string;
  readonly x: number;
  /** Positive, since its axis is logarithmic. */
  readonly y: number;
}

const WIDTH = 56;
const HEIGHT = 12;

/** Where each value lies between `least` and the greatest, in whole steps. */
function places(values: readonly number[], steps: number, least = Math.min(...values)): number[] {
  const greatest = Math.max(...values);
  return values.map((value) => Math.round((steps - 1) * ((value - least) / (greatest - least) || 0)));
}

/** A scatter plot in text, with a linear x from 0 and a logarithmic y. Points that meet are marked `*`. */
export function plot(points: readonly Point[], showX: (x: number) => string, showY: (y: number) => string): string[] {
  const [xs, ys] = [points.map(({ x }) => x), points.map(({ y }) => y)];
  const [columns, rows] = [places(xs, WIDTH, 0), places(ys.map(Math.log), HEIGHT)];
  const grid = Array.from({ length: HEIGHT }, () => Array<string>(WIDTH).fill(" "));
  for (const [index, { mark }] of points.entries()) {
    const cells = grid[rows[index]];
    cells[columns[index]] = cells[columns[index]] === " " ? mark : "*";
  }

  const ticks = grid.map((_, row) => (rows.includes(row) ? showY(ys[rows.indexOf(row)]) : ""));
  const margin = Math.max(...ticks.map(({ length }) => length));
  const lines = grid.map((cells, row) => `${ticks[row].padStart(margin)} ${ticks[row] ? "┤" : "│"} ${cells.join("")}`);
  return [
    ...lines.reverse().map((line) => line.trimEnd()),
    `${" ".repeat(margin)} └${"─".repeat(WIDTH + 1)}`,
    `${" ".repeat(margin + 3)}0${showX(Math.max(...xs)).padStart(WIDTH - 1)}`,
  ];
}
