import { misspelt } from "./errors.js";
import { type Format, isOneOf, PRECISIONS, type Precision, parseFormat, parsePrecision } from "./formats.js";

export const STATE_FORMATS = ["f32", "f16", "bf16", "fp8"] as const;
export type StateFormat = (typeof STATE_FORMATS)[number];

interface ValuesByShape {
  format: { readonly shape: "format"; readonly format: Format };
  weight: { readonly shape: "weight"; readonly stored: Format; readonly operand: Precision };
  mma: { readonly shape: "mma"; readonly activation: Precision; readonly weight: Precision };
  num: { readonly shape: "num"; readonly precision: Precision };
  optNum: { readonly shape: "optNum"; readonly precision: Precision | "none" };
  kv: { readonly shape: "kv"; readonly format: string };
  state: { readonly shape: "state"; readonly format: StateFormat };
}
export type Shape = keyof ValuesByShape;

const SHAPES = {
  gather: "format",
  act: "format",
  move: "format",
  compare: "format",
  weight: "weight",
  mma: "mma",
  accumulate: "num",
  compute: "num",
  scores: "num",
  softmax: "num",
  score: "num",
  scatter: "num",
  reduce: "num",
  scale: "optNum",
  combine: "optNum",
  cache: "kv",
  state: "state",
} as const satisfies Record<string, Shape>;

export type Step = keyof typeof SHAPES;
export const STEPS = Object.keys(SHAPES) as readonly Step[];
export type StepValue<S extends Step = Step> = ValuesByShape[(typeof SHAPES)[S]];

export function parseStep(text: string): Step | undefined {
  return isOneOf(STEPS, text) ? text : undefined;
}

export function shapeOf<S extends Step>(step: S): (typeof SHAPES)[S] {
  return SHAPES[step];
}

/** Reads `left<separator>right`; a fault in either half is reported against the whole text. */
function pair<T>(text: string, separator: string, form: string, read: (left: string, right: string) => T): T {
  const halves = text.split(separator);
  let allowed = `${form}, with precisions ${PRECISIONS.join(", ")}`;
  try {
    if (halves.length === 2) return read(halves[0], halves[1]);
  } catch (error) {
    allowed = `${form}, but ${(error as Error).message.replace(/\. Fix: .*$/s, "")}`;
  }
  throw misspelt("a pair of operands", text, [allowed]);
}

const PARSERS: { [S in Shape]: (text: string) => ValuesByShape[S] } = {
  format: (text) => ({ shape: "format", format: parseFormat(text) }),
  weight: (text) =>
    pair(text, "->", "<stored format>-><precision>", (stored, operand) => ({
      shape: "weight",
      stored: parseFormat(stored, "weight"),
      operand: parsePrecision(operand),
    })),
  mma: (text) =>
    pair(text, "*", "<precision>*<precision>", (activation, weight) => ({
      shape: "mma",
      activation: parsePrecision(activation),
      weight: parsePrecision(weight),
    })),
  num: (text) => ({ shape: "num", precision: parsePrecision(text) }),
  optNum(text) {
    if (text !== "none" && !isOneOf(PRECISIONS, text)) throw misspelt("a precision", text, [...PRECISIONS, "none"]);
    return { shape: "optNum", precision: text };
  },
  kv(text) {
    if (!/^\w+$/.test(text)) throw misspelt("a cache format", text, ["one or more ASCII letters", "digits or _"]);
    return { shape: "kv", format: text };
  },
  state(text) {
    if (!isOneOf(STATE_FORMATS, text)) throw misspelt("a state format", text, STATE_FORMATS);
    return { shape: "state", format: text };
  },
};

export function parseValue<S extends Step>(step: S, text: string): StepValue<S> {
  if (!parseStep(step)) throw misspelt("a step", step, STEPS);
  return PARSERS[SHAPES[step]](text) as StepValue<S>;
}

export function formatValue(value: StepValue): string {
  switch (value.shape) {
    case "weight":
      return `${value.stored}->${value.operand}`;
    case "mma":
      return `${value.activation}*${value.weight}`;
    case "num":
    case "optNum":
      return value.precision;
    default:
      return value.format;
  }
}
