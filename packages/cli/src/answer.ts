import type { Generation, Model } from "@plumbline/llm";
import { formatCount, note, printable } from "./terminal.js";

/** Streams an answer to stdout, then its figures to stderr. A pipe gets the text exactly; a terminal, made safe. */
export async function printAnswer(model: Model, answer: Generation): Promise<void> {
  let lineIsOpen = false;
  try {
    for await (const { text } of answer) {
      if (text === "") continue;
      process.stdout.write(process.stdout.isTTY ? printable(text) : text);
      lineIsOpen = !text.endsWith("\n");
    }
  } finally {
    if (lineIsOpen) process.stdout.write("\n");
    if (answer.result) note(closingLine(model, answer.result));
  }
}

function closingLine(model: Model, { usage, timings, finishReason }: NonNullable<Generation["result"]>): string {
  const { promptTokens, completionTokens } = usage;
  // The first token comes with the prompt's last step, so it counts only when it is alone.
  const perMs = timings.decodeMs > 0 ? (completionTokens - 1) / timings.decodeMs : completionTokens / timings.promptMs;
  const ending = { stop: "", "tool-calls": "", length: "; cut off at the token limit", abort: "; interrupted" }[
    finishReason
  ];
  const prompt = `prompt of ${promptTokens} in ${formatCount(timings.promptMs)} ms`;
  return `[${model.backend}: ${completionTokens} tokens, ${formatCount(1000 * perMs, 1)} tokens/s; ${prompt}${ending}]`;
}
