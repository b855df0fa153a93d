import { type AnswerEvent, isWhole, type Part } from "../../core/events.js";
import { newId } from "../../core/exchange.js";
import { verbatim } from "../../http/json-text.js";
import type { OutputItem } from "./store.js";
import type { Offer } from "./tools.js";

/** The name of an event, less `response.`, and its own fields. */
type Said = readonly [type: string, fields: object];

/** How one kind of output item is written, whole and as a stream. */
interface Kind {
  readonly idPrefix: string;
  /** Without `isDone`, as it is before any text. */
  fields(part: Part, isDone: boolean): object;
  readonly opening: readonly Said[];
  delta(text: string): readonly Said[];
  closing(part: Part): readonly Said[];
}

const textPart = (text: string): object => ({ type: "output_text", text, annotations: [], logprobs: [] });
const summaryPart = (text: string): object => ({ type: "summary_text", text });

const MESSAGE: Kind = {
  idPrefix: "msg_",
  fields: ({ text }, isDone) => ({ type: "message", role: "assistant", content: isDone ? [textPart(text)] : [] }),
  opening: [["content_part.added", { content_index: 0, part: textPart("") }]],
  delta: (delta) => [["output_text.delta", { content_index: 0, delta, logprobs: [] }]],
  closing: ({ text }) => [
    ["output_text.done", { content_index: 0, text, logprobs: [] }],
    ["content_part.done", { content_index: 0, part: textPart(text) }],
  ],
};

/** Most clients show only the summary, so that is the whole of the reasoning, as the content is. */
const REASONING: Kind = {
  idPrefix: "rs_",
  fields: ({ text }, isDone) => ({
    type: "reasoning",
    summary: isDone ? [summaryPart(text)] : [],
    content: isDone ? [{ type: "reasoning_text", text }] : [],
  }),
  opening: [["reasoning_summary_part.added", { summary_index: 0, part: summaryPart("") }]],
  delta: (delta) => [["reasoning_summary_text.delta", { summary_index: 0, delta }]],
  closing: ({ text }) => [
    ["reasoning_summary_text.done", { summary_index: 0, text }],
    ["reasoning_summary_part.done", { summary_index: 0, part: summaryPart(text) }],
  ],
};

function functionCall({ name, namespace }: Pick<Offer, "name" | "namespace">): Kind {
  return {
    idPrefix: "fc_",
    fields: ({ id, text }) => ({ type: "function_call", call_id: id, name, namespace, arguments: text }),
    opening: [],
    delta: (delta) => [["function_call_arguments.delta", { delta }]],
    closing: ({ text }) => [["function_call_arguments.done", { name, arguments: text }]],
  };
}

/** Its input is a string within the arguments, so it goes out only once they are whole. */
function customCall({ name, namespace }: Offer): Kind {
  const inputOf = (part: Part): string => (isWhole(part) ? JSON.parse(part.text).input : "");
  return {
    idPrefix: "ctc_",
    fields: (part) => ({ type: "custom_tool_call", call_id: part.id, name, namespace, input: inputOf(part) }),
    opening: [],
    delta: () => [],
    closing: (part) => [
      ["custom_tool_call_input.delta", { delta: inputOf(part) }],
      ["custom_tool_call_input.done", { input: inputOf(part) }],
    ],
  };
}

/** Its arguments are an object, which has no events of its own. */
const SEARCH_CALL: Kind = {
  idPrefix: "tsc_",
  fields: (part) => ({
    type: "tool_search_call",
    execution: "client",
    call_id: part.id,
    arguments: isWhole(part) ? verbatim(part.text) : {},
  }),
  opening: [],
  delta: () => [],
  closing: () => [],
};

/** Words an answer's parts as output items. */
export class Items {
  /** Those that are done. */
  readonly output: OutputItem[] = [];
  #id = "";
  #kind = MESSAGE;

  constructor(
    private readonly offers: readonly Offer[],
    private readonly say: (...said: Said) => void,
  ) {}

  hear(event: Extract<AnswerEvent, { part: Part }>): void {
    const { part } = event;
    const place = { output_index: part.index };
    const within = (all: readonly Said[]): void => {
      for (const [type, fields] of all) this.say(type, { item_id: this.#id, ...place, ...fields });
    };
    if (event.type === "delta") within(this.#kind.delta(event.text));
    else if (event.type === "open") {
      this.#kind = this.#kindOf(part);
      this.#id = newId(this.#kind.idPrefix);
      const item = { id: this.#id, ...this.#kind.fields(part, false), status: "in_progress" };
      this.say("output_item.added", { ...place, item });
      within(this.#kind.opening);
    } else {
      const isCut = part.kind === "call" ? !isWhole(part) : event.isCut;
      const item = { id: this.#id, ...this.#kind.fields(part, true), status: isCut ? "incomplete" : "completed" };
      within(this.#kind.closing(part));
      this.say("output_item.done", { ...place, item });
      this.output.push(item);
    }
  }

  #kindOf({ kind, name }: Part): Kind {
    if (kind !== "call") return kind === "text" ? MESSAGE : REASONING;
    const offer = this.offers.find(({ tool }) => tool.name === name);
    if (offer?.type === "tool_search") return SEARCH_CALL;
    return offer?.type === "custom" ? customCall(offer) : functionCall(offer ?? { name });
  }
}
