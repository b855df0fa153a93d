import { LlmError, quote } from "../base/errors.js";
import { Refusal } from "./jinja/globals.js";
import { OutOfSteps, OverLimit, withinSteps } from "./jinja/limits.js";
import { compile } from "./jinja/statements.js";
import type { Dict } from "./jinja/values.js";
import { Recent } from "./recent.js";

/** A template's text; or why it takes no such chat, which may be mended; or nothing, if its steps ran out. */
export type Outcome = string | { readonly refusal: string } | { readonly failure: string } | undefined;

const compiled = new Recent<ReturnType<typeof compile>>();

export function templateError(what: string, why: string): LlmError {
  const fix = "pass a working template as `chatTemplate`.";
  return new LlmError("bad-chat-template", `The chat template ${what}: ${quote(why)}.`, fix);
}

export function runTemplate(source: string, variables: Dict, steps: number): Outcome {
  const run = compiled.get(source, () => {
    try {
      return compile(source);
    } catch (error) {
      throw templateError("does not parse", (error as Error).message);
    }
  });
  try {
    return withinSteps(steps, () => run(variables));
  } catch (error) {
    const { message } = error as Error;
    if (error instanceof OverLimit) throw templateError("failed", message);
    if (error instanceof OutOfSteps) return undefined;
    return error instanceof Refusal ? { refusal: message } : { failure: message };
  }
}
