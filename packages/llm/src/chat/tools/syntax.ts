import type { Term } from "../../grammar/worker/terms.js";
import type { Values } from "../../grammar/worker/values.js";
import type { TemplateCall, TemplateMessage } from "../messages.js";
import type { Reader, Reading, Write } from "../reader.js";
import type { OfferedTool } from "./tool.js";

/** Announces a call, and gives the place to write its arguments, as JSON. */
export type StartCall = (name: string) => Write;

/** What a template is given. */
export interface TemplateInput {
  readonly messages: readonly TemplateMessage[];
  readonly tools: readonly { readonly type: "function"; readonly function: object }[] | null;
  readonly [variable: string]: unknown;
}

/** How one family of models writes tool calls. A grammar holds the model to it, so `read` meets nothing malformed. */
export interface ToolSyntax {
  /** Whether a chat template is this family's. */
  recognizes(template: string): boolean;
  /** The parts of the syntax that a tokenizer may have as control tokens. */
  readonly markers: readonly string[];
  /** The texts that the calls can start with. */
  openings(tools: readonly OfferedTool[]): readonly string[];
  /** Whether an opening counts only at the start of an answer. */
  readonly onlyAtStart?: boolean;
  /** Whether values may have Python's `True`, `False` and `None`. */
  readonly python?: boolean;
  /** The grammar of a call to one tool. */
  call(tool: OfferedTool, values: Values): Term;
  /** The grammar of one to `most` calls, from the opening to the end of the answer. */
  calls(call: Term, most: number): Term;
  /** Reads the next call, from before the opening or from the end of the last. */
  read(input: Reader, start: StartCall, tools: readonly OfferedTool[]): Reading;
  /** Earlier calls as the model wrote them, for a template that prints only a message's content. */
  write?(calls: readonly TemplateCall["function"][]): string;
  /** Fits the input to what this family's templates expect. */
  adapt?(input: TemplateInput, template: string): TemplateInput;
}
