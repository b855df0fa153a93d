import { createInterface, type Interface, type Key } from "node:readline";
import { PassThrough } from "node:stream";
import { type History, MAX_ENTRIES } from "./history.js";

const QUOTES = '"""';
const PROMPTS = { first: "> ", more: ". " };
/** Asks the terminal to mark the start and the end of what is pasted. */
const BRACKETED_PASTE = { on: "\x1b[?2004h", off: "\x1b[?2004l" };
/** For a terminal that marks nothing: no typist follows Enter with another key this soon. */
const PASTE_GAP_MS = 15;
/** Stands for a line break in the history, which readline shows on one line. */
const LINE_BREAK = "␤";

export interface Entry {
  readonly text: string;
  /** Whether it is one line that starts with a slash. */
  readonly isCommand: boolean;
}

/** Gathers the terminal's lines into messages: a line, a pasted block, or all between triple quotes. */
export class Editor {
  readonly #terminal: Interface;
  readonly #entries = new PassThrough({ objectMode: true });
  /** readline's own list, which would otherwise hold each line of a block. */
  #recalled: string[] = [];
  #lines: string[] = [];
  #isPasting = false;
  #beganInPaste = false;
  #isClosed = false;
  #gap: NodeJS.Timeout | undefined;

  /** `interrupt` is offered each Ctrl-C, and says whether it had something to stop. */
  constructor(
    private readonly history: History,
    interrupt: () => boolean,
  ) {
    this.#terminal = createInterface({
      input: process.stdin,
      output: process.stderr,
      crlfDelay: Number.POSITIVE_INFINITY,
      history: [...history.entries],
      historySize: MAX_ENTRIES,
    })
      .on("line", (line) => this.#onLine(line))
      .on("history", (recalled) => this.#recall(recalled))
      .on("SIGINT", () => interrupt() || this.#discard())
      .on("SIGCONT", () => this.prompt())
      .on("close", () => this.#onClose());
    process.stdin.prependListener("keypress", this.#onKey);
    process.on("exit", this.#restoreTerminal);
  }

  /** What was entered, in order. It ends at Ctrl-D. */
  entries(): AsyncIterable<Entry> {
    return this.#entries;
  }

  prompt(): void {
    if (this.#isClosed) return;
    if (this.#terminal.terminal) process.stderr.write(BRACKETED_PASTE.on);
    this.#terminal.setPrompt(this.#lines.length > 0 ? PROMPTS.more : PROMPTS.first);
    this.#terminal.prompt(true);
  }

  close(): void {
    this.#terminal.close();
  }

  readonly #onKey = (_text: string | undefined, { name }: Key = {}): void => {
    if (name === "paste-start" || name === "paste-end") this.#isPasting = name === "paste-start";
    if (!this.#gap || name === "enter" || name === "return" || name === "paste-end") return;
    this.#cancelGap();
    this.prompt();
  };

  #onLine(line: string): void {
    if (this.#lines.length === 0) this.#beganInPaste = this.#isPasting;
    this.#lines.push(this.#isPasting ? line : line.replaceAll(LINE_BREAK, "\n"));
    this.#cancelGap();
    if (this.#isPasting || this.#isInQuotes()) this.prompt();
    else if (!this.#terminal.terminal) this.#submit();
    else {
      // Timers run before input is read, so on a busy machine the next key may be waiting.
      const gap = setTimeout(() => setImmediate(() => this.#gap === gap && this.#submit()), PASTE_GAP_MS);
      this.#gap = gap;
    }
  }

  #isInQuotes(): boolean {
    const text = this.#lines.join("\n").trim();
    if (!text.startsWith(QUOTES)) return false;
    const rest = text.slice(QUOTES.length);
    // Pasted Python may start with a docstring.
    return !(this.#beganInPaste ? rest.includes(QUOTES) : rest.endsWith(QUOTES));
  }

  #cancelGap(): void {
    clearTimeout(this.#gap);
    this.#gap = undefined;
  }

  #submit(): void {
    this.#cancelGap();
    const entered = this.#lines.splice(0).join("\n").trimEnd();
    const quoted = entered.match(/^\s*"""\n?(.*?)\n?"""$/s)?.[1];
    if (entered !== "") void this.history.add(entered.replaceAll("\n", LINE_BREAK));
    this.#recall(this.#recalled);
    const entry: Entry = { text: quoted ?? entered, isCommand: /^\s*\/.*$/.test(entered) };
    this.#entries.write(entry);
  }

  #recall(recalled: string[]): void {
    this.#recalled = recalled;
    recalled.splice(0, recalled.length, ...this.history.entries.slice(0, MAX_ENTRIES));
  }

  /** Ctrl-C drops what has been typed, and with nothing typed it leaves. */
  #discard(): void {
    if (this.#terminal.line === "" && this.#lines.length === 0) return void this.close();
    this.#cancelGap();
    this.#lines = [];
    this.#terminal.write(null, { ctrl: true, name: "e" });
    this.#terminal.write(null, { ctrl: true, name: "u" });
    this.prompt();
  }

  #onClose(): void {
    if (this.#isClosed) return;
    if (this.#gap) this.#submit();
    this.#isClosed = true;
    process.stdin.off("keypress", this.#onKey);
    process.off("exit", this.#restoreTerminal);
    this.#restoreTerminal();
    this.#entries.end();
  }

  readonly #restoreTerminal = (): void => {
    if (this.#terminal.terminal) process.stderr.write(BRACKETED_PASTE.off);
  };
}
