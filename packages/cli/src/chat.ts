import { createInterface } from "node:readline";
import type { ChatMessage, Generation, Model } from "@plumbline/llm";
import { PlumblineError } from "@plumbline/vocab";
import { printAnswer } from "./answer.js";
import { note } from "./terminal.js";

/** Answers the last of the turns so far. */
export type Ask = (turns: readonly ChatMessage[], signal?: AbortSignal) => Generation;

/** Errors that one turn can cause, and that leave the next turn a chance. */
const RECOVERABLE = new Set(["context-exceeded", "bad-prompt"]);

/** Talks with the user on the terminal until Ctrl-D. */
export async function chat(model: Model, ask: Ask): Promise<void> {
  const terminal = createInterface({ input: process.stdin, output: process.stderr, prompt: "> " });
  let turns: ChatMessage[] = [];
  let answering: AbortController | undefined;
  let open = true;

  terminal.on("close", () => {
    open = false;
  });
  terminal.on("SIGINT", () => {
    if (answering) answering.abort();
    else if (terminal.line === "") terminal.close();
    else clearLine();
  });

  function clearLine(): void {
    terminal.write(null, { ctrl: true, name: "e" });
    terminal.write(null, { ctrl: true, name: "u" });
  }

  async function takeTurn(content: string): Promise<void> {
    answering = new AbortController();
    const question = { role: "user", content };
    const answer = ask([...turns, question], answering.signal);
    try {
      await printAnswer(model, answer);
    } catch (error) {
      if (error instanceof PlumblineError && RECOVERABLE.has(error.code))
        note(`${error.message}\n/clear starts afresh.`);
      else if (error !== answering.signal.reason) throw error;
    }
    answering = undefined;
    if (answer.result?.text)
      turns.push(question, { role: "assistant", content: answer.result.text, reasoning: answer.result.reasoning });
  }

  note("Ctrl-C stops an answer, /clear starts afresh, Ctrl-D leaves.");
  terminal.prompt();
  try {
    for await (const line of terminal) {
      if (line.trim() === "/clear") turns = [];
      else if (line.trim() !== "") await takeTurn(line);
      if (open) terminal.prompt(true);
    }
  } finally {
    terminal.close();
    note("");
  }
}
