import { randomUUID } from "node:crypto";
import { ApiError } from "./api-error.js";

/** An agent's request with 128 tools and a thousand turns has about 60,000. */
const MAX_VALUES = 100_000;
/** These are far cheaper to parse than other values. It is enough for 2,048 inputs of 512 tokens. */
const MAX_TOKEN_IDS = 2 ** 20;
const MAX_NESTING = 128;
const MAX_NUMBER_LENGTH = 1000;
const MAX_LONG_INTEGERS = 10_000;
/** No integer with fewer digits is past 2⁵³. */
const LONG_DIGITS = 16;
/** How many values the start of a body has, when that is looked at alone. */
const START_VALUES = 1000;

const [QUOTE, BACKSLASH, COMMA, COLON, MINUS, ZERO, NINE, SPACE, DELETE] = Buffer.from('"\\,:-09 \x7f');
const [OPEN_LIST, CLOSE_LIST, OPEN_OBJECT, CLOSE_OBJECT] = Buffer.from("[]{}");

const utf8 = new TextDecoder("utf-8", { fatal: true });

function excess(what: string, limit: number): ApiError {
  return new ApiError(
    "request_too_large",
    `The body has more than the limit of ${limit} ${what}.`,
    "send less at a time.",
  );
}

/**
 * Parses JSON whose cost a stranger decides. `JSON.parse` can be neither paused nor bounded, and rounds large
 * integers. So the bytes are scanned as they arrive, to count the values and to find those integers.
 */
export class JsonScan {
  readonly #chunks: Buffer[] = [];
  /** What would close each open list or object, outermost first. */
  readonly #closers: string[] = [];
  readonly #longIntegers: [start: number, end: number][] = [];
  #size = 0;
  #slowBytes = 0;
  #objectDepth = 0;
  #values = 0;
  #tokenIds = 0;
  #inString = false;
  #isEscaped = false;
  /** Of the number or word under way. */
  #literalLength = 0;
  #isInteger = true;
  /** A place between two items of one of the body's lists, and the text that would end the body there. */
  #start: { readonly size: number; readonly ending: string } | undefined;

  /** Escapes and bytes past ASCII, which are the slowest to parse, and which base64 all but lacks. */
  get slowBytes(): number {
    return this.#slowBytes;
  }

  /** Throws once the body is past a limit. */
  push(chunk: Buffer): void {
    this.#chunks.push(chunk);
    for (let at = 0; at < chunk.length; at++) {
      const byte = chunk[at];
      if (!this.#inString) this.#take(byte, this.#size + at);
      else if (this.#isEscaped || byte > DELETE) {
        this.#isEscaped = false;
        this.#slowBytes++;
      } else if (byte === BACKSLASH) this.#isEscaped = true;
      else if (byte === QUOTE) this.#inString = false;
    }
    this.#size += chunk.length;
    if (this.#values > MAX_VALUES) throw excess("keys and values", MAX_VALUES);
    if (this.#tokenIds > MAX_TOKEN_IDS) throw excess("token ids", MAX_TOKEN_IDS);
    if (this.#longIntegers.length > MAX_LONG_INTEGERS) throw excess("integers of 16 digits or more", MAX_LONG_INTEGERS);
  }

  /** The body's value, in which an integer past 2⁵³ is a `bigint`. It takes two calls, with a pause between them. */
  decode(): () => unknown {
    const bytes = Buffer.concat(this.#chunks.splice(0));
    const mark = randomUUID();
    let from = 0;
    let text = "";
    for (const [start, end] of this.#longIntegers) {
      const literal = bytes.toString("latin1", start, end);
      if (Number.isSafeInteger(Number(literal)) || !/^-?[1-9]\d*$/.test(literal)) continue;
      text += `${utf8.decode(bytes.subarray(from, start))}{"${mark}":"${literal}"}`;
      from = end;
    }
    text += utf8.decode(bytes.subarray(from));
    return () => (from === 0 ? JSON.parse(text) : withBigInts(JSON.parse(text), mark));
  }

  /** The first items of a body that was too large to parse, if they can be told apart. */
  parseStart(): unknown {
    try {
      return this.#start && JSON.parse(utf8.decode(Buffer.concat(this.#chunks, this.#start.size)) + this.#start.ending);
    } catch {
      return undefined;
    }
  }

  #take(byte: number, position: number): void {
    switch (byte) {
      case QUOTE:
        this.#inString = true;
        this.#values++;
        break;
      case OPEN_OBJECT:
      case OPEN_LIST:
        this.#values++;
        if (byte === OPEN_OBJECT) this.#objectDepth++;
        if (this.#closers.push(byte === OPEN_LIST ? "]" : "}") > MAX_NESTING) throw excess("levels", MAX_NESTING);
        break;
      case CLOSE_OBJECT:
      case CLOSE_LIST:
        this.#endLiteral(position);
        if (this.#closers.pop() === "}") this.#objectDepth--;
        break;
      case COMMA:
        this.#endLiteral(position);
        if (this.#closers.length <= 2 && (!this.#start || this.#values + this.#tokenIds <= START_VALUES)) {
          this.#start = { size: position, ending: this.#closers.toReversed().join("") };
        }
        break;
      default:
        if (byte <= SPACE || byte === COLON) this.#endLiteral(position);
        else this.#extendLiteral(byte);
    }
  }

  #extendLiteral(byte: number): void {
    if ((byte < ZERO || byte > NINE) && byte !== MINUS) this.#isInteger = false;
    if (++this.#literalLength <= MAX_NUMBER_LENGTH) return;
    const problem = `The body has a number or a bare word longer than the limit of ${MAX_NUMBER_LENGTH} characters.`;
    throw new ApiError("invalid_json", problem, "send a JSON object.");
  }

  #endLiteral(position: number): void {
    const length = this.#literalLength;
    if (length === 0) return;
    // Token ids stand in one of the body's own lists, or in a list within that.
    if (this.#isInteger && length < 10 && this.#objectDepth === 1) this.#tokenIds++;
    else this.#values++;
    if (this.#isInteger && length >= LONG_DIGITS) this.#longIntegers.push([position - length, position]);
    this.#literalLength = 0;
    this.#isInteger = true;
  }
}

function withBigInts(value: unknown, mark: string): unknown {
  if (typeof value !== "object" || value === null) return value;
  const holder = value as Record<string | number, unknown>;
  if (mark in holder) return BigInt(holder[mark] as string);
  for (const key of Array.isArray(value) ? value.keys() : Object.keys(value)) {
    if (typeof holder[key] === "object") holder[key] = withBigInts(holder[key], mark);
  }
  return value;
}
