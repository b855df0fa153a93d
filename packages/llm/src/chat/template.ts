import { Environment, Interpreter, Template } from "@huggingface/jinja";
import { LlmError, quote } from "../base/errors.js";
import { MAX_TEXT_LENGTH } from "../text/tokenizer.js";

export type Variables = Readonly<Record<string, unknown>>;

/** The same as in Jinja's own sandbox. */
const MAX_RANGE = 100_000;

const FIX = "pass a working template as `chatTemplate` (--chat-template).";

type Node = Parameters<Interpreter["evaluate"]>[0];
type Value = ReturnType<Interpreter["evaluate"]>;

class OutOfTime extends Error {}

class BoundedInterpreter extends Interpreter {
  readonly #deadline: number;

  constructor(environment: Environment, milliseconds: number) {
    super(environment);
    this.#deadline = performance.now() + milliseconds;
  }

  override evaluate(node: Node, environment: Environment): Value {
    if (performance.now() > this.#deadline) throw new OutOfTime();
    const result = this.#stringified(node, environment) ?? super.evaluate(node, environment);
    const { value } = result;
    if ((typeof value === "string" || Array.isArray(value)) && value.length > MAX_TEXT_LENGTH) {
      throw new Error(`it built a value longer than the limit of ${MAX_TEXT_LENGTH}`);
    }
    return result;
  }

  /** The library's `string` filter refuses none and mappings, which templates apply it to when they print tools. */
  #stringified(node: Node, environment: Environment): Value | undefined {
    const { filter, operand } = (node ?? {}) as { filter?: { value?: string }; operand?: Node };
    if (node?.type !== "FilterExpression" || filter?.value !== "string") return undefined;
    const value = this.evaluate(operand, environment);
    if (value.type !== "NullValue" && value.type !== "ObjectValue") return undefined;
    const literal = { type: "StringLiteral", value: value.type === "NullValue" ? "None" : value.toString() };
    return super.evaluate(literal, environment);
  }
}

/** What transformers gives every template. The library sets up its own only for an interpreter with no bounds. */
const GLOBALS = {
  true: true,
  false: false,
  none: null,
  True: true,
  False: false,
  None: null,
  range(...bounds: number[]): number[] {
    const [start, stop, step = 1] = bounds.length === 1 ? [0, ...bounds] : bounds;
    const length = Math.ceil((stop - start) / step);
    if (length > MAX_RANGE) throw new Error(`it asked for a range of ${length}; the limit is ${MAX_RANGE}`);
    return Array.from({ length }, (_, index) => start + index * step);
  },
  raise_exception(reason: string): never {
    throw new LlmError(
      "bad-prompt",
      `The chat template refuses these messages: ${quote(reason)}.`,
      "change them as it says.",
    );
  },
  strftime_now: (format: string): string => new Template("{{ strftime_now(format) }}").render({ format }),
};

/** Runs a Jinja template within fixed limits of size. It gives undefined if the time runs out. */
export function renderTemplate(source: string, variables: Variables, milliseconds: number): string | undefined {
  // Jinja reads every kind of line ending as \n.
  const template = attempt("does not parse", () => new Template(source.replace(/\r\n?/g, "\n")));
  return attempt("failed", () => {
    const environment = new Environment();
    for (const [name, value] of Object.entries({ ...GLOBALS, ...variables })) environment.set(name, value);
    try {
      return String(new BoundedInterpreter(environment, milliseconds).run(template.parsed).value);
    } catch (error) {
      if (error instanceof OutOfTime) return undefined;
      throw error;
    }
  });
}

function attempt<Result>(failure: string, work: () => Result): Result {
  try {
    return work();
  } catch (cause) {
    throw cause instanceof LlmError ? cause : templateError(failure, cause as Error);
  }
}

export function templateError(failure: string, cause: Error): LlmError {
  return new LlmError("bad-chat-template", `The chat template ${failure}: ${quote(cause.message)}.`, FIX, { cause });
}
