import { quote } from "../../errors.js";
import { ascii, choice, repeat, type Term } from "../terms.js";
import { ANY_CHARACTER, charactersOf, NEEDS_ESCAPE, plain, quoted, type Spelling } from "./characters.js";
import type { Demands } from "./demands.js";
import { exactly, intersection, type Language, literally, matching, termOf, textAvoiding } from "./languages.js";
import { STRING_FORMATS } from "./string-formats.js";

const HEX = ascii("09", "af", "AF");
const D = choice("d", "D");
const NOT_SURROGATE = [choice([ascii("09", "ac", "AC", "ef", "EF"), HEX], [D, ascii("07")]), HEX, HEX];
const SURROGATE_PAIR = [D, ascii("89", "ab", "AB"), HEX, HEX, "\\u", D, ascii("cf", "CF"), HEX, HEX];
const JSON_CHARACTER = choice(
  plain(ANY_CHARACTER.without(NEEDS_ESCAPE)),
  ["\\", choice(...'"\\/bfnrt')],
  ["\\u", choice(NOT_SURROGATE, SURROGATE_PAIR)],
);

/** What `pattern` and `format` ask of a string. */
export function languagesOf({ schemas, document }: Demands): Language[] {
  const languages: Language[] = [];
  for (const { pattern, format } of schemas) {
    if (format !== undefined && Object.hasOwn(STRING_FORMATS, format)) languages.push(exactly(STRING_FORMATS[format]));
    // Zod names formats of its own, and spells each out as a pattern.
    else if (format !== undefined && pattern === undefined) document.cannotEnforce(`the format ${quote(format)}`);
    try {
      if (pattern !== undefined) languages.push(matching(pattern));
    } catch (error) {
      document.cannotEnforce(`the pattern ${quote(pattern)} (${quote((error as Error).message)})`);
    }
  }
  return languages;
}

function contents(demands: Demands, spell: Spelling, anyCharacter: Term): Term {
  const [least, most] = demands.count("Length");
  const languages = languagesOf(demands);
  if (languages.length === 0) return repeat(anyCharacter, least, most);
  return termOf(intersection([...languages, exactly(`[^]{${least},${Number.isFinite(most) ? most : ""}}`)]), spell);
}

export function jsonString(demands: Demands): Term {
  return ['"', contents(demands, quoted, JSON_CHARACTER), '"'];
}

/** A string with no quotes or escapes, which a tag will end. One with constraints is kept from tags by having no `<`. */
export function bareString(demands: Demands, closingTag: string): Term {
  const isFree = (["minLength", "maxLength", "pattern", "format"] as const).every(
    (name) => demands.all(name).length === 0,
  );
  if (isFree) return textAvoiding([literally(closingTag)]);
  const spell: Spelling = (characters) => plain(characters.without(charactersOf("<")));
  return contents(demands, spell, spell(ANY_CHARACTER));
}
