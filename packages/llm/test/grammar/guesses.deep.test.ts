import type { Sampling } from "@plumbline/executor/backends";
import {
  applyMask,
  GREEDY,
  type Guess,
  type Guide,
  rankingOf,
  type Shortlist,
  truncates,
  UNTRUNCATED,
} from "@plumbline/executor/internal";
import { describe, expect, it } from "vitest";
import { golden } from "../../../../test/support/goldens.js";
import { describeGpu } from "../../../../test/support/gpu.js";
import { chooseToken } from "../../../executor/src/backend/sampler.js";
import { mix } from "../../../executor/src/base/gumbel.js";
import { Constraint } from "../../src/generation/constraint.js";
import { compile } from "../../src/grammar/matcher.js";
import { value } from "../../src/grammar/terms.js";
import { type GenerateOptions, loadModel } from "../../src/index.js";
import { ggufWith, goldenFolder, tokenizerOf } from "../text-sources.js";
import { samplerOf } from "./draws.js";
import { SCHEMAS } from "./schemas.js";

const END = 999;

/** Tokens such as large vocabularies have: runs of white space and of digits, and several marks in one. */
function joinedTokens(): string[] {
  const spaces = ["Ġ", "Ċ", "ĉ", "čĊ", "ĊĊ", "ĠĊ", "ĊĠĠ", "ĊĉĠ", "Ġ".repeat(7), "Ġ".repeat(9), `Ċ${"Ġ".repeat(12)}`];
  const marks = ['"', '""', '":', '":"', '",', '","', '"}', '"]', "{", '{"', "[", "[{", "}", "},", "]", ",", ":", "-"];
  const words = [
    "a",
    "ab",
    "true",
    "null",
    "kind",
    "cat",
    "xxxxxxx",
    "Ã©",
    "Ã",
    "\\n",
    '\\"',
    "\\u00",
    "0",
    "00",
    "21",
    "255",
  ];
  const letters = [..."abcdefghijklmnopqrstuvwxyz"];
  const joined = (starts: string[], ends: string[]) => starts.flatMap((start) => ends.map((end) => start + end));
  const printable = (byte: number): boolean => (byte > 32 && byte < 127) || (byte > 160 && byte !== 173);
  let unprintable = 0x100;
  const bytes = Array.from({ length: 256 }, (_, byte) => String.fromCharCode(printable(byte) ? byte : unprintable++));
  const all = [
    ...[...bytes, ...spaces, ...marks, ...words],
    ...joined(spaces, spaces),
    ...joined(marks, spaces.slice(0, 9)),
    ...joined(["Ġ", "ĉ", "ĊĠĠ"], [...marks, ...words]),
    ...joined(['"', 'Ġ"', '":"'], words),
    ...joined(words, ['"', '",', '"}']),
    ...joined([..."0123456789"], ["0", "57"]),
    ...joined(letters, letters),
  ];
  return [...[...new Set(all)].slice(0, END), "<|end|>"];
}

const TOKENIZERS = {
  trained: await tokenizerOf(goldenFolder("qwen2")),
  joined: await tokenizerOf(
    ggufWith({
      model: "gpt2",
      pre: "qwen2",
      tokens: joinedTokens(),
      token_type: [...Array(END).fill(1), 3],
      merges: [],
      eos_token_id: END,
    }),
  ),
};
const SAMPLINGS: Partial<Sampling>[] = [
  { temperature: 0 },
  { temperature: 1 },
  { temperature: 0.8, topK: 8, topP: 0.9 },
  { temperature: 1, topP: 0.7 },
  { temperature: 1.2, minP: 0.2 },
];

/** What a device finds. */
function guessOf(logits: Float32Array, mask: ReturnType<Guide["mask"]>, sampling: Sampling, position: number): Guess {
  const within = (bits: Uint32Array | undefined): Float32Array => {
    const masked = logits.slice();
    if (bits) applyMask(masked, bits);
    return masked;
  };
  const listed = (bits?: Uint32Array): Shortlist => {
    const ranking = rankingOf(within(bits), 0, 24);
    return { ...ranking, logSum: rankingOf(logits, 0, 0).logSum, isWhole: ranking.tokens.length < 24 };
  };
  const sample = samplerOf(logits, sampling, position);
  return {
    sampled: chooseToken(within(mask?.allowed), sampling, position),
    free: sample(UNTRUNCATED),
    shortlist: truncates(sampling) ? listed() : undefined,
    among: mask?.among && listed(mask.among),
    sample,
  };
}

describe.each(Object.entries(SCHEMAS))("under the schema %s", (_name, schema) => {
  it.each(Object.entries(TOKENIZERS))(
    "masks have every allowed token, and guesses are the host's: %s",
    async (_, tokenizer) => {
      const ordinary = Array.from({ length: END }, (_, token) => [token, tokenizer.bytesOf(token)] as const).filter(
        ([token, bytes]) => bytes.length > 0 && !tokenizer.controls.has(token),
      );
      const grammar = { term: value(schema) };
      let [confirmed, total] = [0, 0];
      for (const [seed, settings] of [...SAMPLINGS, ...SAMPLINGS].entries()) {
        const sampling = { temperature: 1, ...UNTRUNCATED, seed, ...settings };
        const [host, guided] = [0, 1].map(() => new Constraint(grammar, { tokenizer, endTokens: [END] }, sampling));
        await Promise.all([host.prepare(undefined), guided.prepare(undefined)]);
        let matcher = await compile(grammar.term);
        for (let position = 0, token = 0; position < 24 && token !== END; position++, total++) {
          const logits = new Float32Array(END + 1).map((_, each) => mix(mix(mix(seed) + position) + each) / 2 ** 29);
          const allowed = ordinary.filter(([, bytes]) => matcher.after(bytes)).map(([each]) => each);
          expect(ordinary.filter(([, bytes]) => matcher.takes(bytes)).map(([each]) => each)).toEqual(allowed);
          // The second round's model mostly obeys.
          if (seed >= SAMPLINGS.length) for (const each of allowed) logits[each] += 6;
          const choose = (constraint: Constraint, own = logits.slice()) =>
            constraint.choose({ logits: own, sampling, sample: samplerOf(own, sampling, position) });
          token = await choose(host);
          const mask = guided.mask();
          const among = mask?.among;
          if (among) expect(allowed.filter((each) => !((among[each >> 5] >>> each) & 1))).toEqual([]);
          const guessed = guided.confirm(guessOf(logits, mask, sampling, position));
          expect(guessed ?? (await choose(guided))).toBe(token);
          if (guessed !== undefined) confirmed++;
          matcher = matcher.after(tokenizer.bytesOf(token)) ?? matcher;
        }
      }
      expect(confirmed / total).toBeGreaterThan(0.6);
    },
  );
});

describe("a greedy model that is corrected", () => {
  const tokenizer = TOKENIZERS.joined;

  /** For each token, whether its guess had a mask, and whether that guess was enough. */
  async function guesses(schema: object, count: number, logitsAt: (position: number) => Float32Array) {
    const constraint = new Constraint({ term: value(schema) }, { tokenizer, endTokens: [END] }, GREEDY);
    await constraint.prepare(undefined);
    const all: { isMasked: boolean; isEnough: boolean }[] = [];
    for (let position = 0; position < count; position++) {
      const [logits, mask] = [logitsAt(position), constraint.mask()];
      const isEnough = constraint.confirm(guessOf(logits, mask, GREEDY, position)) !== undefined;
      if (!isEnough) await constraint.choose({ logits, sampling: GREEDY, sample: samplerOf(logits, GREEDY, position) });
      all.push({ isMasked: mask !== undefined, isEnough });
    }
    return all;
  }

  it("needs no logits between keys and constants, however the vocabulary joins them with white space", async () => {
    const items = { properties: { kind: { const: "cat" }, ab: { const: true } }, additionalProperties: false };
    const schema = { type: "array", minItems: 999, items: { type: "object", required: ["kind", "ab"], ...items } };
    const logitsAt = (position: number) =>
      new Float32Array(END + 1).map((_, each) => mix(mix(position) + each) / 2 ** 29);
    const masked = (await guesses(schema, 200, logitsAt)).filter(({ isMasked }) => isMasked);
    expect(masked.length).toBeGreaterThan(190);
    expect(masked.filter(({ isEnough }) => !isEnough)).toEqual([]);
  });

  it.each([
    [6, 1],
    [40, 0.2],
  ])("every %i tokens has masks for this share of its guesses: %f", async (period, share) => {
    const [quote, letter, lineFeed] = [...'"a\n'].map((character) => character.charCodeAt(0));
    const logitsAt = (position: number) =>
      new Float32Array(END + 1).with(position > 0 ? letter : quote, 1).with(lineFeed, position % period ? 0 : 2);
    const later = (await guesses({ type: "string" }, 160, logitsAt)).slice(40);
    expect(later.filter(({ isMasked }) => isMasked).length / later.length).toBe(share);
  });
});

describeGpu("on the GPU", () => {
  it("steered answers are the CPU's, with the same log-probabilities", async () => {
    const requests: GenerateOptions[] = [
      { schema: SCHEMAS.optional, logprobs: 3 },
      { schema: SCHEMAS.optional, temperature: 1, presencePenalty: 1, logprobs: 0 },
      { schema: SCHEMAS.uuid, temperature: 1, topK: 20, topP: 0.9, repetitionPenalty: 1.2 },
      { temperature: 1, minP: 0.1, logitBias: { 7: 3, 9: -100 }, logprobs: 20 },
    ];
    async function answers(backend: "gpu" | "cpu") {
      const options = { backend, numerics: "exact", fallback: false, check: false, onNotice() {} } as const;
      const model = await loadModel(golden("models/qwen2"), options);
      const ask = (request: GenerateOptions) => model.generate("the river", { ...request, seed: 3, maxTokens: 24 });
      return Promise.all(requests.map((request) => ask(request).collect())).finally(() => model.dispose());
    }
    const [gpu, cpu] = [await answers("gpu"), await answers("cpu")];
    expect(gpu.map(({ text }) => text)).toEqual(cpu.map(({ text }) => text));
    const numbers = (results: typeof gpu): number[] =>
      results
        .flatMap(({ logprobs = [] }) => logprobs.flatMap((each) => [each, ...each.topLogprobs]))
        .map(({ logprob }) => logprob);
    expect(numbers(gpu)).toEqual(numbers(cpu).map((logprob) => expect.closeTo(logprob, 3)));
  }, 120_000);
});
