import { strip } from "./strings.js";

export interface Token {
  /** A `symbol` is an operator, a bracket, or one of `{{`, `}}`, `{%` and `%}`. */
  readonly kind: "data" | "name" | "symbol" | "string" | "number" | "end";
  readonly text: string;
  /** Where it starts in the source. */
  readonly at: number;
}

const OPENING = /\{([{%#])([-+]?)/g;
const RAW = /\s*raw\s*(-?)%\}/y;
const END_RAW = /\{%([-+]?)\s*endraw\s*([-+]?)%\}/g;
const END_COMMENT = /([-+]?)#\}/g;
const CLOSINGS: Readonly<Record<string, RegExp>> = { "{": /\s*(-?)\}\}/y, "%": /\s*([-+]?)%\}/y };
const KINDS = ["string", "number", "name", "symbol"] as const;
const TOKEN =
  /\s*(?:('[^'\\]*(?:\\.[^'\\]*)*'|"[^"\\]*(?:\\.[^"\\]*)*")|((?<=\.)\d+|\d[\d_]*(?:\.\d+)?(?:[eE][+-]?\d+)?)|([\p{L}_][\p{L}\p{N}_]*)|(\*\*|\/\/|[=!<>]=|[-+*/%~<>=.,:|()[\]{}]))/suy;
const ESCAPE = /\\(x[\da-fA-F]{2}|u[\da-fA-F]{4}|U[\da-fA-F]{8}|[0-7]{1,3}|.)/gs;
const ESCAPED: Readonly<Record<string, string>> = {
  ...{ n: "\n", r: "\r", t: "\t", b: "\b", f: "\f", v: "\v", a: "\x07" },
  ...{ "\\": "\\", "'": "'", '"': '"', "\n": "" },
};

function stringOf(literal: string): string {
  return literal.slice(1, -1).replace(ESCAPE, (written, code: string) => {
    if (/^[0-7]/.test(code)) return String.fromCodePoint(Number.parseInt(code, 8));
    return code.length > 1 ? String.fromCodePoint(Number.parseInt(code.slice(1), 16)) : (ESCAPED[code] ?? written);
  });
}

function syntaxError(source: string, at: number, problem: string): Error {
  return new Error(`${problem} on line ${source.slice(0, at).split("\n").length}`);
}

/** Splits a template as Jinja does under `trim_blocks` and `lstrip_blocks`, which transformers sets. */
function tokenize(source: string): Token[] {
  const tokens: Token[] = [];
  let at = 0;

  function read(pattern: RegExp): RegExpExecArray | null {
    pattern.lastIndex = at;
    const match = pattern.exec(source);
    if (match) at = pattern.lastIndex;
    return match;
  }
  function expect(pattern: RegExp, problem: string): RegExpExecArray {
    const match = read(pattern);
    if (match) return match;
    throw syntaxError(source, at, problem);
  }
  /** The text in front of a tag, less the white space that the tag takes. */
  function pushData(start: number, end: number, sign: string, isBlock: boolean): void {
    let text = source.slice(start, end);
    const lineStart = text.lastIndexOf("\n") + 1;
    const startsLine = lineStart > 0 || start === 0 || source[start - 1] === "\n";
    if (sign === "-") text = strip(text, null, "right");
    else if (isBlock && sign === "" && startsLine && !/\S/.test(text.slice(lineStart))) text = text.slice(0, lineStart);
    if (text !== "") tokens.push({ kind: "data", text, at: start });
  }
  function skipAfter(sign: string, isBlock: boolean): void {
    if (sign === "-") read(/\s*/y);
    else if (isBlock && sign === "" && source[at] === "\n") at++;
  }
  function readTag(kind: string): void {
    tokens.push({ kind: "symbol", text: `{${kind}`, at });
    for (let depth = 0; ; ) {
      const closing = depth === 0 && read(CLOSINGS[kind]);
      if (closing) {
        tokens.push({ kind: "symbol", text: closing[0].slice(-2), at: closing.index });
        skipAfter(closing[1], kind === "%");
        return;
      }
      const groups = expect(TOKEN, "a tag is not closed, or has a stray character,").slice(1);
      const index = groups.findIndex((group) => group !== undefined);
      const text = groups[index];
      depth += Number(text === "{") - Number(text === "}");
      tokens.push({ kind: KINDS[index], text: index === 0 ? stringOf(text) : text, at: at - text.length });
    }
  }

  for (;;) {
    const start = at;
    const opening = read(OPENING);
    if (!opening) break;
    const [, kind, sign] = opening;
    pushData(start, opening.index, sign, kind !== "{");
    const raw = kind === "%" && read(RAW);
    if (raw) {
      skipAfter(raw[1], false);
      const [first, end] = [at, expect(END_RAW, "a raw block is not closed")];
      pushData(first, end.index, end[1], true);
      skipAfter(end[2], true);
    } else if (kind === "#") skipAfter(expect(END_COMMENT, "a comment is not closed")[1], true);
    else readTag(kind);
  }
  pushData(at, source.length, "", false);
  return [...tokens, { kind: "end", text: "the end", at: source.length }];
}

/** A template's tokens, and how far a parser has read them. */
export class Tokens {
  readonly #source: string;
  readonly #tokens: readonly Token[];
  #next = 0;

  constructor(source: string) {
    this.#source = source.replace(/\r\n?/g, "\n").replace(/\n$/, "");
    this.#tokens = tokenize(this.#source);
  }

  peek(ahead = 0): Token {
    return this.#tokens[Math.min(this.#next + ahead, this.#tokens.length - 1)];
  }

  take(): Token {
    const token = this.peek();
    this.#next++;
    return token;
  }

  /** Whether these names or symbols, with spaces between them, come next. */
  sees(words: string): boolean {
    if (!words.startsWith(this.peek().text)) return false;
    return words.split(" ").every((word, ahead) => {
      const { kind, text } = this.peek(ahead);
      return text === word && (kind === "name" || kind === "symbol");
    });
  }

  skips(words: string): boolean {
    if (!this.sees(words)) return false;
    this.#next += words.split(" ").length;
    return true;
  }

  expect(words: string): void {
    if (!this.skips(words)) this.fail(words);
  }

  name(): string {
    return this.peek().kind === "name" ? this.take().text : this.fail("a name");
  }

  /** The source from a token up to the next that is unread. */
  since(token: Token): string {
    return this.#source.slice(token.at, this.peek().at).trim();
  }

  fail(expected: string): never {
    const { text, at } = this.peek();
    throw syntaxError(this.#source, at, `expected ${expected}, and found ${text.slice(0, 40)},`);
  }
}
