import { isDeepStrictEqual } from "node:util";
import { z } from "zod";
import { ApiError, quote } from "./api-error.js";

/** These change how a request is billed, stored, scheduled or sped up, and never its answer. */
const IGNORED = new Set([
  "user",
  "metadata",
  "store",
  "service_tier",
  "safety_identifier",
  "prompt_cache_key",
  "prompt_cache_retention",
  "prompt_cache_options",
  "prediction",
  "keep_alive",
  "id_slot",
  "priority",
  "request_id",
  "return_progress",
  "timings_per_token",
]);

/** Not implemented, and accepted at the one value that asks for nothing, which many clients always send. */
const NEUTRAL = new Map<string, unknown>([
  ["modalities", ["text"]],
  ["verbosity", "medium"],
  ["suffix", ""],
  ["best_of", 1],
  ["echo", false],
  ["functions", []],
  ["function_call", "none"],
  ["typical_p", 1],
  ["tfs_z", 1],
  ["top_a", 0],
  ["mirostat", 0],
  ["dry_multiplier", 0],
  ["xtc_probability", 0],
  ["dynatemp_range", 0],
  ["grammar", ""],
  ["min_tokens", 0],
  ["length_penalty", 1],
  ["use_beam_search", false],
  ["stop_token_ids", []],
  ["include_stop_str_in_output", false],
  ["add_generation_prompt", true],
  ["continue_final_message", false],
]);

export function unsupported(param: string, what = param): ApiError {
  return new ApiError("unsupported_parameter", `${quote(what)} is not supported.`, "leave it out.", param);
}

export function invalid(param: string, problem: string): ApiError {
  return new ApiError("invalid_value", `${param}: ${problem}.`, `correct ${param}.`, param);
}

/** Of a union's branches, the one that got furthest is the one that the client meant. */
function deepest(issue: z.core.$ZodIssue): z.core.$ZodIssue {
  if (issue.code !== "invalid_union" || issue.errors.length === 0) return issue;
  const depth = ({ path, code }: z.core.$ZodIssue): number => 2 * path.length + (code === "invalid_type" ? 0 : 1);
  const [best] = issue.errors.map(([first]) => deepest(first)).sort((a, b) => depth(b) - depth(a));
  return depth(best) > 0 ? { ...best, path: [...issue.path, ...best.path] } : issue;
}

function refusalOf(found: z.core.$ZodIssue): ApiError {
  const { path, message, code, input } = deepest(found);
  const param = z.core.toDotPath(path);
  if (code === "invalid_type" && input === undefined) {
    return new ApiError("missing_required_parameter", `${param} is missing.`, `send ${param}.`, param);
  }
  const shown = typeof input === "string" ? quote(input) : typeof input === "number" ? input : undefined;
  return invalid(param, shown === undefined ? message : `${message}; it is ${shown}`);
}

function parseObject(bytes: Uint8Array): object {
  let problem = "it holds another kind of value";
  try {
    const body: unknown = JSON.parse(new TextDecoder("utf-8", { fatal: true }).decode(bytes));
    if (typeof body === "object" && body !== null && !Array.isArray(body)) return body;
  } catch (error) {
    problem = (error as Error).message;
  }
  throw new ApiError("invalid_json", `The body is not a JSON object: ${problem}.`, "send one, in UTF-8.");
}

/** Reads a body. A null is as good as nothing, and a parameter that the schema lacks is refused by name. */
export function readParameters<Schema extends z.ZodObject>(bytes: Uint8Array, schema: Schema): z.output<Schema> {
  const given = Object.entries(parseObject(bytes)).filter(([, value]) => value !== null);
  for (const [name, value] of given) {
    const isHarmless = IGNORED.has(name) || isDeepStrictEqual(value, NEUTRAL.get(name));
    if (!isHarmless && !Object.hasOwn(schema.shape, name)) throw unsupported(name);
  }
  const parsed = schema.safeParse(Object.fromEntries(given), { reportInput: true });
  if (parsed.success) return parsed.data;
  throw refusalOf(parsed.error.issues[0]);
}

/** Any JSON object, passed on as it is. */
export const JSON_OBJECT = z.custom<Record<string, unknown>>(
  (value) => typeof value === "object" && value !== null && !Array.isArray(value),
  "expected an object",
);

function isTokens(value: unknown): value is number[] {
  return Array.isArray(value) && value.length > 0 && value.every((token) => typeof token === "number");
}

/** OpenAI's four ways to give prompts or inputs, as a list. The model checks the ids. */
export const TEXTS_OR_TOKENS = z
  .unknown()
  .nonoptional()
  .transform((value) => (Array.isArray(value) && !isTokens(value) ? value : [value]))
  .pipe(
    z.custom<(string | number[])[]>(
      (list) =>
        Array.isArray(list) && list.length > 0 && list.every((each) => typeof each === "string" || isTokens(each)),
      "expected a text, a list of token ids, or a list of one or more of either",
    ),
  );
