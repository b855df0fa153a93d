import { Overspent, spend } from "../values/meter.js";
import type { ArrayShape, ObjectShape, Slot, Union } from "../values/shapes.js";
import { type Case, type Cases, itemFormulas, namesIn, requiredIn } from "./cases.js";
import { type AtomOf, atomsOf, FALSE, type Formula, not, property, required, sizeOf, words } from "./formula.js";

/** The union for some formulas. It may be filled in only later. */
export type UnionOf = (formulas: readonly Formula[]) => Union;

/** An array shape, until it is known which of its items can be written. */
export interface ArrayDraft extends Omit<ArrayShape, "type" | "lengths"> {
  readonly type: "draft";
  readonly final: readonly boolean[];
  readonly least: number;
  readonly most: number;
}

export function arrayDraft(atoms: Case, unionOf: UnionOf): ArrayDraft {
  const counted = atomsOf(atoms, "contains");
  const tupleLength = [...atomsOf(atoms, "items"), ...counted].reduce(
    (length, atom) => Math.max(length, "end" in atom && atom.end < Infinity ? atom.end : atom.start),
    0,
  );
  /** A state is a place in the tuple, and how many items each `contains` has counted. */
  const states = [[0, ...counted.map(() => 0)]];
  const ids = new Map([[states[0].join(), 0]]);
  const edges: { item: Union; to: number }[][] = [];
  for (const [index, ...counts] of states) {
    let ways = [{ formulas: itemFormulas(atoms, index), state: [Math.min(index + 1, tupleLength)] }];
    for (const [place, { start, value, least, most }] of counted.entries()) {
      const count = counts[place];
      const options: [Formula[], number][] = [[index >= start && most < Infinity ? [not(value)] : [], count]];
      if (index >= start && count < (most < Infinity ? most : least)) options.push([[value], count + 1]);
      spend(ways.length * 50);
      ways = ways.flatMap(({ formulas, state }) =>
        options.map(([more, next]) => ({ formulas: [...formulas, ...more], state: [...state, next] })),
      );
    }
    edges.push(
      ways.map(({ formulas, state }) => {
        if (!ids.has(state.join())) ids.set(state.join(), states.push(state) - 1);
        return { item: unionOf(formulas), to: ids.get(state.join()) as number };
      }),
    );
  }
  const final = states.map(([, ...counts]) => counted.every(({ least }, place) => counts[place] >= least));
  const [least, most] = sizeOf(atoms);
  return { type: "draft", edges, final, least, most, unique: atomsOf(atoms, "unique").length > 0, except: [] };
}

/** Patterns that can match the same key double the groups. */
const MAX_GROUPS = 128;

/** Properties whose keys meet some formulas, and whose values must meet others. */
interface Group {
  readonly keys: readonly Formula[];
  readonly values: readonly Formula[];
}

/** Splits a group by which of the patterns its keys match. */
function groupsOf(whole: Group, atoms: Case, cases: Cases): Group[] {
  let groups = [whole];
  // What is forbidden goes first, since it leaves the least to split.
  const patterns = atomsOf(atoms, "members").sort((a, b) => Number(b.value === FALSE) - Number(a.value === FALSE));
  for (const { keys: pattern, value } of patterns) {
    if (groups.length > MAX_GROUPS) throw new Overspent();
    groups = groups
      .flatMap(({ keys, values }) => [
        { keys: [...keys, pattern], values: [...values, value] },
        { keys: [...keys, not(pattern)], values },
      ])
      .filter(({ keys, values }) => !values.includes(FALSE) && cases.stringShapes(keys).length > 0);
  }
  return groups;
}

export function objectShapes(given: Case, cases: Cases, unionOf: UnionOf): ObjectShape[] {
  const names = namesIn(given);
  const unnamed: Group = { keys: [not(words(names))], values: [] };
  const [least, most] = sizeOf(given);

  function slotsOf(group: Group, isRequired: boolean): Slot[] {
    return groupsOf(group, given, cases).flatMap(({ keys, values }) =>
      cases.stringShapes(keys).map((key) => ({ key, value: unionOf(values), required: isRequired })),
    );
  }
  const others = slotsOf(unnamed, false);

  function shapeOf(atoms: Case, owed: readonly Slot[]): ObjectShape {
    spend(10 + names.size);
    const needed = requiredIn(atoms);
    const named = [...names].map((name) => ({
      key: cases.strings.word(name),
      value: unionOf(cases.propertyFormulas(atoms, name)),
      required: needed.has(name),
    }));
    const free = others.filter(({ key }) => key.type !== "word" || !owed.some((slot) => slot.key === key));
    return { type: "object", slots: [...named, ...free, ...owed], least, most, except: [] };
  }

  /** A property that must exist is one of those that have names, or else gets a required slot. Two may share one. */
  function shapesWith(atoms: Case, owed: readonly Group[], demands: readonly AtomOf<"member">[]): ObjectShape[] {
    if (demands.length === 0) {
      const picks = owed.reduce(
        (lists: Slot[][], group) => slotsOf(group, true).flatMap((slot) => lists.map((list) => [...list, slot])),
        [[]],
      );
      return picks.map((slots) => shapeOf(atoms, slots));
    }
    const [{ keys, value }, ...rest] = demands;
    const fits = (name: string): boolean =>
      cases.mayMatch(keys, name) && !cases.areImpossible([...cases.propertyFormulas(atoms, name), value]);
    const narrowed = (group: Group): Group => ({ keys: [...group.keys, keys], values: [...group.values, value] });
    const shared = most < Infinity ? owed.map((group, index) => owed.with(index, narrowed(group))) : [];
    const ways = slotsOf(narrowed(unnamed), true).length > 0 ? [[...owed, narrowed(unnamed)], ...shared] : [];
    return [
      ...[...names]
        .filter(fits)
        .flatMap((name) => shapesWith([...atoms, required(name), property(name, value)], owed, rest)),
      ...ways.flatMap((groups) => shapesWith(atoms, groups, rest)),
    ];
  }
  return shapesWith(given, [], atomsOf(given, "member"));
}
