import type { MetadataValues } from "../formats/gguf/writer.js";
import { Settings } from "../formats/settings.js";

/** The sampling settings that a model's authors recommend, under the names of `GenerateOptions`. */
export interface RecommendedSampling {
  readonly temperature?: number;
  readonly topK?: number;
  readonly topP?: number;
  readonly minP?: number;
  readonly repetitionPenalty?: number;
}

interface Setting {
  readonly transformers: string;
  readonly gguf: string;
  readonly range: readonly [least: number, most: number];
}

const SETTINGS: Readonly<Record<keyof RecommendedSampling, Setting>> = {
  temperature: { transformers: "temperature", gguf: "general.sampling.temp", range: [0, 100] },
  topK: { transformers: "top_k", gguf: "general.sampling.top_k", range: [0, 2 ** 31 - 1] },
  topP: { transformers: "top_p", gguf: "general.sampling.top_p", range: [0, 1] },
  minP: { transformers: "min_p", gguf: "general.sampling.min_p", range: [0, 1] },
  repetitionPenalty: {
    transformers: "repetition_penalty",
    gguf: "general.sampling.penalty_repeat",
    range: [0.01, 100],
  },
};

/** A value out of range, such as a top-k of -1, is how some files turn a setting off. */
function read(settings: Settings, spelling: "transformers" | "gguf"): RecommendedSampling {
  const entries = Object.entries(SETTINGS).flatMap(([name, { [spelling]: key, range }]) => {
    const value = settings.get(key);
    if (value === undefined) return [];
    if (typeof value !== "number" || !Number.isFinite(value)) throw settings.invalid(key, "a number");
    // A GGUF has 0.95 as the nearest f32.
    const rounded = name === "topK" ? Math.floor(value) : Number(value.toPrecision(6));
    return rounded >= range[0] && rounded <= range[1] ? [[name, rounded]] : [];
  });
  const found: RecommendedSampling = Object.fromEntries(entries);
  // Top-k, top-p and min-p mean nothing to a greedy choice, and writers leave out a temperature of 1.
  return (found.topK ?? found.topP ?? found.minP) === undefined ? found : { temperature: 1, ...found };
}

export function samplingInGguf(valueAt: (key: string) => unknown): RecommendedSampling {
  return read(new Settings("the GGUF", valueAt), "gguf");
}

export function samplingInConfig(json: Record<string, unknown>): RecommendedSampling {
  const settings = Settings.of("generation_config.json", json);
  const found = read(settings, "transformers");
  if (!settings.has("do_sample")) return found;
  return settings.flag("do_sample") ? { temperature: 1, ...found } : { ...found, temperature: 0 };
}

/** Ollama spells all but one of them as transformers does. */
export function samplingInOllama(parameters: Record<string, unknown> = {}): RecommendedSampling {
  const json = { ...parameters, repetition_penalty: parameters.repeat_penalty };
  return read(Settings.of("Ollama's parameters", json), "transformers");
}

export function samplingMetadata(sampling: RecommendedSampling): MetadataValues {
  const entries = Object.entries(sampling) as [keyof RecommendedSampling, number][];
  return Object.fromEntries(
    entries.map(([name, value]) => [SETTINGS[name].gguf, name === "topK" ? value : { f32: value }]),
  );
}
