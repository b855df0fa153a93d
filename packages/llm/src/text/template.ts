import { Environment, Interpreter, Template } from "@huggingface/jinja";
import { LlmError, quote } from "../errors.js";
import { MAX_TEXT_LENGTH } from "./tokenizer.js";

/** A template comes with the model, and runs on the caller's thread. Real ones take a few milliseconds. */
const MAX_MILLISECONDS = 2000;
/** The same as in Jinja's own sandbox. */
const MAX_RANGE = 100_000;

const FIX = "pass a working template as `chatTemplate` (--chat-template).";

class BoundedInterpreter extends Interpreter {
  readonly #deadline = performance.now() + MAX_MILLISECONDS;

  override evaluate(...node: Parameters<Interpreter["evaluate"]>): ReturnType<Interpreter["evaluate"]> {
    if (performance.now() > this.#deadline) throw new Error(`it ran past the limit of ${MAX_MILLISECONDS} ms`);
    const result = super.evaluate(...node);
    const { value } = result;
    if ((typeof value === "string" || Array.isArray(value)) && value.length > MAX_TEXT_LENGTH) {
      throw new Error(`it built a value longer than the limit of ${MAX_TEXT_LENGTH}`);
    }
    return result;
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

/** Runs a Jinja template within fixed limits of time and size. */
export function renderTemplate(source: string, variables: Readonly<Record<string, unknown>>): string {
  // Jinja reads every kind of line ending as \n.
  const template = attempt("does not parse", () => new Template(source.replace(/\r\n?/g, "\n")));
  return attempt("failed", () => {
    const environment = new Environment();
    for (const [name, value] of Object.entries({ ...GLOBALS, ...variables })) environment.set(name, value);
    return String(new BoundedInterpreter(environment).run(template.parsed).value);
  });
}

function attempt<Result>(failure: string, work: () => Result): Result {
  try {
    return work();
  } catch (cause) {
    if (cause instanceof LlmError) throw cause;
    const problem = `The chat template ${failure}: ${quote((cause as Error).message)}.`;
    throw new LlmError("bad-chat-template", problem, FIX, { cause });
  }
}
