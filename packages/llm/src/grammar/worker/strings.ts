import { quote } from "../../base/errors.js";
import { ANY_CHARACTER, charactersOf, NEEDS_ESCAPE, plain, quoted, type Spelling } from "./characters.js";
import type { Demands } from "./demands.js";
import { exactly, intersection, type Language, literally, matching, termOf, textAvoiding } from "./languages.js";
import { remembered } from "./remembered.js";
import { STRING_FORMATS } from "./string-formats.js";
import { ascii, choice, repeat, type Term } from "./terms.js";

const HEX = ascii("09", "af", "AF");
const D = choice("d", "D");
const NOT_SURROGATE = [choice([ascii("09", "ac", "AC", "ef", "EF"), HEX], [D, ascii("07")]), HEX, HEX];
const SURROGATE_PAIR = [D, ascii("89", "ab", "AB"), HEX, HEX, "\\u", D, ascii("cf", "CF"), HEX, HEX];
const JSON_CHARACTER = choice(
  plain(ANY_CHARACTER.without(NEEDS_ESCAPE)),
  ["\\", choice(...'"\\/bfnrt')],
  ["\\u", choice(NOT_SURROGATE, SURROGATE_PAIR)],
);

/** Counting characters within a pattern multiplies its states, so a generous `maxLength` is lowered, but not below 128. */
const COUNTED_STATES = 4000;
const COUNTED_LENGTH = 128;

const WITHOUT_TAGS = ANY_CHARACTER.without(charactersOf("<"));

export const languageOf: (pattern: string) => Language = remembered(matching);

/** What `pattern` and `format` ask of a string. */
export function patternsOf({ schemas, document }: Demands): string[] {
  const patterns: string[] = [];
  for (const { pattern, format } of schemas) {
    if (format !== undefined && Object.hasOwn(STRING_FORMATS, format)) patterns.push(`^(${STRING_FORMATS[format]})$`);
    // Zod names formats of its own, and spells each out as a pattern.
    else if (format !== undefined && pattern === undefined) document.cannotEnforce(`the format ${quote(format)}`);
    if (pattern === undefined) continue;
    try {
      languageOf(pattern);
      patterns.push(pattern);
    } catch (error) {
      document.cannotEnforce(`the pattern ${quote(pattern)} (${quote((error as Error).message)})`);
    }
  }
  return patterns;
}

/** The strings of these patterns and lengths, in one way of writing characters. */
function stringsIn(spell: Spelling, anyCharacter: Term): (patterns: string[], count: [number, number]) => Term {
  return remembered((patterns, [least, most]) => {
    if (patterns.length === 0) return choice(repeat(anyCharacter, least, most));
    const language = intersection(patterns.map((pattern) => languageOf(pattern)));
    const affordable = Math.max(least, COUNTED_LENGTH, Math.floor(COUNTED_STATES / language.countNodes()));
    const lengths = exactly(`[^]{${least},${Number.isFinite(most) ? Math.min(most, affordable) : ""}}`);
    return termOf(intersection([language, lengths]), spell);
  });
}

const quotedStrings = stringsIn(quoted, JSON_CHARACTER);
const taglessStrings = stringsIn((characters) => plain(characters.intersect(WITHOUT_TAGS)), plain(WITHOUT_TAGS));
const textBefore = remembered((tag: string) => textAvoiding([literally(tag)]));

export function jsonString(demands: Demands): Term {
  return ['"', quotedStrings(patternsOf(demands), demands.count("Length")), '"'];
}

/** A string with no quotes or escapes, which a tag will end. One with constraints is kept from tags by having no `<`. */
export function bareString(demands: Demands, closingTag: string): Term {
  const patterns = patternsOf(demands);
  const [least, most] = demands.count("Length");
  const isFree = patterns.length === 0 && least === 0 && !Number.isFinite(most);
  return isFree ? textBefore(closingTag) : taglessStrings(patterns, [least, most]);
}
