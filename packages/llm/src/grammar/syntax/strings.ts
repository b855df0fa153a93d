import { firstMarker, partialMarker } from "../../text/markers.js";
import { MAX_CODE } from "../values/automaton.js";
import type { Outcome } from "../values/shapes.js";
import type { StringCursor } from "../values/strings.js";
import { isSpace, literal, mapThreads, type Next, output, type Thread } from "./threads.js";

export type Done = (outcome: Outcome) => Next;

const BACKSLASH = 0x5c;
const JSON_ESCAPES: Record<string, string> = {
  '"': '"',
  "\\": "\\",
  "/": "/",
  b: "\b",
  f: "\f",
  n: "\n",
  r: "\r",
  t: "\t",
};
const JSON_ESCAPE_LETTERS = `${Object.keys(JSON_ESCAPES).join("")}u`;
const PYTHON_ESCAPES: Record<string, string> = { "'": "'", a: "\x07", v: "\v" };
const PYTHON_HEX_DIGITS: Record<string, number> = { x: 2, u: 4, U: 8 };
const [HIGH_SURROGATE, LOW_SURROGATE, PAST_SURROGATES] = [0xd800, 0xdc00, 0xe000];

/** A character as it stands in a JSON string. */
function inJson(code: number): string {
  const character = String.fromCodePoint(code);
  return code < 0x20 || code === 0x22 || code === BACKSLASH ? JSON.stringify(character).slice(1, -1) : character;
}

function isHex(code: number): boolean {
  return /[\da-f]/i.test(String.fromCodePoint(code));
}

/** Hexadecimal digits, each of which leaves some value that `admits` takes. */
function hex(
  count: number,
  admits: (low: number, high: number) => boolean,
  done: (value: number, digits: string) => Next,
  digits = "",
): Next {
  const [low, high] = ["0", "f"].map((filler) => Number.parseInt(digits.padEnd(count, filler), 16));
  if (!admits(low, high)) return undefined;
  if (digits.length === count) return done(low, digits);
  return {
    step: (code) => (isHex(code) ? hex(count, admits, done, digits + String.fromCharCode(code)) : undefined),
    expects: () => "0123456789abcdefABCDEF",
  };
}

function paired(high: number, low: number): number {
  return 0x10000 + (high - HIGH_SURROGATE) * 0x400 + (low - LOW_SURROGATE);
}

/** The digits after `\u`. A surrogate must be one of a pair. */
function utf16Escape(cursor: StringCursor, done: (code: number, spelling: string) => Next): Next {
  function admitsPairs(highs: readonly [number, number], lows: readonly [number, number]): boolean {
    const [firstHigh, lastHigh] = [Math.max(highs[0], HIGH_SURROGATE), Math.min(highs[1], LOW_SURROGATE - 1)];
    const [firstLow, lastLow] = [Math.max(lows[0], LOW_SURROGATE), Math.min(lows[1], PAST_SURROGATES - 1)];
    if (firstHigh > lastHigh || firstLow > lastLow) return false;
    return cursor.admits(paired(firstHigh, firstLow), paired(lastHigh, lastLow));
  }
  const admits = (low: number, high: number): boolean =>
    cursor.admits(low, high) || admitsPairs([low, high], [0, 0xffff]);
  return hex(4, admits, (first, digits) => {
    if (first < HIGH_SURROGATE || first >= LOW_SURROGATE) return done(first, `\\u${digits}`);
    const finish = (second: number, more: string): Next => done(paired(first, second), `\\u${digits}\\u${more}`);
    return literal("\\u", () => hex(4, (low, high) => admitsPairs([first, first], [low, high]), finish));
  });
}

export interface Quoting {
  readonly quote: number;
  readonly python: boolean;
  /** Where a quote may be left unescaped: the list's separator, and its closing bracket. */
  readonly list?: { readonly separator: string; readonly close: string };
  readonly done: Done;
}

/** An escape where a plain character would do. A model that dislikes a key would spell all of it so, six tokens a letter. */
function needless(thread: Thread): Thread {
  if (thread instanceof Quoted) return thread;
  return {
    step: (code) => mapThreads(thread.step(code), needless),
    expects: () => thread.expects?.(),
    detour: () => 1,
  };
}

/** The inside of a string in JSON's or Python's quotes. */
export class Quoted implements Thread {
  constructor(
    private readonly cursor: StringCursor,
    private readonly quoting: Quoting,
    private readonly hasBareQuote = false,
  ) {}

  step(code: number): Next {
    const { cursor, quoting } = this;
    if (code === BACKSLASH) return this.#backslash();
    if (code !== quoting.quote) return code >= 0x20 || quoting.python ? this.#add(code) : undefined;
    const outcome = cursor.end();
    const inner = quoting.list && this.with(code, true);
    return [outcome && output('"', quoting.done(outcome)), output(inJson(code), inner?.afterQuote())];
  }

  admits(low: number, high: number): boolean {
    return this.cursor.admits(low, high);
  }

  expects(): string | undefined {
    const letters = this.cursor.expected;
    return letters === undefined ? undefined : `${letters}\\${String.fromCharCode(this.quoting.quote)}`;
  }

  room(): number | undefined {
    return this.quoting.python ? undefined : this.cursor.room;
  }

  sureRoom(): number {
    return this.quoting.python ? 0 : this.cursor.sureRoom;
  }

  detour(): number | undefined {
    return this.hasBareQuote ? 1 : undefined;
  }

  private with(code: number, hasBareQuote = this.hasBareQuote): Quoted | undefined {
    const cursor = this.cursor.push(code);
    return cursor && new Quoted(cursor, this.quoting, hasBareQuote);
  }

  #add(code: number, spelling = inJson(code)): Next {
    return output(spelling, this.with(code));
  }

  #backslash(): Next {
    if (!this.admits(0, MAX_CODE)) return undefined;
    const escaped: Thread = {
      step: (letter) => this.#escape(letter),
      admits: (low, high) => this.quoting.python && (this.with(BACKSLASH)?.admits(low, high) ?? false),
      expects: () => (this.quoting.python ? undefined : JSON_ESCAPE_LETTERS),
    };
    const { quote } = this.quoting;
    const isNeeded = this.admits(0, 0x1f) || this.admits(quote, quote) || this.admits(BACKSLASH, BACKSLASH);
    return isNeeded ? escaped : needless(escaped);
  }

  #escape(code: number): Next {
    const letter = String.fromCodePoint(code);
    if (letter in JSON_ESCAPES) return this.#add(JSON_ESCAPES[letter].charCodeAt(0), `\\${letter}`);
    const utf16 = letter === "u" ? utf16Escape(this.cursor, (each, spelling) => this.#add(each, spelling)) : undefined;
    if (!this.quoting.python) return utf16;
    if (letter in PYTHON_ESCAPES) return this.#add(PYTHON_ESCAPES[letter].charCodeAt(0));
    // Python keeps a backslash that starts no escape, as in `\d`. So does `C:\users` here.
    const slashed = this.with(BACKSLASH);
    const kept = slashed?.with(code);
    const spelling = inJson(BACKSLASH) + inJson(code);
    if (!(letter in PYTHON_HEX_DIGITS)) return output(spelling, kept);
    const admits = (low: number, high: number): boolean =>
      low <= MAX_CODE && this.admits(low, Math.min(high, MAX_CODE));
    return [
      utf16 ?? hex(PYTHON_HEX_DIGITS[letter], admits, (each) => this.#add(each)),
      output(spelling, kept?.unless(isHex)),
    ];
  }

  private unless(isBarred: (code: number) => boolean): Thread {
    return {
      step: (code) => (isBarred(code) ? undefined : this.step(code)),
      admits: (low, high) => this.admits(low, high),
      detour: () => this.detour(),
    };
  }

  /** Templates write `'it's'` and `'print('a')'`. Such a quote is text, unless the list goes on or ends after it. */
  private afterQuote(): Thread {
    const { separator, close } = this.quoting.list as NonNullable<Quoting["list"]>;
    const step = (code: number): Next => {
      const character = String.fromCodePoint(code);
      if (character === separator) return undefined;
      if (!isSpace(code) && character !== close) return this.step(code);
      const next = this.with(code);
      if (isSpace(code)) return output(inJson(code), next?.afterQuote());
      const { text } = this.cursor;
      if (!next || text.split("(").length <= text.split(close).length) return undefined;
      return output(
        close,
        next.unless((after) => `]${separator}`.includes(String.fromCodePoint(after))),
      );
    };
    return { ...this.unless(() => false), step };
  }
}

export interface Bareness {
  /** What the string cannot hold, unless the schema spells it out. */
  readonly avoid: readonly string[];
  /** Whether it cannot start with white space either. */
  readonly trimmed?: boolean;
  /** Reads the marker that ends it. */
  readonly done: Done;
}

/** A string with no escapes, up to a marker. `held` is the start of one that it must avoid. */
export function bare(cursor: StringCursor, bareness: Bareness, held = ""): Next {
  const { avoid, trimmed, done } = bareness;
  const step = (code: number): Next => {
    const tail = held + String.fromCodePoint(code);
    const isBarred = firstMarker(tail, avoid) !== undefined || (trimmed && cursor.text === "" && isSpace(code));
    const next = (isBarred ? cursor.listedOnly() : cursor)?.push(code);
    return next && output(inJson(code), bare(next, bareness, tail.slice(partialMarker(tail, avoid))));
  };
  const outcome = cursor.end();
  return [outcome && output('"', done(outcome)), { step, admits: (low, high) => cursor.admits(low, high) }];
}
