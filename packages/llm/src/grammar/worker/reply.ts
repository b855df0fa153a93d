import { LlmError, problemOf, quote } from "../../base/errors.js";
import { callsComeFirst, type ReplyShape } from "../../chat/shape.js";
import { SYNTAXES } from "../../chat/tools/syntaxes.js";
import type { Calling } from "../../chat/tools/tool.js";
import { printEbnf } from "./ebnf.js";
import { anyOf, literally, textAvoiding } from "./languages.js";
import { choice, NEVER, optional, repeat, type Term } from "./terms.js";
import { Values } from "./values.js";

const LEAD = repeat(choice(" ", "\n"), 0, 2);

function satisfiable(term: Term): Term {
  if (printEbnf(term) !== undefined) return term;
  const fix =
    "look for bounds that cross, an empty enum, or a required property that refers to itself or is spelt otherwise in `properties`.";
  throw new LlmError("bad-schema", "No value that can be written is valid under the schema.", fix);
}

function callsTerm({ syntax: name, tools, parallel }: Calling): Term {
  const syntax = SYNTAXES[name];
  const calls = tools.map((tool) => {
    try {
      return satisfiable(
        syntax.call(tool, new Values(tool.parameters as never, { strict: tool.strict, python: syntax.python })),
      );
    } catch (error) {
      if (!(error instanceof LlmError)) throw error;
      throw new LlmError(error.code, `The tool ${quote(tool.name)} cannot be offered. ${problemOf(error)}`, error.fix);
    }
  });
  return syntax.calls(choice(...calls), parallel ? Number.POSITIVE_INFINITY : 1);
}

/** What follows the reasoning. Free text is kept from every marker that the parser would act on. */
function answerTerm(shape: ReplyShape): Term {
  const { schema, calling, reasoning } = shape;
  const calls = calling ? callsTerm(calling) : NEVER;
  if (calling?.required) return [LEAD, calls];
  if (!calling || schema !== undefined) {
    return [LEAD, choice(calls, satisfiable(new Values((schema ?? true) as never, { strict: true }).json()))];
  }
  const openings = anyOf(SYNTAXES[calling.syntax].openings(calling.tools));
  const notReasoning = reasoning ? [`^\\s*${literally(reasoning.open)}`] : [];
  if (callsComeFirst(shape)) return choice([LEAD, calls], textAvoiding([`^\\s*${openings}`, ...notReasoning]));
  return [textAvoiding([openings, ...notReasoning]), optional(calls)];
}

/** The grammar of a whole answer, in XGrammar's notation. */
export function replyGrammar(shape: ReplyShape): string {
  const { reasoning } = shape;
  const thought = reasoning ? [textAvoiding([literally(reasoning.close)]), reasoning.close] : "";
  const opening = reasoning && !reasoning.opened ? optional([LEAD, reasoning.open, thought]) : thought;
  return printEbnf([opening, answerTerm(shape)]) as string;
}
