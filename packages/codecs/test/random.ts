/** Seeded draws, uniform from 0 up to 1. */
function uniform(seed: number): () => number {
  let state = seed * 7919 + 1;
  return () => {
    state = (state * 48271) % 2147483647;
    return state / 2147483647;
  };
}

export function gaussian(length: number, seed: number, deviation = 1): Float32Array {
  const next = uniform(seed);
  const draw = (): number => Math.sqrt(-2 * Math.log(next())) * Math.cos(2 * Math.PI * next());
  return Float32Array.from({ length }, () => deviation * draw());
}
