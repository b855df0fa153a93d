import { ANY_TEXT, canFinish, follow, isFinished, MAX_CODE, rangeOf } from "./automaton.js";
import { CHECKS } from "./format-checks.js";
import { spend } from "./meter.js";
import { type Outcome, outcomeOf, type Shape, type StringShape, type Word } from "./shapes.js";

/** How far a string has come in one shape. */
interface Track {
  readonly shape: StringShape;
  readonly state: number;
  readonly text: string;
  /** In code points. */
  readonly count: number;
  /** Those of the shape's exceptions that start with the text. */
  readonly except: readonly string[];
}

function canEnd({ shape, state, text, count, except }: Track): boolean {
  if (!isFinished(shape.lengths, state, count) || except.some((word) => word.length === text.length)) return false;
  spend(shape.checks.length * text.length * 4);
  return shape.checks.every(({ name, holds }) => CHECKS[name](text, true) === holds);
}

function isViable(track: Track): boolean {
  return track.except.length === 0 || canEnd(track) || admits(track, 0, MAX_CODE);
}

function advance({ shape, state, text, count, except }: Track, code: number): Track | undefined {
  spend(1 + except.length / 16);
  const next = {
    shape,
    state: follow(shape.automaton, state, code),
    text: text + String.fromCodePoint(code),
    count: count + 1,
    except: except.length > 0 ? except.filter((word) => word.codePointAt(text.length) === code) : except,
  };
  if (!canFinish(shape.lengths, next.state, next.count)) return undefined;
  const mayPass = shape.checks.every(({ name, holds }) => !holds || CHECKS[name](next.text, false));
  return mayPass && isViable(next) ? next : undefined;
}

/** Whether any code point from `low` to `high` can come next. */
function admits(track: Track, low: number, high: number): boolean {
  const { automaton, lengths } = track.shape;
  const { starts } = automaton;
  for (let range = rangeOf(automaton, low); starts[range] <= high; range++) {
    spend(1 / 4);
    if (!canFinish(lengths, follow(automaton, track.state, starts[range]), track.count + 1)) continue;
    const last = Math.min(high, (starts[range + 1] ?? Infinity) - 1);
    // Only an exception or a check tells one code point of a range from another, so this soon ends.
    for (let code = Math.max(low, starts[range]); code <= last; code++) if (advance(track, code)) return true;
  }
  return false;
}

function startOf(shape: StringShape): Track {
  return { shape, state: 0, text: "", count: 0, except: shape.except };
}

export function hasString(shape: StringShape): boolean {
  return canFinish(shape.lengths, 0, 0) && isViable(startOf(shape));
}

export function allowsString(shape: Word | StringShape, text: string): boolean {
  if (shape.type === "word") return shape.value === text;
  const characters = [...text];
  spend(characters.length / 4);
  let state = 0;
  for (const [count, character] of characters.entries()) {
    state = follow(shape.automaton, state, character.codePointAt(0) as number);
    if (!canFinish(shape.lengths, state, count + 1)) return false;
  }
  return !shape.except.includes(text) && canEnd({ shape, state, text, count: characters.length, except: [] });
}

/** The start of a string, with the shapes that it can still come to have. */
export class StringCursor {
  private constructor(
    readonly text: string,
    private readonly words: readonly Word[],
    private readonly tracks: readonly Track[],
  ) {}

  static open(shapes: readonly Shape[]): StringCursor | undefined {
    const words = shapes.filter((shape) => shape.type === "word");
    return StringCursor.#of("", words, shapes.filter((shape) => shape.type === "string").map(startOf));
  }

  static #of(text: string, words: readonly Word[], tracks: readonly Track[]): StringCursor | undefined {
    return words.length + tracks.length > 0 ? new StringCursor(text, words, tracks) : undefined;
  }

  push(code: number): StringCursor | undefined {
    const { text, words, tracks } = this;
    spend(words.length / 16);
    return StringCursor.#of(
      text + String.fromCodePoint(code),
      words.length > 0 ? words.filter(({ value }) => value.codePointAt(text.length) === code) : words,
      tracks.map((track) => advance(track, code)).filter((track) => track !== undefined),
    );
  }

  admits(low: number, high: number): boolean {
    for (const { value } of this.words) {
      const code = value.codePointAt(this.text.length) ?? -1;
      if (low <= code && code <= high) return true;
    }
    return this.tracks.some((track) => admits(track, low, high));
  }

  /** The characters that can come next, if only the schema's own words have room for any. */
  get expected(): string | undefined {
    if (this.tracks.some(({ shape, count }) => count < shape.lengths.most)) return undefined;
    return this.words.map(({ value }) => value.charAt(this.text.length)).join("");
  }

  /** At least as many characters as can follow, if no pattern limits which. */
  get room(): number | undefined {
    const { text, words, tracks } = this;
    if (!tracks.some(({ shape }) => shape.automaton.starts[1] >= ANY_TEXT.starts[1])) return undefined;
    const most = tracks.reduce((room, { shape, count }) => Math.max(room, shape.lengths.most - count), 0);
    return words.reduce((room, { value }) => Math.max(room, value.length - text.length), most);
  }

  /** How many ASCII characters can follow, whichever they are. */
  get sureRoom(): number {
    const rooms = this.tracks.map(({ shape: { automaton, lengths, checks }, state, count, except }) => {
      const isFree = automaton.starts[1] >= 0x80 && follow(automaton, state, 0) === state && automaton.final[state] > 0;
      return isFree && checks.length + except.length === 0 && lengths.least <= lengths.most ? lengths.most - count : 0;
    });
    return rooms.reduce((a, b) => Math.max(a, b), 0);
  }

  /** Keeps to the strings that the schema spells out. */
  listedOnly(): StringCursor | undefined {
    return StringCursor.#of(this.text, this.words, []);
  }

  end(): Outcome | undefined {
    const words = this.words.filter(({ value }) => value.length === this.text.length);
    return outcomeOf(this.text, [...words, ...this.tracks.filter(canEnd).map(({ shape }) => shape)]);
  }
}
