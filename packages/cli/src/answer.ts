import type { Generation, Model } from "@plumbline/llm";
import { formatCount, note, print, printable, settings, warn } from "./terminal.js";

/** Text that arrives in pieces. A pipe gets it exactly; a terminal, made safe. */
class Passage {
  #lineIsOpen = false;

  constructor(
    private readonly isTerminal: boolean,
    private readonly send: (text: string) => void,
  ) {}

  write(text: string): void {
    if (text === "") return;
    this.send(this.isTerminal ? printable(text) : text);
    this.#lineIsOpen = !text.endsWith("\n");
  }

  endLine(): void {
    if (this.#lineIsOpen) this.write("\n");
  }
}

/** Streams an answer's text and calls to stdout, and its reasoning and figures to stderr. */
export async function printAnswer(model: Model, answer: Generation): Promise<void> {
  const output = new Passage(process.stdout.isTTY, print);
  const thoughts = new Passage(process.stderr.isTTY, (text) => settings.isQuiet || process.stderr.write(text));
  const { parseJson, stringifyJson } = await import("@plumbline/llm");
  try {
    for await (const { text, reasoning = "" } of answer) {
      thoughts.write(reasoning);
      if (text !== "") thoughts.endLine();
      output.write(text);
    }
  } finally {
    thoughts.endLine();
    output.endLine();
    if (answer.result?.finishReason === "tool-calls") {
      for (const call of answer.result.toolCalls) {
        output.write(`${stringifyJson({ name: call.name, arguments: parseJson(call.arguments) })}\n`);
      }
    }
    // Nobody asked for the context's limit, so an answer that it cuts off must not pass for whole.
    if (answer.result)
      (answer.result.finishReason === "length" && isContextFull(model, answer.result) ? warn : note)(
        closingLine(model, answer.result),
      );
  }
}

function isContextFull({ contextLength }: Model, { usage }: NonNullable<Generation["result"]>): boolean {
  return usage.promptTokens + usage.completionTokens >= contextLength;
}

function closingLine(model: Model, result: NonNullable<Generation["result"]>): string {
  const { usage, timings, finishReason } = result;
  const { promptTokens, completionTokens } = usage;
  // The first token comes with the prompt's last step, so it counts only when it is alone.
  const perMs = timings.decodeMs > 0 ? (completionTokens - 1) / timings.decodeMs : completionTokens / timings.promptMs;
  const length = isContextFull(model, result)
    ? `; cut off, since the context of ${model.contextLength} tokens is full`
    : "; cut off at the token limit";
  const ending = { stop: "", "tool-calls": "", length, abort: "; interrupted" }[finishReason];
  const prompt = `prompt of ${promptTokens} in ${formatCount(timings.promptMs)} ms`;
  return `[${model.backend}: ${completionTokens} tokens, ${formatCount(1000 * perMs, 1)} tokens/s; ${prompt}${ending}]`;
}
