import { quote } from "../base/errors.js";
import {
  choice,
  freeText,
  type Grammar,
  NEVER,
  optional,
  repeat,
  SPACE,
  type Term,
  type Value,
  value,
} from "../grammar/terms.js";
import type { Reasoning } from "./reasoning.js";
import { type CallSyntax, callsTerm, openingsOf, textsOf } from "./tools/syntax.js";
import { type Calling, noToolSupport } from "./tools/tool.js";

export interface Calls {
  readonly syntax: CallSyntax;
  /** The arguments of each tool, by its name. */
  readonly tools: ReadonlyMap<string, Value>;
  readonly openings: readonly string[];
  readonly required: boolean;
  readonly parallel: boolean;
}

/** What an answer may hold. The grammar that constrains it and the parser that reads it both follow from this. */
export interface ReplyShape {
  readonly reasoning?: Reasoning;
  /** The value that stands in place of free text. */
  readonly answer?: Value;
  readonly calls?: Calls;
}

export function callsOf({ syntax, tools, required, parallel }: Calling): Calls {
  if (!syntax) throw noToolSupport("has a syntax for tool calls that is not known");
  const entries = tools.map(({ name, parameters, strict }) => {
    const blame = `The tool ${quote(name)} cannot be offered.`;
    return [name, value(parameters, { strict, object: true, notation: syntax.notation, blame })] as const;
  });
  const openings = openingsOf(
    syntax,
    tools.map(({ name }) => name),
  );
  return { syntax, tools: new Map(entries), openings, required, parallel };
}

/** The openings that are calls in the middle of a text too, and not only at its start. */
export function markedOpenings({ answer, calls }: ReplyShape): readonly string[] {
  return calls && !calls.syntax.unmarked && !answer ? calls.openings : [];
}

/** What follows the first reasoning. Free text is kept from every marker that the parser would act on. */
function bodyTerm(shape: ReplyShape, calls: Term, thought: Term): Term {
  const { reasoning, answer } = shape;
  const { opens = [], closes = [], required = false } = reasoning?.text ?? {};
  const [open, close] = [[SPACE, choice(...opens)], choice(...closes)];
  const called = [SPACE, calls];
  if (shape.calls?.required) return called;
  if (answer) return choice(called, [optional(open), SPACE, answer, SPACE, optional(close)]);

  const marked = markedOpenings(shape);
  const avoided = [...marked, ...closes];
  const starts = [...(shape.calls?.openings ?? []), ...opens, ...(reasoning ? [reasoning.open, reasoning.close] : [])];
  const text = choice([open, freeText(avoided)], required ? "" : freeText(avoided, starts));
  const earlier = reasoning?.text ? repeat(choice([text, close], thought)) : "";
  return [earlier, choice(called, [text, marked.length > 0 ? optional(calls) : ""])];
}

/** The grammar of a whole answer, for a tokenizer with these control tokens. */
export function grammarOf(shape: ReplyShape, controlTokens: Iterable<string>): Grammar {
  const { reasoning, calls: offer } = shape;
  const calls = offer ? callsTerm(offer.syntax, offer.tools, offer.parallel) : NEVER;
  const { open = "", close = "", text } = reasoning ?? {};
  const own = [
    open,
    close,
    ...(text?.opens ?? []),
    ...(text?.closes ?? []),
    ...(offer ? textsOf(offer.syntax) : []),
  ].join(" ");
  const controls = [...controlTokens].filter((control) => own.includes(control));
  if (!reasoning) return { term: bodyTerm(shape, calls, NEVER), controls };

  const thinking = freeText([close]);
  const body = bodyTerm(shape, calls, [SPACE, open, thinking, close]);
  // Models often call a tool without closing their reasoning.
  const thought = [thinking, choice([close, body], offer?.syntax.unmarked ? NEVER : calls)];
  return {
    term: reasoning.opened ? thought : choice([SPACE, open, thought], [optional([SPACE, close]), body]),
    controls,
  };
}
