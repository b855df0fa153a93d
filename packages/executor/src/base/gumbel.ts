/** Multipliers of the "lowbias32" integer hash. The GPU's sampler uses the same ones. */
export const MIX = [0x7feb352d, 0x846ca68b] as const;

export function mix(value: number): number {
  let x = Math.imul(value ^ (value >>> 16), MIX[0]);
  x = Math.imul(x ^ (x >>> 15), MIX[1]);
  return (x ^ (x >>> 16)) >>> 0;
}

/** Keys one draw. `position` is that of the row whose logits are sampled. */
export function drawKey(seed: number, position: number): number {
  return mix(mix(seed) + position);
}

/** 23 random bits for a token: few enough that the uniform number they stand for is exact in f32. */
export function drawBits(key: number, token: number): number {
  return mix(mix(token) ^ key) >>> 9;
}

/**
 * Gumbel noise that rises with `bits`. The generator has no state, so a stream that moves to another backend, or is
 * batched with others, draws the same numbers.
 */
export function gumbelOf(bits: number): number {
  return -Math.log(-Math.log((bits + 0.5) / 2 ** 23));
}
