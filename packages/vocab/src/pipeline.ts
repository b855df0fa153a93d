import { misspelt, VocabError } from "./errors.js";
import { type Format, parseFormat } from "./formats.js";
import { BASE_OPS, type Op, stepsForBase, stepsOf } from "./ops.js";
import { formatValue, parseStep, parseValue, STEPS, type Step, type StepValue } from "./steps.js";

/** In what precision each step of an op happens, in order. */
export interface Pipeline {
  readonly input: Format;
  readonly steps: readonly { readonly step: Step; readonly value: StepValue }[];
  readonly output: Format;
}

export interface Difference {
  readonly step: Step | "input" | "output";
  readonly required: string;
  readonly declared: string;
}

/** A plan asks for the same few, thousands of times. They are frozen, since callers share them. */
const built = new Map<string, Pipeline>();

/** Builds an op's pipeline from one spelling for each of its steps. Input and output default to f32. */
export function pipelineOf(op: Op, spellings: { readonly [S in Step | "input" | "output"]?: string }): Pipeline {
  const key = op + JSON.stringify(Object.entries(spellings));
  const known = built.get(key);
  if (known) return known;
  const { input = "f32", output = "f32", ...given } = spellings;
  const steps = stepsOf(op);
  if (Object.keys(given).length !== steps.length || steps.some((step) => given[step] === undefined)) {
    throw new VocabError(
      "bad-pipeline",
      `${op} has the steps ${steps.join(", ")}; found ${Object.keys(given).join(", ") || "none"}.`,
      "give a value for each of its steps and no other.",
    );
  }
  const { freeze } = Object;
  const pipeline = freeze({
    input: parseFormat(input),
    steps: freeze(steps.map((step) => freeze({ step, value: freeze(parseValue(step, given[step] as string)) }))),
    output: parseFormat(output),
  });
  built.set(key, pipeline);
  return pipeline;
}

/** The value of one step, if the pipeline has that step. */
export function stepValue<S extends Step>(pipeline: Pipeline, step: S): StepValue<S> | undefined {
  return pipeline.steps.find((entry) => entry.step === step)?.value as StepValue<S> | undefined;
}

export function formatPipeline({ input, steps, output }: Pipeline): string {
  return `${input} -> [${steps.map(({ step, value }) => `${step} ${formatValue(value)}`).join(" | ")}] -> ${output}`;
}

export function parsePipeline(text: string): Pipeline {
  const [, input, body, output] = /^(\S+) -> \[([^\]]+)\] -> (\S+)$/.exec(text) ?? [];
  if (!body) throw misspelt("a pipeline", text, ["<format> -> [<step> <value> | …] -> <format>"]);
  const steps = body.split(" | ").map((entry) => {
    const [name, ...value] = entry.split(" ");
    const step = parseStep(name);
    if (!step) throw misspelt("a step", name, STEPS);
    return { step, value: parseValue(step, value.join(" ")) };
  });
  const order = steps.map(({ step }) => step).join(", ");
  if (!BASE_OPS.some((op) => stepsForBase(op)?.join(", ") === order)) {
    throw new VocabError("bad-pipeline", `No op has the steps ${order}.`, "give one op's steps, once each, in order.");
  }
  return { input: parseFormat(input), steps, output: parseFormat(output) };
}

function spellingsOf({ input, steps, output }: Pipeline): Map<Difference["step"], string> {
  return new Map([
    ["input", input],
    ...steps.map(({ step, value }): [Step, string] => [step, formatValue(value)]),
    ["output", output],
  ]);
}

/** Every way in which two pipelines differ. Higher precision than required is a difference too. */
export function comparePipelines(required: Pipeline, declared: Pipeline): Difference[] {
  const wanted = spellingsOf(required);
  const offered = spellingsOf(declared);
  return [...new Set([...wanted.keys(), ...offered.keys()])]
    .map((step) => ({ step, required: wanted.get(step) ?? "nothing", declared: offered.get(step) ?? "nothing" }))
    .filter((difference) => difference.required !== difference.declared);
}

export function formatDifference({ step, required, declared }: Difference): string {
  return `${step}: required ${required}, declared ${declared}`;
}
