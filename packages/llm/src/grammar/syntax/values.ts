import type { Notation } from "../terms.js";
import { ArrayCursor, ObjectCursor, type Opening } from "../values/containers.js";
import { NumberCursor } from "../values/numbers.js";
import { outcomeOf, type Shape } from "../values/shapes.js";
import { StringCursor } from "../values/strings.js";
import { bare, type Done, Quoted, type Quoting } from "./strings.js";
import { deferred, literal, type Next, output, space, type Thread } from "./threads.js";

const JSON_WORDS: Record<string, boolean | null> = { true: true, false: false, null: null };
const PYTHON_WORDS = { ...JSON_WORDS, True: true, False: false, None: null };

/** A mark that JSON has too. Nothing is asked of `rest` unless the mark is what comes. */
function mark(text: string, rest: () => Next): Next {
  return literal(text, () => output(text, rest()));
}

function number(cursor: NumberCursor | undefined, last: number, done: Done): Next {
  if (!cursor) return undefined;
  const outcome = cursor.end();
  const more: Thread = {
    step: (code) => number(cursor.push(code), code, done),
    expects: () => "0123456789.eE+-",
    detour: () => cursor.detour,
    isStranded: () => !outcome && cursor.detour > 0,
  };
  return output(String.fromCharCode(last), [more, outcome && done(outcome)]);
}

/** Reads values in one notation, and puts them out as JSON. What is valid is left to the cursors. */
export class ValueSyntax {
  readonly #python: boolean;
  readonly #quote: string | undefined;

  constructor({ python = false, quote }: Notation) {
    this.#python = python;
    this.#quote = quote;
  }

  /** A value that has one of the shapes. `list` is set where a string may leave its quotes unescaped. */
  value(shapes: readonly Shape[], done: Done, list?: Quoting["list"]): Next {
    if (shapes.length === 0) return undefined;
    const digits = (code: number): Next => number(NumberCursor.open(shapes, code), code, done);
    const has = (type: Shape["type"]): boolean => shapes.some((shape) => shape.type === type);
    return [
      this.#string(shapes, done, list),
      this.#constant(shapes, done),
      has("number") ? { step: digits, expects: () => "0123456789-" } : undefined,
      has("array") ? mark("[", () => this.#items(ArrayCursor.open(shapes), done, true)) : undefined,
      has("object") ? mark("{", () => this.#members(ObjectCursor.open(shapes), done, true)) : undefined,
    ];
  }

  #constant(shapes: readonly Shape[], done: Done): Next {
    const constants = shapes.filter((shape) => shape.type === "constant");
    if (constants.length === 0) return undefined;
    return Object.entries(this.#python ? PYTHON_WORDS : JSON_WORDS).map(([word, value]) => {
      const met = constants.filter((shape) => shape.value === value);
      const outcome = outcomeOf(value, met);
      return outcome && literal(word, () => output(String(value), done(outcome)));
    });
  }

  #string(shapes: readonly Shape[], done: Done, list?: Quoting["list"]): Next {
    const cursor = StringCursor.open(shapes);
    const marker = this.#quote;
    if (!cursor) return undefined;
    if (marker !== undefined) {
      const close: Done = (outcome) => literal(marker, () => done(outcome));
      return literal(marker, () => output('"', bare(cursor, { avoid: [marker], done: close })));
    }
    const python = this.#python;
    return (python ? ['"', "'"] : ['"']).map((quote) =>
      literal(quote, () => output('"', new Quoted(cursor, { quote: quote.charCodeAt(0), python, list, done }))),
    );
  }

  #items(cursor: ArrayCursor | undefined, done: Done, isFirst = false): Next {
    if (!cursor) return undefined;
    const item = (): Next => this.#filling(cursor.nextItem(), (after) => this.#items(after, done));
    return this.#list(cursor, "]", done, isFirst, item);
  }

  #members(cursor: ObjectCursor | undefined, done: Done, isFirst = false): Next {
    if (!cursor) return undefined;
    return this.#list(cursor, "}", done, isFirst, () => {
      const { shapes, fill } = cursor.nextKey();
      const afterKey: Done = (key) =>
        mark(":", () =>
          space(
            this.#filling(fill(key), (after) => this.#members(after, done)),
            true,
          ),
        );
      const quoted = this.#string(shapes, (key) => space(afterKey(key), true));
      const unquoted = this.#quote === undefined ? undefined : StringCursor.open(shapes);
      if (!unquoted) return quoted;
      const avoid = [this.#quote as string, ...':,"{}[]\n'];
      return [quoted, output('"', bare(unquoted, { avoid, trimmed: true, done: afterKey }))];
    });
  }

  #filling<After>({ shapes, fill }: Opening<After>, rest: (after: After) => Next): Next {
    // A number could end after each of its digits, and mostly does not.
    return this.value(shapes, (outcome) => deferred(() => rest(fill(outcome))));
  }

  /** What follows an opening bracket or an entry: the closing bracket, or one more entry. */
  #list(cursor: ArrayCursor | ObjectCursor, bracket: string, done: Done, isFirst: boolean, entry: () => Next): Next {
    const close = mark(bracket, () => {
      const outcome = cursor.end();
      return outcome && done(outcome);
    });
    return space([close, isFirst ? entry() : mark(",", () => space(entry(), true))], true);
  }
}
