/** A seeded generator. The seed is text, so that a case's id is its seed. */
export class Random {
  #state = 0x811c9dc5;

  constructor(seed: string) {
    for (let i = 0; i < seed.length; i++) this.#state = Math.imul(this.#state ^ seed.charCodeAt(i), 0x01000193);
  }

  /** In [0, 1), by SplitMix32. */
  uniform(): number {
    this.#state = (this.#state + 0x9e3779b9) | 0;
    let bits = Math.imul(this.#state ^ (this.#state >>> 16), 0x21f0aaad);
    bits = Math.imul(bits ^ (bits >>> 15), 0x735a2d97);
    return ((bits ^ (bits >>> 15)) >>> 0) / 2 ** 32;
  }

  /** Bell-shaped, with mean 0 and variance 1. It takes no logarithm, whose last bit differs between engines. */
  normal(): number {
    return 2 * (this.uniform() + this.uniform() + this.uniform()) - 3;
  }

  below(count: number): number {
    return Math.floor(this.uniform() * count);
  }

  pick<T>(choices: readonly T[]): T {
    return choices[this.below(choices.length)];
  }

  /** The numbers below `count`, in any order. */
  permutation(count: number): number[] {
    const keys = Array.from({ length: count }, () => this.uniform());
    return [...keys.keys()].sort((a, b) => keys[a] - keys[b]);
  }
}
