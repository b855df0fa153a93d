import type { Rope } from "@plumbline/ir";
import type { Settings } from "../../formats/settings.js";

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
  /** How many pairs turn with an image's time, its rows and its columns. Text has the same position on all three. */
  readonly sections?: readonly number[];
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

/** Qwen's own, for a file that states none. */
const USUAL_SECTIONS = [11, 11, 10];

export function readSections(settings: Settings, key: string): readonly number[] {
  const sections = settings.get(key) ?? USUAL_SECTIONS;
  const isValid =
    Array.isArray(sections) && sections.length >= 3 && sections.every((each) => Number.isInteger(each) && each >= 0);
  if (!isValid) throw settings.invalid(key, "three whole numbers");
  return sections.slice(0, 3);
}

export function ropeOf(settings: RopeSettings): Rope {
  const { headDim, pairing, magnitude, rotated, base, scaling, divisors, sections } = settings;
  const frequencies = Array.from({ length: rotated / 2 }, (_, pair) => {
    const plain = base ** ((-2 * pair) / rotated);
    const share = scaling ? slowedShare(scaling, pair, plain, settings) : 0;
    const scaled = plain * (1 - share + share / (scaling?.factor ?? 1));
    // Models are trained with f32 frequencies, and the difference grows with the position.
    return Math.fround(scaled / (divisors?.[pair] ?? 1));
  });
  // The axes take turns over the pairs, and time has those that are left.
  const axes = sections && frequencies.map((_, pair) => (pair < 3 * sections[pair % 3] ? pair % 3 : 0));
  return { headDim, pairing, frequencies, ...(axes && { axes }), magnitude };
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
