import type fc from "fast-check";

/** Random choices, from fast-check's seeded generator. */
export class Dice {
  readonly #random: fc.Random;

  constructor(random: fc.Random) {
    this.#random = random;
  }

  /** Both ends are included. */
  between(least: number, most: number): number {
    return this.#random.nextInt(least, most);
  }

  oneIn(odds: number): boolean {
    return this.between(1, odds) === 1;
  }

  pick<T>(choices: readonly T[]): T {
    return choices[this.between(0, choices.length - 1)];
  }

  /** A third are edges, a third small, and a third any 32 bits. */
  word(): number {
    if (this.oneIn(3)) return this.pick(EDGE_WORDS);
    return this.oneIn(2) ? this.between(-9, 40) >>> 0 : this.between(-(2 ** 31), 2 ** 31 - 1) >>> 0;
  }

  /** Of modest size, so that a few products in a row do not overflow. */
  float(): number {
    if (this.oneIn(3)) return this.pick(EDGE_FLOATS);
    return Math.fround((this.#random.nextDouble() * 2 - 1) * 2 ** this.between(-3, 5));
  }
}

export const EDGE_WORDS: readonly number[] = [
  0,
  1,
  2,
  31,
  32,
  33,
  0xffff,
  2 ** 24 + 1,
  2 ** 31 - 1,
  2 ** 31,
  2 ** 32 - 1,
];
const EDGE_FLOATS = [0, 1, -1, 2, 3, 0.5, -0.5, 1.5, 2.5, -2.5, 255];
