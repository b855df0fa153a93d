import type { Rope } from "@plumbline/ir";

export interface Yarn {
  readonly type: "yarn";
  readonly factor: number;
  readonly originalContext: number;
  readonly betaFast: number;
  readonly betaSlow: number;
  /** Whether the ends of the ramp are rounded outwards to whole pairs. */
  readonly truncate: boolean;
}

export interface Llama3Scaling {
  readonly type: "llama3";
  readonly factor: number;
  readonly originalContext: number;
  readonly lowFactor: number;
  readonly highFactor: number;
}

export type RopeScaling = { readonly type: "linear"; readonly factor: number } | Yarn | Llama3Scaling;

export interface RopeSettings extends Pick<Rope, "headDim" | "pairing" | "magnitude"> {
  /** How many of a head's dimensions turn. */
  readonly rotated: number;
  readonly base: number;
  readonly scaling?: RopeScaling;
  /** One for each pair. */
  readonly divisors?: Float32Array;
  /** LongRoPE's other divisors, for a context longer than `past`. */
  readonly long?: { readonly past: number; readonly divisors: Float32Array };
}

export function yarnMagnitude(factor: number, weight = 1): number {
  return factor <= 1 ? 1 : 0.1 * weight * Math.log(factor) + 1;
}

function ramp(value: number, from: number, to: number): number {
  return Math.min(1, Math.max(0, (value - from) / (to - from || 0.001)));
}

/** How far a pair is slowed: 0 keeps its frequency, and 1 divides it by the whole factor. */
function slowedShare(scaling: RopeScaling, pair: number, frequency: number, { rotated, base }: RopeSettings): number {
  switch (scaling.type) {
    case "linear":
      return 1;
    case "llama3": {
      const turns = (scaling.originalContext * frequency) / (2 * Math.PI);
      return 1 - ramp(turns, scaling.lowFactor, scaling.highFactor);
    }
    case "yarn": {
      const pairThatTurns = (turns: number): number =>
        (rotated * Math.log(scaling.originalContext / (turns * 2 * Math.PI))) / (2 * Math.log(base));
      const [fast, slow] = [pairThatTurns(scaling.betaFast), pairThatTurns(scaling.betaSlow)];
      const [from, to] = scaling.truncate ? [Math.floor(fast), Math.ceil(slow)] : [fast, slow];
      return ramp(pair, Math.max(from, 0), Math.min(to, rotated - 1));
    }
  }
}

export function ropeOf(settings: RopeSettings): Rope {
  const { headDim, pairing, magnitude, rotated, base, scaling, divisors } = settings;
  const frequencies = Array.from({ length: rotated / 2 }, (_, pair) => {
    const plain = base ** ((-2 * pair) / rotated);
    const share = scaling ? slowedShare(scaling, pair, plain, settings) : 0;
    const scaled = plain * (1 - share + share / (scaling?.factor ?? 1));
    // Models are trained with f32 frequencies, and the difference grows with the position.
    return Math.fround(scaled / (divisors?.[pair] ?? 1));
  });
  return { headDim, pairing, frequencies, magnitude };
}

/** Cached keys cannot be turned again, so the context chooses LongRoPE's divisors, and not a sequence's length. */
export function ropeFor(context: number, settings: RopeSettings): RopeSettings {
  const { long } = settings;
  return long && context > long.past ? { ...settings, divisors: long.divisors } : settings;
}

/** YaRN is often switched on by hand, in a config whose stated context stays the original one. */
export function extendedContext(stated: number, scaling?: RopeScaling): number {
  return scaling?.type === "yarn" ? Math.max(stated, Math.floor(scaling.originalContext * scaling.factor)) : stated;
}
