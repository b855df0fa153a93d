import type { Chunk, GenerationResult } from "@plumbline/llm";

/** A stretch of an answer that is all of one kind. */
export interface Part {
  readonly kind: "reasoning" | "text" | "call";
  /** Its place among the answer's parts. */
  readonly index: number;
  /** Only a call has these two. */
  readonly id: string;
  readonly name: string;
  /** So far. A call's is its arguments, as JSON. */
  text: string;
}

/** What happens in one answer. A dialect words either the tokens or the parts. */
export type AnswerEvent =
  | { readonly type: "start" }
  | { readonly type: "token"; readonly chunk: Chunk }
  | { readonly type: "open"; readonly part: Part }
  | { readonly type: "delta"; readonly part: Part; readonly text: string }
  | { readonly type: "close"; readonly part: Part; readonly isCut: boolean }
  | { readonly type: "end"; readonly result: GenerationResult };

/** Turns one answer's chunks into events. `start` waits for the first token, so that a refusal can be an HTTP error. */
export class Narrator {
  #hasStarted = false;
  #open: Part | undefined;

  constructor(private readonly emit: (event: AnswerEvent) => void) {}

  push(chunk: Chunk): void {
    this.#start();
    this.emit({ type: "token", chunk });
    if (chunk.reasoning) this.#write("reasoning", chunk.reasoning);
    if (chunk.text) this.#write("text", chunk.text);
    for (const { id, name, arguments: text } of chunk.toolCalls ?? []) {
      if (id !== undefined) this.#begin("call", id, name);
      if (text) this.#write("call", text);
    }
  }

  end(result: GenerationResult): void {
    this.#start();
    if (this.#open) this.emit({ type: "close", part: this.#open, isCut: result.finishReason === "length" });
    this.emit({ type: "end", result });
  }

  #start(): void {
    if (!this.#hasStarted) this.emit({ type: "start" });
    this.#hasStarted = true;
  }

  #begin(kind: Part["kind"], id = "", name = ""): Part {
    const last = this.#open;
    if (last) this.emit({ type: "close", part: last, isCut: false });
    this.#open = { kind, index: last ? last.index + 1 : 0, id, name, text: "" };
    this.emit({ type: "open", part: this.#open });
    return this.#open;
  }

  #write(kind: Part["kind"], text: string): void {
    const part = this.#open?.kind === kind ? this.#open : this.#begin(kind);
    part.text += text;
    this.emit({ type: "delta", part, text });
  }
}

/** Whether a call's arguments are all there, which those of a call that was cut short are not. */
export function isWhole({ text }: Part): boolean {
  try {
    JSON.parse(text);
    return true;
  } catch {
    return false;
  }
}
