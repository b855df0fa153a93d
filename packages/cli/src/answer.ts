import type { Generation, Model } from "@plumbline/llm";
import { formatCount, note, printable } from "./terminal.js";

/** Text that arrives in pieces. A pipe gets it exactly; a terminal, made safe. */
class Passage {
  #lineIsOpen = false;

  constructor(private readonly stream: NodeJS.WriteStream) {}

  write(text: string): void {
    if (text === "") return;
    this.stream.write(this.stream.isTTY ? printable(text) : text);
    this.#lineIsOpen = !text.endsWith("\n");
  }

  endLine(): void {
    if (this.#lineIsOpen) this.write("\n");
  }
}

/** Streams an answer's text and calls to stdout, and its reasoning and figures to stderr. */
export async function printAnswer(model: Model, answer: Generation): Promise<void> {
  const [output, thoughts] = [new Passage(process.stdout), new Passage(process.stderr)];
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
        output.write(`${JSON.stringify({ name: call.name, arguments: JSON.parse(call.arguments) })}\n`);
      }
    }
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
