import type { ChatMessage, Generation, Model } from "@plumbline/llm";
import { PlumblineError } from "@plumbline/vocab";
import { printAnswer } from "../answer.js";
import { describeError } from "../errors.js";
import { note, table, warn } from "../terminal.js";
import { Editor } from "./editor.js";
import { History } from "./history.js";

/** A model, with the settings of one command. */
export interface Speaker {
  /** Answers the last of the turns so far. */
  ask(turns: readonly ChatMessage[], signal?: AbortSignal): Generation;
  /** The latest turns that leave room for an answer. */
  fit(turns: readonly ChatMessage[]): Promise<readonly ChatMessage[]>;
}

/** Errors that one turn can cause, and that leave the next turn a chance. */
const RECOVERABLE = new Set(["context-exceeded", "bad-prompt", "invalid-output"]);

const HELP = table([
  ["/clear", "Forget the conversation."],
  ["/bye", "Leave. So does Ctrl-D."],
  ["/help", "Show this."],
  ['"""', "Start a message of several lines, and end it. A pasted block needs no quotes."],
  ["Ctrl-C", "Stop an answer, or drop what is typed."],
  ["Up, Down", "Recall earlier messages."],
]).join("\n");

/** Talks with the user on the terminal until /bye or Ctrl-D. */
export async function chat(model: Model, speaker: Speaker): Promise<void> {
  let turns: readonly ChatMessage[] = [];
  let answering: AbortController | undefined;
  const editor = new Editor(await History.open(), () => {
    answering?.abort();
    return answering !== undefined;
  });

  async function takeTurn(content: string, signal: AbortSignal): Promise<void> {
    const all = [...turns, { role: "user", content }];
    let answer: Generation | undefined;
    let kept: readonly ChatMessage[] = all;
    try {
      kept = await speaker.fit(all);
      const dropped = (all.length - kept.length) / 2;
      const which = dropped === 1 ? "the oldest turn is" : `the ${dropped} oldest turns are`;
      if (dropped > 0) warn(`The context of ${model.contextLength} tokens is full, so ${which} dropped.`);
      answer = speaker.ask(kept, signal);
      await printAnswer(model, answer);
    } catch (error) {
      if (error instanceof PlumblineError && RECOVERABLE.has(error.code)) warn(describeError(error));
      else if (error !== signal.reason) throw error;
    }
    const { text, reasoning } = answer?.result ?? {};
    if (text) turns = [...kept, { role: "assistant", content: text, reasoning }];
  }

  note("Type a message, or /help.");
  editor.prompt();
  try {
    for await (const { text, isCommand } of editor.entries()) {
      const command = isCommand ? text.trim() : undefined;
      if (command === "/bye" || command === "/exit") return;
      if (command === "/clear") {
        turns = [];
        note("The conversation is cleared.");
      } else if (command === "/help" || command === "/?") warn(HELP);
      else if (command) warn(`There is no command ${command}; /help lists them. To send it, put it between """.`);
      else if (text.trim() !== "") {
        answering = new AbortController();
        await takeTurn(text, answering.signal);
        answering = undefined;
      }
      editor.prompt();
    }
    // Ctrl-D leaves the cursor after the prompt.
    warn("");
  } finally {
    editor.close();
  }
}
