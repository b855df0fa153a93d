import { toJson } from "./jinja/print.js";
import type { Dict, List, Value } from "./jinja/values.js";
import { dictOf, type Turn } from "./messages.js";

/** How a template wants its messages, where that is not as transformers documents them. */
export interface Shape {
  /** Content is a list of parts, as for most models that also take images. */
  readonly contentAsParts?: boolean;
  /** Each of the assistant's turns has its reasoning, even if that is empty. */
  readonly emptyReasoning?: boolean;
  readonly argumentsAsText?: boolean;
  /** A turn with calls has `None` for its content. */
  readonly noContent?: boolean;
  /** Mistral's templates refuse any id that is not nine letters and digits. */
  readonly shortIds?: boolean;
}

/** A chat on its way to a template. */
export interface Chat {
  readonly turns: readonly Turn[];
  /** Each is `{ type: "function", function: { name, description, parameters } }`. */
  readonly tools?: List;
  readonly variables?: Dict;
  readonly shape?: Shape;
}

const SHORT_ID = /^[a-zA-Z0-9]{9}$/;

function shortener(): (id: string) => string {
  const ids = new Map<string, string>();
  return (id) => {
    if (!ids.has(id)) ids.set(id, SHORT_ID.test(id) ? id : String(ids.size).padStart(9, "call00000"));
    return ids.get(id) as string;
  };
}

function messageOf(turn: Turn, shape: Shape, idOf: (id: string) => string): Dict {
  const { role, calls, answers, fields } = turn;
  const content = turn.parts ?? (shape.contentAsParts ? [dictOf({ type: "text", text: turn.content })] : turn.content);
  const reasoning = turn.reasoning ?? (shape.emptyReasoning && role === "assistant" ? "" : undefined);
  // transformers fills in these two from one another. Other templates read `reasoning` or `thought`.
  const known = turn.reasoning ?? fields?.get("reasoning_content") ?? fields?.get("thinking") ?? reasoning;
  const message = dictOf({
    role,
    content: calls && shape.noContent ? null : content,
    reasoning_content: known,
    thinking: known,
    reasoning,
    thought: reasoning,
    tool_calls: calls?.map(({ id, name, arguments: given }) => {
      const called = dictOf({ name, arguments: shape.argumentsAsText ? toJson(given) : given });
      return dictOf({ id: idOf(id), type: "function", function: called });
    }),
    tool_call_id: answers && idOf(answers.id),
    name: answers?.name,
  });
  for (const [name, value] of fields ?? []) if (value !== null) message.set(name, value);
  return message;
}

/** The variables that transformers gives a template, to ask for the assistant's next turn. */
export function variablesOf({ turns, tools, variables = new Map(), shape = {} }: Chat): Dict {
  const idOf = shape.shortIds ? shortener() : (id: string) => id;
  const messages = turns.map((turn) => messageOf(turn, shape, idOf));
  const defaults = dictOf({ documents: null, add_generation_prompt: true, tools: null });
  return new Map<Value, Value>([...defaults, ...variables, ...dictOf({ tools, messages })]);
}

export const functionsOf = ({ tools = [] }: Chat): Dict[] =>
  tools.map((tool) => (tool as Dict).get("function") as Dict);
