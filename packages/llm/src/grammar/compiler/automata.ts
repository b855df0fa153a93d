import { ANY_TEXT, type Automaton, DEAD, follow, MAX_CODE, rangeOf } from "../values/automaton.js";
import { spend } from "../values/meter.js";

/** An automaton whose states are found as it is run. */
export interface Machine {
  /** Where its treatment of code points may change. */
  readonly cuts: Iterable<number>;
  /** The same for code points that it treats alike. */
  classOf(code: number): string | number;
  readonly start: number;
  step(state: number, code: number): number | undefined;
  isFinal(state: number): boolean;
}

function isSurrogate(code: number): boolean {
  return follow(ANY_TEXT, 0, code) === DEAD;
}

export function successorsOf({ next, final, classCount }: Automaton): number[][] {
  return Array.from(final, (_, state) =>
    [...new Set(next.subarray(state * classCount, (state + 1) * classCount))].filter((target) => target !== DEAD),
  );
}

/** Cuts the edges into states that cannot reach a final one, so that a product does not explore them. */
function trimmed(automaton: Automaton): Automaton {
  const { next, final, classCount } = automaton;
  const sources = Array.from(final, (): number[] => []);
  for (let edge = 0; edge < next.length; edge++) sources[next[edge]]?.push(Math.floor(edge / classCount));
  const live = new Set([...final.keys()].filter((state) => final[state]));
  for (const state of live) for (const source of sources[state]) live.add(source);
  return { ...automaton, next: next.map((target) => (live.has(target) ? target : DEAD)) };
}

export function tabulate(machine: Machine): Automaton {
  const starts = Int32Array.from(new Set([...ANY_TEXT.starts, ...machine.cuts]))
    .filter((code) => code <= MAX_CODE)
    .sort();
  const samples: number[] = [];
  const classIds = new Map<unknown, number>();
  const classes = starts.map((code) => {
    const key = isSurrogate(code) ? undefined : machine.classOf(code);
    if (!classIds.has(key)) classIds.set(key, samples.push(code) - 1);
    return classIds.get(key) as number;
  });
  const states = new Map([[machine.start, 0]]);
  const next: number[] = [];
  for (const state of states.keys()) {
    spend(samples.length);
    for (const code of samples) {
      const target = isSurrogate(code) ? undefined : machine.step(state, code);
      if (target !== undefined && !states.has(target)) states.set(target, states.size);
      next.push(target === undefined ? DEAD : (states.get(target) as number));
    }
  }
  const final = Uint8Array.from(states.keys(), (state) => Number(machine.isFinal(state)));
  return trimmed({ starts, classes, classCount: samples.length, next: Int32Array.from(next), final });
}

function classIn(automaton: Automaton, code: number): number {
  return automaton.classes[rangeOf(automaton, code)];
}

export function intersection(a: Automaton, b: Automaton): Automaton {
  const width = b.final.length;
  return tabulate({
    cuts: [...a.starts, ...b.starts],
    classOf: (code) => classIn(a, code) * b.classCount + classIn(b, code),
    start: 0,
    step(pair, code) {
      const [left, right] = [follow(a, Math.floor(pair / width), code), follow(b, pair % width, code)];
      return left === DEAD || right === DEAD ? undefined : left * width + right;
    },
    isFinal: (pair) => a.final[Math.floor(pair / width)] + b.final[pair % width] === 2,
  });
}

export function complement(automaton: Automaton): Automaton {
  return tabulate({
    cuts: automaton.starts,
    classOf: (code) => classIn(automaton, code),
    start: 0,
    step: (state, code) => (state === DEAD ? DEAD : follow(automaton, state, code)),
    isFinal: (state) => !automaton.final[state],
  });
}
