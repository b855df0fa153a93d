import { type Graph, hasTrait } from "@plumbline/ir";
import { yieldsTokens } from "@plumbline/ir/internal";
import { type Backend, GREEDY, type LoadOptions, type Sampling, type WeightReader } from "../backend/backend.js";
import { readerOf, type WeightSource } from "../backend/weight-source.js";
import { expectInput, expectInteger } from "../base/checks.js";
import { ExecutorError } from "../base/errors.js";
import { type Backends, Placement } from "../cascade/placement.js";
import { isEncoder, memoryOf, mergedRows, pools, Sizing, type SizingOptions, tableRows } from "../cascade/sizing.js";
import type { Plan } from "../plan/plan.js";
import { checkWatchdog, DEFAULT_WATCHDOG_MS } from "../webgpu/watchdog.js";
import { checkSampling, checkSteering, checkTokens } from "./checks.js";
import type { Drafter } from "./drafts.js";
import { type FloatInput, type FloatInputs, floatInputsOf, receiversOf } from "./float-inputs.js";
import { type Evaluation, EvaluationJob, GenerationJob } from "./jobs.js";
import { ngramReader } from "./ngrams.js";
import type { Steering } from "./picker.js";
import { PromptInputs, type PromptOptions } from "./prompt.js";
import { type Occupancy, Scheduler } from "./scheduler.js";

export interface EngineOptions extends SizingOptions, LoadOptions {
  /** For the CPU backend. */
  readonly threads?: number;
  /** If false, a failure of the GPU is thrown instead of moving the model to the CPU. By default true. */
  readonly fallback?: boolean;
  /** If false, the GPU's kernels are not compared with the reference as the model loads. By default true. */
  readonly check?: boolean;
  /** How long a GPU step may take before it counts as hung: by default the executor's. Loading gets 4 times that. */
  readonly watchdogMs?: number;
}

export interface GenerateOptions extends PromptOptions, Steering {
  /** By default greedy. */
  readonly sampling?: Sampling;
  /** By default, and at most, until the context is full. The last token needs no place in it. */
  readonly maxTokens?: number;
  /** Tokens that end the stream. They are not yielded. */
  readonly stopTokens?: Iterable<number>;
  /** Hears how many of the prompt's tokens were in the cache, even when the stream is broken off and returns nothing. */
  readonly onEnd?: (cachedTokens: number) => void;
  /** If false, the prompt is computed whole and nothing is kept for later requests. By default true. */
  readonly reusePrefix?: boolean;
  /**
   * Speculative decoding: a step checks several drafted tokens, and the answer is the same. "auto" drafts where that
   * proves quicker, and `true` always: from the text so far, and with `drafter` or the graph's MTP head. A function
   * makes every step's drafts itself. By default false.
   */
  readonly speculate?: boolean | "auto" | Drafter;
  /** For `speculate` to call on, such as a smaller model. */
  readonly drafter?: Drafter;
  /** Requests that share one count as one caller's, and take turns with other callers'. */
  readonly signal?: AbortSignal;
}

export interface GenerateResult {
  readonly finishReason: "stop" | "length";
  /** How many of the prompt's tokens were already in the cache. */
  readonly cachedTokens: number;
}

export interface EvaluateOptions extends PromptOptions {
  /** Which of the graph's outputs to read: by default "logits" if it has them, and else all. */
  readonly read?: readonly string[];
  /** For a graph that takes floats beside its tokens: a row of each for each token. */
  readonly inputs?: FloatInputs;
  /** If true, the floats stay as they are until the request ends, so they are neither checked nor copied. */
  readonly lendsFloats?: boolean;
  /** The most rows in a step. An encoder needs all of them in one. */
  readonly chunk?: number;
  /** Yields the last row alone, which lets a decoder use a cached prefix. A graph that pools always does. */
  readonly lastOnly?: boolean;
  readonly signal?: AbortSignal;
}

/** A loaded graph that serves any number of requests at once. */
export class Engine {
  readonly #placement: Placement;
  readonly #scheduler: Scheduler;
  readonly #onDispose: () => void;
  #graph: Graph;
  #disposal: Promise<void> | undefined;

  private constructor(graph: Graph, read: WeightReader, placement: Placement, onDispose: () => void) {
    this.#graph = graph;
    this.#placement = placement;
    this.#scheduler = new Scheduler(graph, placement, ngramReader(graph, read));
    this.#onDispose = onDispose;
  }

  /** @internal Users call `Executor.load`. */
  static async load(
    backends: Backends,
    graph: Graph,
    read: WeightReader,
    options: EngineOptions,
    onDispose: () => void = () => {},
  ): Promise<Engine> {
    const { fallback = true, watchdogMs = DEFAULT_WATCHDOG_MS, signal, onProgress } = options;
    checkWatchdog(watchdogMs);
    const maySplit = options.gpuLayers === undefined && options.cpuExperts === undefined;
    const placement = new Placement(backends, new Sizing(graph, options), read, { fallback, maySplit, watchdogMs });
    await placement.runner({ signal, onProgress });
    return new Engine(graph, read, placement, onDispose);
  }

  /** Where it runs now. */
  get backend(): Backend["name"] {
    return this.#placement.backend;
  }

  /** The plan that was last loaded. */
  get plan(): Plan {
    return this.#placement.plan;
  }

  get contextLength(): number {
    return this.plan.limits.context;
  }

  /** What its plan takes, with the cache full. */
  get memoryBytes(): number {
    return Object.values(memoryOf(this.plan)).reduce((a, b) => a + b);
  }

  get occupancy(): Occupancy {
    return this.#scheduler.occupancy;
  }

  /** Yields the tokens that follow the prompt. The graph needs the outputs "logits" and "token". */
  async *generate(
    prompt: readonly number[],
    options: GenerateOptions = {},
  ): AsyncGenerator<number, GenerateResult, undefined> {
    const { sampling = GREEDY, maxTokens = Number.POSITIVE_INFINITY, reusePrefix = true, signal } = options;
    const { outputs } = this.#graph;
    const isModel = outputs.includes("logits") && outputs.includes("token");
    expectInput(isModel, "the graph's list of outputs", outputs.join(", "), '"logits" and "token" in it');
    const floats = receiversOf(this.#graph).map(({ name }) => name);
    expectInput(floats.length === 0, "the graph's list of float inputs", floats.join(", "), "none, to generate");
    const inputs = this.#checkRequest(prompt, options);
    checkSampling(sampling);
    const vocabulary = this.#vocabulary;
    checkSteering(options, vocabulary);
    const samples = this.#graph.nodes.some(({ op }) => op === "sample");
    const canDraw = sampling.temperature === 0 || samples;
    expectInput(canDraw, "temperature", sampling.temperature, "0, since the model was loaded as greedy");
    if (maxTokens !== Number.POSITIVE_INFINITY) expectInteger("maxTokens", maxTokens, 0);
    if (maxTokens === 0) return { finishReason: "length", cachedTokens: 0 };

    // Where a row sees later ones, its values do not follow from its prefix.
    const isCausal = !isEncoder(this.#graph.nodes);
    const speculate = isCausal && options.speculate;
    const { biases, adjust, choose, guide, logprobs } = options;
    const job = new GenerationJob(prompt, inputs, {
      sampling: { ...sampling },
      maxTokens: Math.min(maxTokens, this.contextLength - prompt.length + 1),
      stopTokens: new Set(options.stopTokens),
      penalties: options.penalties && { ...options.penalties },
      ...{ biases, adjust, choose, guide, logprobs },
      canSteer: samples,
      reusePrefix: reusePrefix && isCausal,
      drafter: typeof speculate === "function" ? speculate : undefined,
      speculation:
        speculate === true || speculate === "auto"
          ? { always: speculate === true, drafter: options.drafter, sampling: { ...sampling } }
          : undefined,
      checkDrafts: (drafts) => {
        for (const token of drafts) expectInteger("a drafted token", token, 0, vocabulary - 1);
      },
    });
    try {
      yield* this.#scheduler.stream(job, signal);
    } finally {
      options.onEnd?.(job.cachedTokens ?? 0);
    }
    return { finishReason: job.finishReason, cachedTokens: job.cachedTokens ?? 0 };
  }

  /** Yields the values of every row, a step at a time, from token ids or from floats. Only `lastOnly` uses a cached prefix. */
  async *evaluate(
    input: readonly number[] | FloatInputs,
    options: EvaluateOptions = {},
  ): AsyncGenerator<Evaluation, void, undefined> {
    const graph = this.#graph;
    if (Array.isArray(input) || Number.isFinite(this.#vocabulary)) {
      const tokens = input as readonly number[];
      return yield* this.#evaluate(tokens, floatInputsOf(graph, options.inputs, tokens.length), options);
    }
    const floats = floatInputsOf(graph, input as FloatInputs, undefined, options.lendsFloats);
    const count = floats[0].rows.length / floats[0].node.width;
    // Rows that know nothing of each other are no sequence, so the context does not limit them.
    const most = graph.nodes.some((node) => hasTrait(node, "positional")) ? count : this.contextLength;
    for (let first = 0; first < count; first += most) {
      const end = Math.min(count, first + most);
      const part = floats.map(({ node, rows }) => ({
        node,
        rows: rows.subarray(first * node.width, end * node.width),
      }));
      for await (const each of this.#evaluate(new Array(end - first).fill(0), part, options)) {
        yield { ...each, position: first + each.position };
      }
    }
  }

  async *#evaluate(
    tokens: readonly number[],
    given: readonly FloatInput[],
    options: EvaluateOptions,
  ): AsyncGenerator<Evaluation, void, undefined> {
    const { chunk = Number.MAX_SAFE_INTEGER, signal } = options;
    const { nodes, outputs } = this.#graph;
    const inputs = this.#checkRequest(tokens, options).withFloats(given, options.lendsFloats);
    expectInteger("chunk", chunk, isEncoder(nodes) ? tokens.length : 1);
    const floats = nodes.filter((node) => outputs.includes(node.name) && !yieldsTokens(node) && node.width > 0);
    const readable = floats.map((node) => node.name);
    const { read = readable.includes("logits") ? ["logits"] : readable } = options;
    for (const name of read) expectInput(readable.includes(name), "read", name, `one of ${readable.join(", ")}`);
    const lastOnly = options.lastOnly || pools(nodes);
    const shareable = lastOnly && !isEncoder(nodes) ? tokens.length : 0;
    const run = mergedRows(nodes) ?? 1;
    expectInput(tokens.length % run === 0, "the number of rows", tokens.length, `a multiple of ${run}, to be merged`);
    const { outputs: most } = this.plan.limits;
    const image = lastOnly ? 0 : inputs.longestImage;
    expectInput(image <= most, "the rows of a bidirectional image", image, `at most ${most}, or else \`lastOnly\``);
    // A step gives its results for its last rows, and so merged rows count as those.
    const merged = tokens.length - tokens.length / run;
    const job = new EvaluationJob(
      [...tokens],
      inputs,
      [...read],
      chunk,
      lastOnly ? tokens.length - 1 : merged,
      shareable,
    );
    for await (const each of this.#scheduler.stream(job, signal)) yield { ...each, position: each.position - merged };
  }

  /**
   * Loads another graph in this one's place, such as the same model with one more adapter. Requests under way wait, and
   * are then computed again, so it must take their inputs. If it cannot be loaded, the old one stays.
   */
  async reload(graph: Graph, read: WeightSource): Promise<void> {
    if (this.#disposal) throw disposed();
    await this.#scheduler.reload(graph, readerOf(read));
    this.#graph = graph;
  }

  /** Frees the weights and the cache, and fails the requests under way. A process can exit without it. */
  dispose(): Promise<void> {
    if (!this.#disposal) {
      this.#scheduler.failAll(disposed(), { atOnce: true });
      this.#disposal = this.#placement.dispose().finally(this.#onDispose);
    }
    return this.#disposal;
  }

  get #vocabulary(): number {
    return tableRows(this.#graph, "token");
  }

  #checkRequest(tokens: readonly number[], options: GenerateOptions | EvaluateOptions): PromptInputs {
    if (this.#disposal) throw disposed();
    options.signal?.throwIfAborted();
    checkTokens(tokens, this.#vocabulary, this.contextLength);
    return new PromptInputs(this.#graph, tokens.length, options);
  }
}

function disposed(): ExecutorError {
  return new ExecutorError("disposed", "The model has been disposed of.", "load it again.");
}
