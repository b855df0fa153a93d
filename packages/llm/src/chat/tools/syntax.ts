import { ascii, choice, type Notation, repeat, SPACE, type Term, type Value, value } from "../../grammar/terms.js";

/**
 * Text as it stands, but for `$name`, `$id` and `$arguments`, and for `~`, where any white space may be. A space or a
 * line break after a `~` is the white space that is usual there.
 */
export type Pattern = string;

/** How a family of models writes tool calls: `open call separator call … close`. In each list, the usual form is first. */
export interface CallSyntax {
  readonly open?: readonly Pattern[];
  readonly call: readonly Pattern[];
  /** Absent if an answer has room for one call. */
  readonly separator?: Pattern;
  readonly close?: readonly Pattern[];
  /** How the arguments are spelt; by default, as JSON. */
  readonly notation?: Notation;
  /** Nothing marks the calls. They can then only start an answer, and are known by the name of a tool. */
  readonly unmarked?: boolean;
  /** For a family whose templates print no calls: what they print to announce this syntax, when they list tools. */
  readonly announcement?: RegExp;
  /** The role of a tool's result, for such a family, if it is not `tool`. */
  readonly resultRole?: string;
}

const PLACEHOLDER = /(\$name|\$id|\$arguments|~[ \n]?)/;
const MAX_ID_LENGTH = 64;
const ID = repeat(ascii("az", "AZ", "09", "_", "-"), 1, MAX_ID_LENGTH);

function expand<Part>(pattern: Pattern, literal: (text: string) => Part, slots: Record<string, Part>): Part[] {
  return pattern
    .split(PLACEHOLDER)
    .flatMap((piece, index) => (index % 2 ? [slots[piece] ?? slots["~"]] : piece === "" ? [] : [literal(piece)]));
}

/** A call up to its arguments, and from there on. */
export function halvesOf(call: Pattern): [head: Pattern, tail: Pattern] {
  return call.split("$arguments") as [Pattern, Pattern];
}

export function spell(pattern: Pattern, slots: Readonly<Record<string, string>> = {}): string {
  return expand(pattern, (text) => text, { "~": "", "~ ": " ", "~\n": "\n", ...slots }).join("");
}

/** Matches from the start of a text. A name is whole only once something follows it. */
export function expressionOf(pattern: Pattern): RegExp {
  const slots = { "~": "\\s*", $name: "([\\w.-]+)(?=[^\\w.-])", $id: "[\\w-]+" };
  return new RegExp(`^${expand(pattern, (text) => text.replace(/[^\w\s]/g, "\\$&"), slots).join("")}`);
}

function termOf(pattern: Pattern, slots: Record<string, Term> = {}): Term {
  return expand<Term>(pattern, (text) => text, { "~": SPACE, $id: ID, ...slots });
}

/** The ways in which models lay out the start of a call that nothing marks: as usual, compactly, or indented. */
function layoutsOf(start: Pattern): Pattern[] {
  const indented = (margin: string): Pattern => start.replace(/([{,[])~ ?/g, `$1\n${margin}`);
  const listed = (margin: string): Pattern => start.replace("[~", `[\n${margin}`);
  const layouts = [
    start,
    start.replace(/~[ \n]/g, ""),
    ...["  ", "    "].flatMap((each) => [indented(each), listed(each)]),
  ];
  return [...new Set(layouts.map((layout) => spell(layout, { $name: "$name" }).trim()))];
}

function startsOf({ open = [""] }: CallSyntax, call: Pattern): Pattern[] {
  return open.map((each) => each + halvesOf(call)[0]);
}

/** The texts that the calls can start with. The grammar keeps free text from them, so the reader can trust them. */
export function openingsOf(syntax: CallSyntax, names: readonly string[]): string[] {
  const starts = syntax.call.flatMap((call) => startsOf(syntax, call));
  if (!syntax.unmarked) return [...new Set(starts.map((start) => /^(?:<[^>~$]*>|[^~$]*)/.exec(start)?.[0] as string))];
  return starts.flatMap(layoutsOf).flatMap((layout) => names.map((name) => layout.replaceAll("$name", name)));
}

/** All of a syntax's own text, in which a tokenizer may have control tokens. */
export function textsOf({ open = [], call, separator = "", close = [], notation }: CallSyntax): string[] {
  return [...open, ...call, separator, ...close, notation?.quote ?? "", ...Object.values(notation?.parameters ?? {})];
}

/** Any arguments at all. */
export function anyArguments({ notation }: CallSyntax): Value {
  return value(true, { object: true, notation });
}

/** Forms that start alike share that start, so that it is checked once, and not for each form and tool. */
function toAnyTool(forms: readonly Pattern[], tools: ReadonlyMap<string, Value>): Term {
  const startOf = (form: Pattern): Pattern => form.slice(0, form.search(/\$name|\$arguments/));
  const alternatives = Array.from(new Set(forms.map(startOf)), (start) => {
    const rests = forms.filter((form) => startOf(form) === start).map((form) => form.slice(start.length));
    const toOne = ([$name, $arguments]: [string, Value]): Term =>
      choice(...rests.map((rest) => termOf(rest, { $name, $arguments })));
    return [termOf(start), choice(...Array.from(tools, toOne))];
  });
  return choice(...alternatives);
}

/** The grammar of the calls of an answer, given the arguments of each tool by its name. */
export function callsTerm(syntax: CallSyntax, tools: ReadonlyMap<string, Value>, parallel: boolean): Term {
  const { open = [""], call, separator, close = [""] } = syntax;
  const oneOf = (patterns: readonly Pattern[]): Term => choice(...patterns.map((pattern) => termOf(pattern)));
  const laidOut = (each: Pattern): Pattern[] =>
    startsOf(syntax, each)
      .flatMap(layoutsOf)
      .map((start) => `${start}~$arguments${halvesOf(each)[1]}`);

  const any = toAnyTool(call, tools);
  const first = syntax.unmarked ? toAnyTool(call.flatMap(laidOut), tools) : [oneOf(open), any];
  const others = parallel && separator !== undefined ? repeat([termOf(separator), any]) : "";
  return [first, others, oneOf(close), SPACE];
}
