import type { Work } from "./slices.js";

/** Characters that are parsed at once, in a few milliseconds. */
const PIECE = 2 ** 17;
/** Each level is scanned again, and a tokenizer's lists lie at the third. */
const MOST_LEVELS = 3;
const [QUOTE, BACKSLASH, COMMA, COLON] = [...'"\\,:'].map((mark) => mark.charCodeAt(0));

/** One item of an array or an object: where it starts, where its value does, and the comma or bracket after it. */
type Member = readonly [start: number, value: number, end: number];

/** Gives the members that end a piece or make one, and undefined wherever it can be paused. */
function* cutsOf(text: string, piece: number): Generator<Member | undefined> {
  let [start, value, depth, lastCut, lastPause] = [1, 1, 0, 0, 0];
  for (let at = 1; at < text.length - 1; at++) {
    const code = text.charCodeAt(at);
    if (code === QUOTE) {
      for (at++; at < text.length && text.charCodeAt(at) !== QUOTE; at++) if (text.charCodeAt(at) === BACKSLASH) at++;
    } else if ((code | 0x20) === 0x7b) depth++;
    else if ((code | 0x20) === 0x7d) depth--;
    else if (code === COLON && depth === 0) value = at + 1;
    else if (code === COMMA) {
      if (depth === 0 && at - lastCut > piece) {
        yield [start, value, at];
        lastCut = at;
      } else if (at - lastPause > piece) {
        yield undefined;
        lastPause = at;
      }
      if (depth === 0) start = value = at + 1;
    }
  }
  yield [start, value, text.length - 1];
}

/** `JSON.parse`, in pieces. An object that takes several has no prototype, so that any key is its own. */
export function* parsingJson(json: string, piece = PIECE, levels = MOST_LEVELS): Work<unknown> {
  const text = json.replace(/^[ \n\r\t]+/, "").trimEnd();
  const [open, close] = text[0] === "[" ? "[]" : "{}";
  if (text.length <= piece || levels === 0 || text[0] !== open || !text.endsWith(close)) return JSON.parse(json);
  const whole = open === "[" ? [] : Object.create(null);
  let from = 1;
  for (const cut of cutsOf(text, piece)) {
    yield;
    if (!cut) continue;
    // The piece is parsed with a stand-in for its last value, which may be long itself.
    const [start, value, end] = cut;
    const last = text.slice(value, end);
    if (from === 1 && end === text.length - 1 && last.trim() === "") return JSON.parse(json);
    const part = JSON.parse(`${open}${text.slice(from, value)}0${close}`);
    const parsed = yield* parsingJson(last, piece, levels - 1);
    if (Array.isArray(whole)) for (const item of [...part.slice(0, -1), parsed]) whole.push(item);
    else Object.assign(whole, part)[JSON.parse(text.slice(start, value - 1))] = parsed;
    from = end + 1;
  }
  return whole;
}
