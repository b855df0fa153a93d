import { checkOptions, integer, ofType, type Rule, SIGNAL } from "../base/checks.js";
import { LlmError, quote } from "../base/errors.js";
import type { Checkpoint, ModelSource } from "../checkpoint/checkpoint.js";
import { openCheckpoint } from "../checkpoint/open.js";
import { tensorBytes } from "../formats/tensor.js";
import { type LoadOptions, loadModel, type Progress } from "../runtime/load.js";
import type { Model } from "../runtime/model.js";
import { readText } from "../text/read.js";
import { CHUNK_TOKENS, chunksOf, tokenizeText } from "./chunks.js";
import { type Estimate, Mean, Prediction } from "./statistics.js";

/** A model, and the way to run it. */
export interface Candidate extends Pick<LoadOptions, "backend" | "numerics" | "quant"> {
  readonly source: ModelSource;
}

export interface CompareOptions extends Pick<LoadOptions, "threads" | "onNotice"> {
  /** Its numerics are `exact` by default. Its tokenizer reads the text. */
  readonly base: Candidate;
  readonly models: readonly Candidate[];
  readonly text: string;
  /** The tokens in a chunk: 512 by default, or the base's own context if that is shorter. */
  readonly context?: number;
  /** The most chunks that are read; by default, all. */
  readonly chunks?: number;
  readonly signal?: AbortSignal;
  /** The phase `compare` counts tokens. */
  readonly onProgress?: (progress: Omit<Progress, "phase"> & { readonly phase: Progress["phase"] | "compare" }) => void;
}

export interface Score {
  readonly backend: Model["backend"];
  /** The size of its files; or of its weights, if they are quantized as they load. */
  readonly bytes: number;
  readonly perplexity: Estimate;
}

export interface ModelScore extends Score {
  /** The mean of KL(base ‖ model), in nats. */
  readonly kl: Estimate;
  /** The share of positions at which the model's likeliest token is the base's. */
  readonly topAgreement: Estimate;
}

export interface Comparison {
  readonly context: number;
  readonly chunks: number;
  /** How many predictions were scored. */
  readonly tokens: number;
  readonly base: Score;
  readonly models: readonly ModelScore[];
}

const CANDIDATE: Rule = { expected: "an object with a source", accepts: (value) => "source" in Object(value) };

const RULES: Record<keyof CompareOptions, Rule> = {
  base: CANDIDATE,
  models: {
    expected: "an array of objects with a source",
    accepts: (value) => Array.isArray(value) && value.every(CANDIDATE.accepts),
  },
  text: ofType("string"),
  context: integer(4),
  chunks: integer(1),
  threads: integer(1),
  signal: SIGNAL,
  onProgress: ofType("function"),
  onNotice: ofType("function"),
};

/** A loaded model with its running scores. */
class Tally {
  readonly surprise = new Mean();
  readonly kl = new Mean();
  readonly agreement = new Mean();

  constructor(
    readonly model: Model,
    private readonly bytes: number,
  ) {}

  /** The predictions that count, each with its position: those that have half a chunk behind them, and a token ahead. */
  async *predict(chunk: readonly number[], signal?: AbortSignal): AsyncGenerator<[number, Prediction]> {
    let position = 0;
    for await (const logits of this.model.logits(chunk.slice(0, -1), { signal })) {
      if (position >= chunk.length >> 1) {
        const prediction = new Prediction(logits);
        this.surprise.add(prediction.surprise(chunk[position + 1]));
        yield [position, prediction];
      }
      position++;
    }
  }

  get score(): Score {
    const { value, error } = this.surprise.estimate;
    const perplexity = { value: Math.exp(value), error: Math.exp(value) * error };
    return { backend: this.model.backend, bytes: this.bytes, perplexity };
  }
}

async function withHeaders<Result>(
  { source, quant }: Candidate,
  { signal }: CompareOptions,
  use: (checkpoint: Checkpoint) => Promise<Result>,
): Promise<Result> {
  const checkpoint = await openCheckpoint(source, { quant, signal });
  return use(checkpoint).finally(checkpoint.close);
}

function bytesOf({ stored, weights, quant }: Checkpoint): number {
  const sizes = quant === undefined ? stored.files.map(({ size }) => size) : [...weights.values()].map(tensorBytes);
  return sizes.reduce((sum, size) => sum + size);
}

async function readChunks({ config, text }: Checkpoint, options: CompareOptions): Promise<number[][]> {
  const context = options.context ?? Math.min(CHUNK_TOKENS, config.maxContext);
  const tokenized = await tokenizeText(text, options.text);
  if (tokenized.ids.length >= context) return chunksOf(tokenized, context).slice(0, options.chunks);
  const problem = `The text has ${tokenized.ids.length} tokens; expected at least one chunk of ${context}.`;
  throw new LlmError("bad-prompt", problem, "give a longer text, or a shorter context.");
}

interface Outline {
  readonly label: string;
  readonly bytes: number;
  readonly vocabulary: number | undefined;
  /** How it spells the text's ids, if it has a tokenizer. */
  readonly spelling: string | undefined;
}

async function outlineOf(checkpoint: Checkpoint, ids: readonly number[]): Promise<Outline> {
  const { tokenizer } = await readText(checkpoint.text, true);
  return {
    label: checkpoint.stored.files[0].label,
    bytes: bytesOf(checkpoint),
    vocabulary: checkpoint.weights.get("token_embd.weight")?.rows,
    spelling: tokenizer && ids.map((id) => tokenizer.tokens[id]).join(),
  };
}

function checkSameVocabulary(base: Outline, { label, vocabulary, spelling = base.spelling }: Outline): void {
  if (vocabulary === base.vocabulary && spelling === base.spelling) return;
  const problem = `${quote(label)} has other tokens (${vocabulary}) than the base (${base.vocabulary}), so their predictions cannot be compared.`;
  throw new LlmError("bad-option", problem, "compare versions of one model.");
}

async function scoreChunk(chunk: readonly number[], [base, ...others]: Tally[], signal?: AbortSignal): Promise<void> {
  const expected: Prediction[] = [];
  for await (const [position, prediction] of base.predict(chunk, signal)) expected[position] = prediction;
  for (const tally of others) {
    for await (const [position, prediction] of tally.predict(chunk, signal)) {
      tally.kl.add(expected[position].divergence(prediction));
      tally.agreement.add(Number(prediction.top === expected[position].top));
    }
  }
}

/** Scores models against a base on the second half of each chunk of a text. All are in memory at once. */
export async function compareModels(options: CompareOptions): Promise<Comparison> {
  checkOptions(options, RULES);
  const missing = (["base", "models", "text"] as const).find((name) => options[name] === undefined);
  if (missing) throw new LlmError("bad-option", `${missing} is missing.`, "give base, models and text.");
  const { threads, signal, onProgress, onNotice } = options;
  const candidates = [{ ...options.base, numerics: options.base.numerics ?? "exact" }, ...options.models];

  const chunks = await withHeaders(options.base, options, (checkpoint) => readChunks(checkpoint, options));
  const ids = [...new Set(chunks.flat())];
  const outlines: Outline[] = [];
  for (const candidate of candidates) {
    const outline = await withHeaders(candidate, options, (checkpoint) => outlineOf(checkpoint, ids));
    checkSameVocabulary(outlines[0] ?? outline, outline);
    outlines.push(outline);
  }

  const context = chunks[0].length;
  const tallies: Tally[] = [];
  try {
    const shared = { context, threads, signal, onProgress, onNotice, tokenizer: false, fallback: false, greedy: true };
    for (const [index, { source, ...way }] of candidates.entries()) {
      tallies.push(new Tally(await loadModel(source, { ...way, ...shared }), outlines[index].bytes));
    }
    const total = chunks.length * context;
    for (const [index, chunk] of chunks.entries()) {
      onProgress?.({ phase: "compare", loaded: index * context, total });
      await scoreChunk(chunk, tallies, signal);
    }
    onProgress?.({ phase: "compare", loaded: total, total });
    const [base, ...others] = tallies;
    return {
      context,
      chunks: chunks.length,
      tokens: chunks.length * (context - 1 - (context >> 1)),
      base: base.score,
      models: others.map(({ score, kl, agreement }) => ({
        ...score,
        kl: kl.estimate,
        topAgreement: agreement.estimate,
      })),
    };
  } finally {
    for (const { model } of tallies) await model.dispose();
  }
}
