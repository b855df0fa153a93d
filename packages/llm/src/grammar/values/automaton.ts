import { spend } from "./meter.js";

export const MAX_CODE = 0x10ffff;
export const DEAD = -1;

/** A deterministic automaton over code points. It starts in state 0. */
export interface Automaton {
  /** Where each range of code points starts, from 0 up, and its class. All of a class are treated alike. */
  readonly starts: Int32Array;
  readonly classes: Int32Array;
  readonly classCount: number;
  /** For each state, the state that each class leads to, or `DEAD`. */
  readonly next: Int32Array;
  readonly final: Uint8Array;
}

/** Any Unicode text, which has no surrogates. */
export const ANY_TEXT: Automaton = {
  starts: Int32Array.of(0, 0xd800, 0xe000),
  classes: Int32Array.of(0, 1, 0),
  classCount: 2,
  next: Int32Array.of(0, DEAD),
  final: Uint8Array.of(1),
};

export function rangeOf({ starts }: Automaton, code: number): number {
  let [low, high] = [0, starts.length - 1];
  while (low < high) {
    const middle = (low + high + 1) >> 1;
    if (starts[middle] <= code) low = middle;
    else high = middle - 1;
  }
  return low;
}

export function follow(automaton: Automaton, state: number, code: number): number {
  return automaton.next[state * automaton.classCount + automaton.classes[rangeOf(automaton, code)]];
}

/** Bounds on the length of a path through an automaton, with a table that tells whether they can still be met. */
export interface Lengths {
  readonly least: number;
  readonly most: number;
  readonly stateCount: number;
  /** Row n has, for each state, how far its shortest way out of at least n steps exceeds n. The last row repeats. */
  readonly excess: Float32Array;
}

/** `successors` lists, for each state, those that one step can lead to. */
export function lengthsOf(
  successors: readonly (readonly number[])[],
  final: ArrayLike<number | boolean>,
  least: number,
  most: number,
): Lengths {
  const stateCount = successors.length;
  const predecessors = successors.map((): number[] => []);
  for (const [state, targets] of successors.entries()) for (const target of targets) predecessors[target].push(state);
  let row = Float32Array.from(successors, (_, state) => (final[state] ? 0 : Infinity));
  const reached = new Set([...successors.keys()].filter((state) => final[state]));
  for (const state of reached) {
    for (const earlier of predecessors[state]) {
      row[earlier] = Math.min(row[earlier], row[state] + 1);
      reached.add(earlier);
    }
  }
  const rows = [row];
  while (rows.length <= least) {
    const previous = row;
    spend(stateCount);
    row = previous.map((_, state) => successors[state].reduce((best, to) => Math.min(best, previous[to]), Infinity));
    if (row.every((excess, state) => excess === previous[state])) break;
    rows.push(row);
  }
  const excess = new Float32Array(rows.length * stateCount);
  for (const [index, each] of rows.entries()) excess.set(each, index * stateCount);
  return { least, most, stateCount, excess };
}

/** Whether a path that has reached this state in `count` steps can end within the bounds. */
export function canFinish({ least, most, stateCount, excess }: Lengths, state: number, count: number): boolean {
  if (state === DEAD) return false;
  const owed = Math.max(0, least - count);
  const extra = excess[Math.min(owed * stateCount, excess.length - stateCount) + state];
  return extra !== Infinity && count + owed + extra <= most;
}

export function isFinished({ least, excess }: Lengths, state: number, count: number): boolean {
  return count >= least && excess[state] === 0;
}
