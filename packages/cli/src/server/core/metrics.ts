import type { ServerResponse } from "node:http";
import type { GenerationResult } from "@plumbline/llm";
import { Counter, type CounterConfiguration, Gauge, Histogram, Registry } from "prom-client";
import type { Traffic } from "../http/traffic.js";
import type { Models } from "./models.js";

const SECONDS = [0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300];
const BACKENDS = ["gpu", "cpu", "reference"] as const;

/** What `/metrics` reports, in Prometheus's text format. */
export class Metrics {
  readonly #registry = new Registry();
  readonly contentType: string = this.#registry.contentType;

  readonly #requests = new Counter(
    this.#about("requests_total", "HTTP requests; 499 is a client that left.", "path", "status"),
  );
  readonly #duration = this.#seconds("request_duration_seconds", "From a request's arrival to its end.", "path");
  readonly #firstToken = this.#seconds("time_to_first_token_seconds", "Waiting and the prompt.", "model");
  readonly #answers = new Counter(
    this.#about("answers_total", "Answers, by how they ended.", "model", "finish_reason"),
  );
  readonly #prompt = new Counter(this.#about("prompt_tokens_total", "Tokens of prompts and embedded texts.", "model"));
  readonly #cached = new Counter(this.#about("cached_tokens_total", "Prompt tokens that were in the cache.", "model"));
  readonly #generated = new Counter(this.#about("completion_tokens_total", "Tokens generated.", "model"));

  // These are read off the models when they are asked for.
  readonly #fallbacks = new Counter(this.#about("fallbacks_total", "Times that a model left the GPU.", "model"));
  readonly #backend = new Gauge(this.#about("backend", "1 for where a model runs now.", "model", "backend"));
  readonly #queue = new Gauge(this.#about("queue_places_used", "What counts against --max-queue.", "model"));
  readonly #running = new Gauge(this.#about("requests_running", "Sequences that hold cache pages.", "model"));
  readonly #waiting = new Gauge(this.#about("requests_waiting", "Sequences that wait for pages or a turn.", "model"));
  readonly #pagesUsed = new Gauge(this.#about("cache_pages_used", "Cache pages that sequences hold.", "model"));
  readonly #pages = new Gauge(this.#about("cache_pages", "Cache pages in all.", "model"));
  readonly #memory = new Gauge({
    name: "process_resident_memory_bytes",
    help: "Resident memory size in bytes.",
    registers: [this.#registry],
  });

  constructor(
    private readonly models: Models,
    private readonly traffic: Traffic,
  ) {
    // A rate needs a first sample of 0.
    for (const { name } of models.residents) this.countTokens(name, {});
  }

  watch(path: string, response: ServerResponse): void {
    const stopTimer = this.#duration.startTimer({ path });
    response.once("close", () => {
      stopTimer();
      this.#requests.inc({ path, status: response.writableEnded ? response.statusCode : 499 });
    });
  }

  countTokens(model: string, usage: Partial<GenerationResult["usage"]>): void {
    this.#prompt.inc({ model }, usage.promptTokens ?? 0);
    this.#cached.inc({ model }, usage.cachedTokens ?? 0);
    this.#generated.inc({ model }, usage.completionTokens ?? 0);
  }

  countAnswer(model: string, { finishReason, usage, timings }: GenerationResult): void {
    this.#answers.inc({ model, finish_reason: finishReason });
    this.countTokens(model, usage);
    if (usage.completionTokens > 0) this.#firstToken.observe({ model }, timings.promptMs / 1000);
  }

  text(): Promise<string> {
    // A model that has been unloaded drops out.
    const perModel = [this.#backend, this.#queue, this.#running, this.#waiting, this.#pagesUsed, this.#pages];
    for (const metric of [this.#fallbacks, ...perModel]) metric.reset();
    for (const { served } of this.models.residents) {
      const model = served.name;
      const { occupancy, backend: current } = served.model;
      this.#fallbacks.inc({ model }, served.fallbacks());
      for (const backend of BACKENDS) this.#backend.set({ model, backend }, Number(backend === current));
      this.#queue.set({ model }, this.traffic.placesTaken(model));
      this.#running.set({ model }, occupancy.running);
      this.#waiting.set({ model }, occupancy.waiting);
      this.#pagesUsed.set({ model }, occupancy.pagesUsed);
      this.#pages.set({ model }, occupancy.pagesTotal);
    }
    this.#memory.set(process.memoryUsage.rss());
    return this.#registry.metrics();
  }

  #about(name: string, help: string, ...labelNames: string[]): CounterConfiguration<string> & { collect?: never } {
    return { name: `plumbline_${name}`, help, labelNames, registers: [this.#registry] };
  }

  #seconds(name: string, help: string, label: string): Histogram {
    return new Histogram({ ...this.#about(name, help, label), buckets: SECONDS });
  }
}
