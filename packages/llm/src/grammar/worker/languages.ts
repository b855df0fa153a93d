import { type Assertion, type Concatenation, DFA, type Element, JS, NFA, type NoParent } from "refa";
import { MAX_CHARACTER, plain, type Spelling } from "./characters.js";
import { choice, type Term } from "./terms.js";

/** A regular set of strings. Unlike patterns, these can be intersected, so several constraints can hold at once. */
export type Language = DFA;

const ALPHABET = { maxCharacter: MAX_CHARACTER };
/** An automaton can be exponentially larger than its pattern. */
const MAX_STATES = 100_000;
const limit = (): DFA.LimitedNodeFactory => new DFA.LimitedNodeFactory(MAX_STATES);

function smallest(language: Language): Language {
  language.minimize();
  return language;
}

export function intersection(languages: readonly Language[]): Language {
  return languages.reduce((all, each) => smallest(DFA.fromIntersection(all, each, limit())), DFA.all(ALPHABET));
}

export function complement(language: Language): Language {
  const copy = language.copy(limit());
  copy.complement();
  return copy;
}

/** Spells a text so that a pattern matches it as it stands. */
export function literally(text: string): string {
  return text.replace(/\W/gu, (character) => `\\u{${character.codePointAt(0)?.toString(16)}}`);
}

/** A pattern for any one of these texts. */
export function anyOf(texts: readonly string[]): string {
  return `(${texts.map(literally).join("|")})`;
}

/** The strings in which the pattern finds a match. It throws on what it cannot express, such as `\b` or `\1`. */
export function matching(pattern: string): Language {
  // Unicode mode refuses needless escapes, such as `\-`, which are common.
  const source = pattern.replace(/\\([^A-Za-z0-9])/gu, (_escape, character) => literally(character));
  const { expression } = JS.Parser.fromLiteral({ source, flags: "u" }).parse({ simplify: false, maxNodes: MAX_STATES });
  return matchingAny(expression.alternatives, false);
}

/** The strings that the pattern matches from end to end. */
export function exactly(pattern: string): Language {
  return matching(`^(?:${pattern})$`);
}

/** The parser gives `^` and `$` as "no character behind" and "no character ahead". */
function isEdge(element: NoParent<Element> | undefined, kind: Assertion["kind"]): boolean {
  if (element?.type !== "Assertion" || element.kind !== kind || !element.negate) return false;
  const inner = element.alternatives.flatMap(({ elements }) => elements);
  return inner.length === 1 && inner[0].type === "CharacterClass" && inner[0].characters.isAll;
}

function matchingAny(alternatives: readonly NoParent<Concatenation>[], atStart: boolean): Language {
  const union = NFA.empty(ALPHABET);
  for (const { elements } of alternatives) union.union(matchingAll(elements, atStart));
  return smallest(DFA.fromFA(union, limit()));
}

/** Lookaheads are understood at the start of the string, where each is one more pattern that it must match. */
function matchingAll(elements: readonly NoParent<Element>[], atStart: boolean): Language {
  const [first, ...rest] = elements;
  if (isEdge(first, "behind")) return matchingAll(rest, true);
  if (atStart && first?.type === "Assertion" && first.kind === "ahead") {
    const ahead = matchingAny(first.alternatives, true);
    return intersection([first.negate ? complement(ahead) : ahead, matchingAll(rest, true)]);
  }
  if (first?.type === "Alternation" && rest.length === 0) return matchingAny(first.alternatives, atStart);

  const atEnd = isEdge(elements.at(-1), "ahead");
  const between = { type: "Concatenation", elements: elements.slice(0, atEnd ? -1 : undefined) } as const;
  const body = NFA.fromRegex(between, ALPHABET, {}, new NFA.LimitedNodeFactory(MAX_STATES));
  if (!atStart) body.prepend(NFA.all(ALPHABET));
  if (!atEnd) body.append(NFA.all(ALPHABET));
  return DFA.fromFA(body, limit());
}

/** A grammar with one rule for each state. */
export function termOf(language: Language, spell: Spelling): Term {
  const rules = new Map(
    [...language.nodes()].map((state) => [state, language.finals.has(state) ? choice("") : choice()]),
  );
  const spelled = new Map<string, Term>();
  for (const [state, { alternatives }] of rules) {
    for (const [target, characters] of state.out.invert(MAX_CHARACTER)) {
      const key = characters.toRangesString();
      if (!spelled.has(key)) spelled.set(key, spell(characters));
      alternatives.push([spelled.get(key) as Term, rules.get(target) as Term]);
    }
  }
  return rules.get(language.initial) as Term;
}

/** Any text in which none of the patterns finds a match. */
export function textAvoiding(patterns: readonly string[]): Term {
  return termOf(intersection(patterns.map((pattern) => complement(matching(pattern)))), plain);
}
