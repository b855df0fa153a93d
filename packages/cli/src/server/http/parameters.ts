import { isDeepStrictEqual } from "node:util";
import { z } from "zod";
import { ApiError, quote } from "./api-error.js";

/** In a list of messages, parts or tools. Each is checked and converted several times, with no pause. */
const MAX_ITEMS = 10_000;

/** What a body may hold. */
export interface Form<Schema extends z.ZodObject = z.ZodObject> {
  readonly schema: Schema;
  /** Parameters that change how a request is billed, stored, scheduled or sped up, and never its answer. */
  readonly ignored?: readonly string[];
  /** Parameters that are not implemented, each with the one value that asks for nothing. Many clients always send it. */
  readonly neutral?: Readonly<Record<string, unknown>>;
}

export type Read<Of extends Form> = z.output<Of["schema"]>;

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

function refusalOf(found: z.core.$ZodIssue, within: readonly string[] = []): ApiError {
  const { path, message, code, input } = deepest(found);
  const param = z.core.toDotPath([...within, ...path]);
  if (code === "invalid_type" && input === undefined) {
    return new ApiError("missing_required_parameter", `${param} is missing.`, `send ${param}.`, param);
  }
  const shown =
    typeof input === "string" ? quote(input) : ["number", "bigint"].includes(typeof input) ? input : undefined;
  return invalid(param, shown === undefined ? message : `${message}; it is ${shown}`);
}

export function isObject(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

/** A null is as good as nothing, and a parameter that the form lacks is refused by name. */
export function readParameters<Of extends Form>(body: object, form: Of, ...within: string[]): Read<Of> {
  const { schema, ignored = [], neutral = {} } = form;
  const given = Object.entries(body).filter(([, value]) => value !== null);
  for (const [name, value] of given) {
    const isHarmless = ignored.includes(name) || isDeepStrictEqual(value, neutral[name]);
    if (!isHarmless && !Object.hasOwn(schema.shape, name)) throw unsupported([...within, name].join("."));
  }
  const parsed = schema.safeParse(Object.fromEntries(given), { reportInput: true });
  if (parsed.success) return parsed.data as Read<Of>;
  throw refusalOf(parsed.error.issues[0], within);
}

/** Refuses the first wrong item in the lists of a body that has been cut short, and so may lack anything else. */
export function checkItems(start: object, { schema }: Form): void {
  const wrong = schema
    .safeParse(start, { reportInput: true })
    .error?.issues.find((each) => deepest(each).path[1] !== undefined);
  if (wrong) throw refusalOf(wrong);
}

/** Any JSON object, passed on as it is. */
export const JSON_OBJECT = z.custom<Record<string, unknown>>(isObject, "expected an object");

/** A list that is read up to its first wrong item. Zod's own would describe every one of millions. */
export function listOf<Item extends z.ZodType>(
  item: Item,
  { min = 0, max = MAX_ITEMS } = {},
): z.ZodType<z.output<Item>[]> {
  return z
    .unknown()
    .nonoptional()
    .transform((input, { issues }) => {
      if (!Array.isArray(input)) issues.push({ code: "invalid_type", expected: "array", input });
      else if (input.length < min) issues.push({ code: "too_small", origin: "array", minimum: min, input });
      const items: z.output<Item>[] = [];
      for (let index = 0; issues.length === 0 && index < (input as unknown[]).length; index++) {
        const { data, error } = item.safeParse((input as unknown[])[index], { reportInput: true });
        if (index === max) issues.push({ code: "too_big", origin: "array", maximum: max, input });
        else if (error)
          issues.push({ ...error.issues[0], path: [index, ...error.issues[0].path] } as z.core.$ZodRawIssue);
        else items.push(data);
      }
      return items;
    });
}

/** A text, or a list of these parts. */
export function textOr<Part extends z.ZodType>(part: Part): z.ZodType<string | z.output<Part>[]> {
  return z.union([z.string(), listOf(part)], "expected a text or a list");
}

function isTokens(value: unknown): value is number[] {
  return Array.isArray(value) && value.every((token) => typeof token === "number");
}

/** The model checks the ids. */
export const TOKENS = z.custom<number[]>(isTokens, "expected a list of token ids");

/** OpenAI's four ways to give prompts or inputs, as a list. */
export function textsOrTokens(max: number): z.ZodType<(string | number[])[]> {
  const one = z.custom<string | number[]>(
    (value) => typeof value === "string" || (isTokens(value) && value.length > 0),
    "expected a text or a list of token ids",
  );
  return z
    .unknown()
    .nonoptional()
    .transform((value): unknown => (Array.isArray(value) && typeof value[0] !== "number" ? value : [value]))
    .pipe(listOf(one, { min: 1, max }));
}
