import type { ChatMessage, ContentPart, Generation, Model } from "@plumbline/llm";
import { PlumblineError } from "@plumbline/vocab";
import { printAnswer } from "../answer.js";
import { describeError } from "../errors.js";
import { readImageFile } from "../input.js";
import { note, table, warn } from "../terminal.js";
import { Editor } from "./editor.js";
import { History } from "./history.js";
import { typedPath } from "./paths.js";

/** A model, with the settings of one command. */
export interface Speaker {
  /** Answers the last of the turns so far. */
  ask(turns: readonly ChatMessage[], signal?: AbortSignal): Generation;
  /** The latest turns that leave room for an answer. */
  fit(turns: readonly ChatMessage[]): Promise<readonly ChatMessage[]>;
  /** Fails if the model cannot take this turn's images. */
  check(turn: ChatMessage): Promise<void>;
}

/** Models are trained with images before the question about them. */
export function userTurn(text: string, images: readonly ContentPart[]): ChatMessage {
  return { role: "user", content: images.length > 0 ? [...images, { type: "text", text }] : text };
}

/** Errors that one turn can cause, and that leave the next turn a chance. */
const RECOVERABLE = new Set([
  "context-exceeded",
  "bad-prompt",
  "bad-image",
  "no-image-decoder",
  "download-failed",
  "invalid-output",
]);

const HELP = table([
  ["/image FILE", "Send an image with the next message."],
  ["/clear", "Forget the conversation."],
  ["/bye", "Leave. So does Ctrl-D."],
  ["/help", "Show this."],
  ['"""', "Start a message of several lines, and end it. A pasted block needs no quotes."],
  ["Ctrl-C", "Stop an answer, or drop what is typed."],
  ["Up, Down", "Recall earlier messages."],
]).join("\n");

/** Talks with the user on the terminal until /bye or Ctrl-D. The images go with the first message. */
export async function chat(model: Model, speaker: Speaker, images: readonly ContentPart[]): Promise<void> {
  if (images.length > 0) await speaker.check(userTurn("", images));
  let attached = images;
  let turns: readonly ChatMessage[] = [];
  let answering: AbortController | undefined;
  const editor = new Editor(await History.open(), () => {
    answering?.abort();
    return answering !== undefined;
  });

  async function attach(path: string): Promise<void> {
    if (path === "") return warn("/image needs a file, as in /image photo.jpg.");
    try {
      const image = await readImageFile(typedPath(path));
      await speaker.check(userTurn("", [image]));
      attached = [...attached, image];
      note("The image goes with your next message.");
    } catch (error) {
      if (!(error instanceof PlumblineError)) throw error;
      warn(describeError(error));
    }
  }

  async function takeTurn(content: string, signal: AbortSignal): Promise<void> {
    const all = [...turns, userTurn(content, attached)];
    attached = [];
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
        [turns, attached] = [[], []];
        note("The conversation is cleared.");
      } else if (command && /^\/image(\s|$)/.test(command)) await attach(command.slice("/image".length).trim());
      else if (command === "/help" || command === "/?") warn(HELP);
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
