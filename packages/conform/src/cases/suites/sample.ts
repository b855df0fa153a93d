import { LAST_SAMPLED, type Sampling, type Span } from "@plumbline/executor/backends";
import { GREEDY } from "@plumbline/executor/internal";
import { argmax, embed, outputRows, sample, type Value } from "@plumbline/ir";
import { cases } from "../define.js";
import type { Random } from "../random.js";
import type { Scene } from "../scene.js";
import { spanOf } from "../steps.js";

const SETTINGS = {
  greedy: { temperature: 0 },
  cold: { temperature: 0.05 },
  warm: { temperature: 1 },
  hot: { temperature: 8 },
  top_1: { temperature: 2, topK: 1 },
  top_2: { temperature: 8, topK: 2 },
  top_5: { temperature: 8, topK: 5 },
  top_many: { temperature: 1, topK: 1e6 },
  top_p: { temperature: 1.5, topP: 0.6 },
  top_p_small: { temperature: 1, topP: 0.01 },
  min_p: { temperature: 2, minP: 0.3 },
  all: { temperature: 3, topK: 40, topP: 0.5, minP: 0.05 },
} satisfies Record<string, Partial<Sampling>>;

const NAMES = Object.keys(SETTINGS) as (keyof typeof SETTINGS)[];

/** Row n of the table of logits is of kind n modulo their count. */
const LOGITS = {
  spread: (random) => 3 * random.normal(),
  ties: (random) => random.below(8) - 4,
  zeros: (random) => random.pick([-0, 0, -1]),
  negative: (random) => random.normal() - 1000,
  /** The likeliest tokens are the last ones. */
  rising: (random, token, vocabulary) => Math.max(token - vocabulary, -30) + random.uniform(),
} satisfies Record<string, (random: Random, token: number, vocabulary: number) => number>;

const KINDS = Object.keys(LOGITS) as (keyof typeof LOGITS)[];
const TABLE_ROWS = 5 * KINDS.length;

function sampled(vocabulary: number, scene: Scene, choose = sample): Value {
  const logits = Float32Array.from({ length: TABLE_ROWS * vocabulary }, (_, index) => {
    const kind = KINDS[Math.floor(index / vocabulary) % KINDS.length];
    return LOGITS[kind](scene.random, index % vocabulary, vocabulary);
  });
  // Any token that is sampled can be fed back, where the table is small enough for that.
  const rows = vocabulary < 1000 ? Math.max(vocabulary, TABLE_ROWS) : TABLE_ROWS;
  return choose(outputRows(embed(scene.graph, scene.weight("f32", vocabulary, logits, rows))));
}

function samplingOf(name: keyof typeof SETTINGS, random: Random): Sampling {
  return { ...GREEDY, ...SETTINGS[name], seed: random.below(2 ** 32) };
}

/**
 * Six contenders, the likeliest first, and many tokens with no chance. In f16, the odds of row 0 would all round
 * down and those of row 1 up, so such errors add up.
 */
function contenders(row: number): number[] {
  const odds = (token: number): number => 0.5 + (6 - token) / 64 + (row === 0 ? 0.45 : -0.45) * 2 ** -11;
  const gaps = [0, ...[1, 2, 3, 4, 5].map((token) => Math.log(odds(token))), ...new Array<number>(61).fill(-99)];
  return gaps.map((gap) => Math.fround(4.002 + gap));
}

/** Settings that keep the third contender, or drop it, by a margin a little wider than rounding can cross. */
function onEdge(row: number, by: "top_p" | "min_p", topK: number, keeps: boolean): Partial<Sampling> {
  const masses = contenders(row).map(Math.exp);
  const sum = (count: number): number => masses.slice(0, count).reduce((a, b) => a + b);
  const margin = keeps ? 1 + 2 ** -13 : 1 - 2 ** -13;
  if (by === "min_p") return { topK, minP: masses[2] / masses[0] / margin };
  return { topK, topP: (sum(2) / sum(topK || masses.length)) * margin };
}

function contendersOf(vocabulary: number): number[] {
  return [0, 1, 2, 3, 40, vocabulary - 2, vocabulary - 1];
}

function maskOf(tokens: readonly number[], vocabulary: number): Uint32Array {
  const mask = new Uint32Array(Math.ceil(vocabulary / 32));
  for (const token of tokens) mask[token >> 5] |= 1 << token;
  return mask;
}

export const sampleCases = [
  // The sampling settings must not count. The longer vocabulary spans chunks, and ends inside one.
  ...cases("argmax", {
    shapes: { vocabulary: [1, 67, 2051], limit: [TABLE_ROWS] },
    inputs: { logits: KINDS, rows: [1, 5], setting: ["greedy", "all"] },
    build: ({ vocabulary }, scene) => sampled(vocabulary, scene, argmax),
    script({ logits, rows, setting }, random) {
      const tokens = Array.from({ length: rows }, (_, row) => row * KINDS.length + KINDS.indexOf(logits));
      return [[{ ...spanOf(tokens), sampling: samplingOf(setting, random) }]];
    },
  }),
  ...cases("sample.settings", {
    shapes: { vocabulary: [67, 2051], limit: [8] },
    inputs: { setting: NAMES, logits: KINDS },
    build: ({ vocabulary }, scene) => sampled(vocabulary, scene),
    script({ setting, logits }, random) {
      const tokens = random.permutation(TABLE_ROWS).filter((row) => KINDS[row % KINDS.length] === logits);
      const sampling = samplingOf(setting, random);
      // A greedy row goes through whichever kernel its neighbours need.
      const greedy = spanOf([tokens[0]], { sequence: 1 });
      return [[spanOf(tokens.slice(1), { sampling, position: random.below(1000) }), greedy]];
    },
  }),
  ...cases("sample.edges", {
    shapes: { limit: [8] },
    inputs: { by: ["top_p", "min_p"], topK: [0, 3], keeps: [true, false], row: [0, 1] },
    build: (_, scene) => sample(outputRows(scene.given(contenders(0), contenders(1)))),
    script({ by, topK, keeps, row }, random) {
      const sampling = { ...samplingOf("warm", random), ...onEdge(row, by, topK, keeps) };
      return [[spanOf(new Array(8).fill(row), { sampling })]];
    },
  }),
  // Penalties that f32 holds exactly leave even a filter's edge in no doubt. The second step counts a token that only the backend knows.
  ...cases("sample.penalties", {
    shapes: { vocabulary: [67, 1091], limit: [8] },
    inputs: { penalty: ["repetition", "presence", "frequency", "all"], setting: ["greedy", "warm", "top_5"] },
    build({ vocabulary }, scene) {
      const logits = Float32Array.from({ length: 4 * vocabulary }, (_, index) => {
        const isLikely = contendersOf(vocabulary).includes(index % vocabulary);
        return isLikely ? (scene.random.below(8) + 1) * (index < 3 * vocabulary ? 0.5 : -0.5) : -64;
      });
      return sample(
        outputRows(embed(scene.graph, scene.weight("f32", vocabulary, logits, vocabulary < 1000 ? vocabulary : 4))),
      );
    },
    script({ vocabulary, penalty, setting }, random) {
      const amounts = { repetition: 4, presence: 1.75, frequency: 0.5 };
      const chosen =
        penalty === "all" ? amounts : { repetition: 1, presence: 0, frequency: 0, [penalty]: amounts[penalty] };
      const step = (position: number, tokens: (sequence: number) => number[]) =>
        [0, 1, 2, 3].map((sequence) => {
          const earlier = Array.from({ length: [0, 5, 300, 9][sequence] }, () =>
            random.pick(contendersOf(vocabulary).slice(sequence)),
          );
          const penalties = {
            ...chosen,
            earlier,
            window: [1, 4, 299, 7][sequence],
            answered: random.below(Math.min(earlier.length, 9) + 2),
          };
          const sampling = samplingOf(setting, random);
          const outputs = vocabulary < 1000 ? 1 : 2;
          return spanOf(tokens(sequence), {
            sequence,
            outputs,
            position,
            sampling,
            ...(sequence !== position && { penalties }),
          });
        });
      const first = step(0, (sequence) => [3 - sequence, sequence]);
      return vocabulary < 1000 ? [first, step(2, () => [LAST_SAMPLED])] : [first];
    },
  }),
  // A survey's list is longer than the shorter vocabulary. The longer one gives some hands of the GPU's kernel two deals.
  ...cases("sample.steering", {
    shapes: { vocabulary: [67, 2051], limit: [8] },
    inputs: { setting: ["greedy", "warm", "top_5", "top_p"], logits: KINDS },
    build: ({ vocabulary }, scene) => sampled(vocabulary, scene),
    script({ vocabulary, setting, logits }, random) {
      const tokens = random.permutation(TABLE_ROWS).filter((row) => KINDS[row % KINDS.length] === logits);
      const sampling = samplingOf(setting, random);
      const some = (count: number): number[] => random.permutation(vocabulary).slice(0, count);
      // Only whole logits take these with no rounding, which a filter's edge needs.
      const biases = some(logits === "ties" || setting === "warm" ? 40 : 0).map(
        (token) => [token, random.below(9) - 4] as const,
      );
      const spans: Partial<Span>[] = [
        {
          biases,
          allowed: maskOf(some(vocabulary >> 1), vocabulary),
          survey: { count: 20, of: "adjusted", among: maskOf(some(vocabulary >> 1), vocabulary) },
        },
        { biases, survey: { count: 80 } },
        {
          // One token has nearly all the mass, so the sum has no room for a rounded peak.
          ...(setting === "warm" && { biases: [[1, 40]] }),
          allowed: maskOf(some(3), vocabulary),
          survey: { count: setting === "warm" ? 0 : 5, of: "adjusted", among: maskOf(some(3), vocabulary) },
        },
      ];
      const stepOf = (steerings: Partial<Span>[], position: number): Span[] =>
        steerings.map((own, sequence) =>
          spanOf(tokens.slice(2 * sequence, 2 * sequence + 2), { sequence, position, sampling, ...own }),
        );
      // Brief surveys alone need none of the survey's launches.
      return [stepOf(spans, 0), stepOf([{}, { ...spans[0], survey: {} }], 2)];
    },
  }),
  // The longest lists, in the last row that there is room for.
  ...cases("sample.longest_list", {
    shapes: { vocabulary: [2051], limit: [1] },
    inputs: { logits: KINDS },
    build: ({ vocabulary }, scene) => sampled(vocabulary, scene),
    script: ({ vocabulary, logits }, random) => {
      const among = maskOf(random.permutation(vocabulary).slice(0, 100), vocabulary);
      return [[spanOf([KINDS.indexOf(logits)], { survey: { count: 80, among } })]];
    },
  }),
  // More chunks of logits than a workgroup has threads.
  ...cases("sample.large", {
    shapes: { vocabulary: [263_000], limit: [2] },
    inputs: { setting: ["greedy", "top_5", "top_p"] },
    build: ({ vocabulary }, scene) => sampled(vocabulary, scene),
    script: ({ setting }, random) => [
      [
        spanOf([0, 3], {
          sampling: samplingOf(setting, random),
          ...(setting === "greedy" && { survey: { count: 5 } }),
        }),
      ],
    ],
  }),
  // Sequences with different settings share a step, and each then goes on from its own token.
  ...cases("sample.feedback", {
    shapes: { vocabulary: [67], limit: [8] },
    inputs: { setting: NAMES },
    build: ({ vocabulary }, scene) => sampled(vocabulary, scene),
    script({ setting }, random) {
      const samplings = [setting, "greedy" as const, "hot" as const].map((name) => samplingOf(name, random));
      const step = (position: number, tokens: () => number[]) =>
        random
          .permutation(samplings.length)
          .map((sequence) => spanOf(tokens(), { sequence, position, outputs: 1, sampling: samplings[sequence] }));
      return [step(0, () => random.permutation(TABLE_ROWS).slice(0, 2)), step(2, () => [LAST_SAMPLED])];
    },
  }),
];
