import { existsSync, readdirSync, statSync } from "node:fs";
import { CliError } from "./errors.js";

const MODEL_FILE = /\.(gguf|safetensors)(\+\w+)?$/i;
/** A URL, a path, `owner/repo` or `name:tag`. */
const SPELT_AS_SOURCE = /^(\w+:\/\/|(\.{0,2}|~|[a-z]:)[/\\]\S|(?=.*[a-z])[\w.-]+(\/[\w.@:+/-]+|:\w[\w.+-]*)$)/i;
/** Well-known names that have no version in them, as in `ollama run mistral`. */
const FAMILY_NAME = /llama|llava|^(mi|mini|magi|dev|code)[sx]tral|gemma|qwen|smollm|deepseek|nemotron|^gpt-|^phi$/i;

function isModelOnDisk(path: string): boolean {
  try {
    if (!statSync(path).isDirectory()) return /(^|[/\\])config\.json$/.test(path);
    return readdirSync(path).some((name) => MODEL_FILE.test(name));
  } catch {
    return false;
  }
}

/**
 * Tells `run MODEL "question"` from a question in bare words. A first word that looks like a model and is none is an
 * error: put in the default model's prompt, it would get an answer from the wrong model.
 */
export async function takeModel(words: readonly string[]): Promise<{ model?: string; words: readonly string[] }> {
  const [first = "", ...rest] = words;
  if (isModelOnDisk(first) || (MODEL_FILE.test(first) && existsSync(first))) return { model: first, words: rest };
  if (first === "-" || !/^\S+$/.test(first)) return { words };

  const { findCachedModel } = await import("@plumbline/llm");
  const cached = await findCachedModel(first);
  if (cached) return { model: /^https?:/i.test(first) ? first : cached.name, words: rest };
  const isUncached = /^[^/\\:]+:[^/\\]+$/.test(first);
  const isSource = MODEL_FILE.test(first) || /\+\w*q\d\w*$/i.test(first) || SPELT_AS_SOURCE.test(first);
  if (isSource && !isUncached) return { model: first, words: rest };
  const isNamed = (/^[a-z][\w.-]*\d[\w.-]*$/i.test(first) || FAMILY_NAME.test(first)) && rest.length <= 1;
  const precedesQuestion = /^\w[\w.-]*$/.test(first) && /\s/.test(rest[0] ?? "");
  if (!isSource && !isNamed && !precedesQuestion) return { words };
  if (existsSync(first)) return { model: first, words: rest };
  const problem = `${JSON.stringify(first)} stands where a model's name does, but there is no such file or cached model.`;
  const fix =
    "take a name from `plumb list`, or give owner/repo on the Hub. If it is part of the question, quote that whole.";
  throw new CliError("bad-usage", problem, fix);
}

/** The model of a command that takes it as an argument or as `-m`. */
export function oneModel(argument: string | undefined, flag: string | undefined): string | undefined {
  if (argument === undefined || flag === undefined) return argument ?? flag;
  throw new CliError("bad-usage", "There are two models; expected one.", "leave out -m.");
}
