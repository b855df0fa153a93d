import { spend } from "../values/meter.js";

/** One reading of the text so far. It never changes, so a character is tried by taking a step and dropping the result. */
export interface Thread {
  step(code: number): Next;
  /** Whether it takes any of a range of code points beyond ASCII. By default it takes none. */
  admits?(low: number, high: number): boolean;
  /** All the characters that it might take, if they are few. It only saves trying the others. */
  expects?(): string | undefined;
  /** For `runOf`, which asks the last of the threads. */
  runAmong?(threads: readonly Thread[]): number | undefined;
  /** Inside a JSON string that takes any text, at least as many characters as there is room for. */
  room?(): number | undefined;
  /** Inside such a string, a number of characters that it surely takes if none needs an escape. */
  sureRoom?(): number;
  /** Above 0 if it reads an unusual spelling. A model may take such a way, but is not led into it. */
  detour?(): number | undefined;
  /** Whether it is in a number that is invalid as it stands, and that no plain spelling starts with. */
  isStranded?(): boolean;
}

/** JSON text that a step adds to the translation of a value. */
export interface Output {
  readonly json: string;
  readonly rest: Next;
}

/** All the readings that go on from some place, the preferred first. A list may hold itself, which makes a loop. */
export type Next = Thread | Output | readonly Next[] | undefined;

/** Reached when the text is complete. */
export const END: Thread = { step: () => undefined, expects: () => "" };

export function output(json: string, rest: Next): Next {
  return rest && { json, rest };
}

/** Calls `visit` for each thread, with the output on the way to it. */
export function walk(next: Next, visit: (thread: Thread, json: string) => void, json = "", seen?: Set<Next>): void {
  if (next === undefined) return;
  if ("step" in next) visit(next, json);
  else if ("json" in next) walk(next.rest, visit, json + next.json, seen);
  else if (!seen?.has(next)) {
    const lists = (seen ?? new Set<Next>()).add(next);
    for (const each of next) walk(each, visit, json, lists);
  }
}

/** Puts something in the place of each thread, and keeps the output on the way to it. */
export function mapThreads(next: Next, replace: (thread: Thread) => Next): Next {
  const readings: Next[] = [];
  walk(next, (thread, json) => readings.push(output(json, replace(thread))));
  return readings;
}

/** As `walk`, for the threads alone: most of a grammar's time is spent here. */
function collect(next: Next, threads: Thread[], seen?: Set<Next>): void {
  if (next === undefined) return;
  if (Array.isArray(next)) {
    if (seen?.has(next)) return;
    const lists = (seen ?? new Set<Next>()).add(next);
    for (const each of next) collect(each, threads, lists);
  } else if ("step" in next) threads.push(next);
  else collect((next as Output).rest, threads, seen);
}

function distinct(threads: Thread[]): Thread[] {
  spend(threads.length);
  // If the callback names `threads`, webpack's minifier gives that and `thread` one name.
  const mayRepeat = threads.length > 8 || threads.some((thread, index, all) => all.indexOf(thread) < index);
  return mayRepeat ? [...new Set(threads)] : threads;
}

export function threadsOf(next: Next): Thread[] {
  const threads: Thread[] = [];
  collect(next, threads);
  return distinct(threads);
}

export function stepAll(threads: readonly Thread[], code: number): Thread[] {
  if (threads.length === 1) return threadsOf(threads[0].step(code));
  const readings: Next[] = [];
  for (const thread of threads) {
    const next = thread.step(code);
    if (next) readings.push(next);
  }
  return threadsOf(readings.length > 1 ? readings : readings[0]);
}

export function expectedBy(threads: readonly Thread[]): string | undefined {
  let all = "";
  for (const thread of threads) {
    const own = thread.expects?.();
    if (own === undefined) return undefined;
    all += own;
  }
  return all;
}

/** Works out what follows only once a character is tried on it. It must not be the end of the text. */
export function deferred(later: () => Next): Thread {
  let known: Next;
  const rest = (): Next => (known ??= later());
  return {
    step: (code) => mapThreads(rest(), (thread) => thread.step(code)),
    admits: (low, high) => threadsOf(rest()).some((thread) => thread.admits?.(low, high)),
    expects: () => expectedBy(threadsOf(rest())),
    runAmong: (threads) => (threads.length === 1 ? runOf(threadsOf(rest())) : undefined),
  };
}

/** A text as it stands. What follows is worked out only once it has been read. */
export function literal(text: string, rest: () => Next, at = 0): Next {
  const expected = text.codePointAt(at);
  if (expected === undefined) return rest();
  return {
    step: (code) => (code === expected ? literal(text, rest, at + (code > 0xffff ? 2 : 1)) : undefined),
    admits: (low, high) => low <= expected && expected <= high,
    expects: () => String.fromCodePoint(expected),
  };
}

const [TAB, LINE_FEED, CARRIAGE_RETURN, BLANK] = [0x09, 0x0a, 0x0d, 0x20];
/** A run may be longer only by a line's indentation, of spaces or of tabs. */
const MAX_SPACE = 8;
const MAX_INDENTED_SPACE = 100;

export const SPACES = [BLANK, LINE_FEED, TAB, CARRIAGE_RETURN];

export function isSpace(code: number): boolean {
  return code === BLANK || code === LINE_FEED || code === TAB || code === CARRIAGE_RETURN;
}

/** A run of white space is 256 times its length, plus the character that its last line is made of so far, if it is one. */
export function runAfter(run: number, code: number): number | undefined {
  const [length, indent] = [run >> 8, run & 255];
  const isIndent = (code === BLANK || code === TAB) && (indent === code || indent === LINE_FEED);
  if (!isSpace(code) || length >= (isIndent ? MAX_INDENTED_SPACE : MAX_SPACE)) return undefined;
  return 256 * (length + 1) + (isIndent || code === LINE_FEED ? code : 0);
}

class Space implements Thread {
  constructor(
    private readonly rest: Next,
    private readonly echo: boolean,
    private readonly run: number,
  ) {}

  step(code: number): Next {
    const run = runAfter(this.run, code);
    if (run === undefined) return undefined;
    const after = space(this.rest, this.echo, run);
    return this.echo ? output(String.fromCharCode(code), after) : after;
  }

  expects(): string {
    return " \n\t\r";
  }

  runAmong(threads: readonly Thread[]): number | undefined {
    const others = threadsOf(this.rest);
    const isAlone = others.length === threads.length - 1 && !/\s/.test(expectedBy(others) ?? " ");
    return isAlone ? this.run : undefined;
  }
}

/** A run of white space, which `echo` makes part of the output. */
export function space(rest: Next, echo = false, run = 0): Next {
  return rest && [rest, new Space(rest, echo, run)];
}

/** The run of white space that the threads are in, if more of it would change nothing else about them. */
export function runOf(threads: readonly Thread[]): number | undefined {
  return threads.at(-1)?.runAmong?.(threads);
}
