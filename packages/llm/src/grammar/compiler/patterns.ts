import { type Assertion, CharSet, type Concatenation, type Element, JS, type NoParent } from "refa";
import { type Automaton, MAX_CODE } from "../values/automaton.js";
import { metered, Overspent, spend } from "../values/meter.js";
import { intersection, tabulate } from "./automata.js";

/** An automaton can be exponentially larger than its pattern. */
const MAX_STEPS = 3_000_000;
const MAX_NODES = 100_000;
const MAX_LOOKBEHINDS = 30;
const MAX_KEPT = 64;

/** A place in a pattern. Each but the first kind is passed without reading a character. */
type Node =
  | { readonly kind: "character"; readonly set: CharSet; readonly next: number }
  | { readonly kind: "fork"; readonly options: number[] }
  | { readonly kind: "ahead"; readonly negate: boolean; readonly start: number; readonly next: number }
  | { readonly kind: "behind"; readonly negate: boolean; readonly index: number; readonly next: number }
  | { readonly kind: "match" };

type Alternatives = readonly NoParent<Concatenation>[];

const MATCH = 0;
/** Where a lookbehind's pattern ends. Unlike a match, that holds at one position only. */
const HERE = 1;

/** A pattern as a nondeterministic automaton, built from its end to its start. */
class Graph {
  readonly nodes: Node[] = [{ kind: "match" }, { kind: "character", set: CharSet.empty(MAX_CODE), next: MATCH }];
  /** The starts of the lookbehinds, each after those inside it. */
  readonly behinds: number[] = [];
  readonly start: number;
  readonly #assertions = new Map<string, number>();

  constructor(alternatives: Alternatives) {
    this.start = this.#anywhere(this.#either(alternatives, MATCH, false));
  }

  #add(node: Node): number {
    if (this.nodes.length === MAX_NODES) throw new Overspent();
    return this.nodes.push(node) - 1;
  }

  #anywhere(start: number): number {
    const options = [start];
    const fork = this.#add({ kind: "fork", options });
    options.push(this.#add({ kind: "character", set: CharSet.all(MAX_CODE), next: fork }));
    return fork;
  }

  #either(alternatives: Alternatives, next: number, isBehind: boolean): number {
    const options = alternatives.map(({ elements }) =>
      elements.reduceRight((after, element) => this.#element(element, after, isBehind), next),
    );
    return this.#add({ kind: "fork", options });
  }

  #element(element: NoParent<Element>, next: number, isBehind: boolean): number {
    switch (element.type) {
      case "CharacterClass":
        return this.#add({ kind: "character", set: element.characters, next });
      case "Alternation":
        return this.#either(element.alternatives, next, isBehind);
      case "Assertion":
        return this.#assertion(element, next, isBehind);
      case "Quantifier": {
        const { min, max, alternatives } = element;
        const once = (after: number): number => this.#either(alternatives, after, isBehind);
        const options = [next];
        let start = this.#add({ kind: "fork", options });
        if (max === Infinity) options.push(once(start));
        else
          for (let count = min; count < max; count++) start = this.#add({ kind: "fork", options: [next, once(start)] });
        for (let count = 0; count < min; count++) start = once(start);
        return start;
      }
      default:
        throw new Error("it has a backreference");
    }
  }

  /** The parser gives `^`, `$` and `\b` as lookarounds too. Equal ones are built once. */
  #assertion({ kind, negate, alternatives }: NoParent<Assertion>, next: number, isBehind: boolean): number {
    if (kind === "ahead" && isBehind) throw new Error("it looks ahead from within a lookbehind");
    const key = kind + JSON.stringify(alternatives, (name, value) => (/^(parent|source)$/.test(name) ? 0 : value));
    const known =
      this.#assertions.get(key) ??
      (kind === "ahead"
        ? this.#either(alternatives, MATCH, false)
        : this.behinds.push(this.#anywhere(this.#either(alternatives, HERE, true))) - 1);
    if (this.behinds.length > MAX_LOOKBEHINDS) throw new Overspent();
    this.#assertions.set(key, known);
    return this.#add(kind === "ahead" ? { kind, negate, start: known, next } : { kind, negate, index: known, next });
  }
}

/** What the rest of the text must do: match from each of some nodes, and from none of some states, which are negative. */
type Demands = readonly number[];

/** Gives each distinct item a number, from 1 up. */
class Numbering<Item> {
  readonly items: Item[] = [];
  readonly #ids = new Map<string, number>();

  idOf(key: string, item: Item): number {
    const id = this.#ids.get(key) ?? this.#ids.size + 1;
    this.#ids.set(key, id);
    this.items[id] = item;
    return id;
  }
}

/**
 * The subset construction, with lookarounds. A state is a choice among demands. `behind` has a bit for each lookbehind
 * that matches at the position.
 */
class Subsets {
  readonly #nodes: readonly Node[];
  readonly #states = new Numbering<readonly Demands[]>();
  readonly #entered = new Map<number, readonly Demands[]>();
  readonly failed = this.#states.idOf("failed", []);
  readonly matched = this.#states.idOf("", [[]]);

  constructor(nodes: readonly Node[]) {
    this.#nodes = nodes;
  }

  start(node: number, behind: number): number {
    return this.#stateOf(this.#enter(node, behind));
  }

  step(state: number, code: number, behind: number): number {
    const after = (demand: number): readonly Demands[] => {
      if (demand < 0) return this.#unless(this.step(-demand, code, behind));
      const node = this.#nodes[demand];
      return node.kind === "character" && node.set.has(code) ? this.#enter(node.next, behind) : [];
    };
    const choices: Demands[] = [];
    for (const demands of this.#states.items[state]) {
      let both: readonly Demands[] = [[]];
      for (const demand of demands) if (both.length > 0) both = combined(both, after(demand));
      for (const each of both) choices.push(each);
    }
    spend(this.#states.items[state].length / 4);
    return this.#stateOf(choices);
  }

  isFinal(state: number): boolean {
    return this.#states.items[state].some((demands) => demands.every((each) => each < 0 && !this.isFinal(-each)));
  }

  isHere(state: number): boolean {
    return this.#states.items[state].some(([node]) => node === HERE);
  }

  #unless(state: number): readonly Demands[] {
    if (state === this.matched) return [];
    return [state === this.failed ? [] : [-state]];
  }

  #stateOf(choices: readonly Demands[]): number {
    if (choices.length === 0) return this.failed;
    const distinct = new Map(choices.map((demands) => [demands.join(), demands]));
    if (distinct.has("")) return this.matched;
    return this.#states.idOf([...distinct.keys()].sort().join("|"), [...distinct.values()]);
  }

  /** Follows a node as far as it goes without reading a character. */
  #enter(first: number, behind: number): readonly Demands[] {
    const key = behind * MAX_NODES + first;
    const known = this.#entered.get(key);
    if (known) return known;
    const choices: Demands[] = [];
    const places = new Map<string, [number, Demands]>();
    const reach = (id: number, demands: Demands): unknown => places.set(`${id} ${demands}`, [id, demands]);
    reach(first, []);
    for (const [id, demands] of places.values()) {
      spend(1);
      const node = this.#nodes[id];
      if (node.kind === "match") choices.push(demands);
      else if (node.kind === "character") choices.push(...combined([demands], [[id]]));
      else if (node.kind === "fork") for (const option of node.options) reach(option, demands);
      else if (node.kind === "ahead") {
        const ahead = node.negate ? this.#unless(this.start(node.start, behind)) : this.#enter(node.start, behind);
        for (const both of combined([demands], ahead)) reach(node.next, both);
      } else if (Boolean((behind >> node.index) & 1) !== node.negate) reach(node.next, demands);
    }
    this.#entered.set(key, choices);
    return choices;
  }
}

/** Each of one choice, with each of the other. */
function combined(some: readonly Demands[], others: readonly Demands[]): readonly Demands[] {
  spend(some.length * others.length);
  if (some.length === 1 && some[0].length === 0) return others;
  return some.flatMap((a) => others.map((b) => [...new Set([...a, ...b])].sort((x, y) => x - y)));
}

function automatonOf({ nodes, behinds, start }: Graph): Automaton {
  const subsets = new Subsets(nodes);
  /** The states of the lookbehinds, which run beside the pattern, and then its own. */
  const tuples = new Numbering<readonly number[]>();
  const starts = [...behinds, start];

  function tupleOf(stateAt: (index: number, behind: number) => number): number {
    let behind = 0;
    const tuple = starts.map((_, index) => {
      const state = stateAt(index, behind);
      if (index < behinds.length && subsets.isHere(state)) behind |= 1 << index;
      return state;
    });
    return tuples.idOf(tuple.join(), tuple);
  }
  const sets = [...new Set(nodes.flatMap((node) => (node.kind === "character" ? node.set : [])))];
  return tabulate({
    cuts: sets.flatMap(({ ranges }) => ranges.flatMap(({ min, max }) => [min, max + 1])),
    classOf(code) {
      spend(sets.length / 16);
      return sets.map((set) => Number(set.has(code))).join("");
    },
    start: tupleOf((index, behind) => subsets.start(starts[index], behind)),
    step: (id, code) => tupleOf((index, behind) => subsets.step(tuples.items[id][index], code, behind)),
    isFinal: (id) => subsets.isFinal(tuples.items[id][behinds.length]),
  });
}

/** The lookaheads of `^(?=a)(?!b)c` are patterns of their own. Intersecting tables is far quicker than joining subsets. */
function conjunctsOf(alternatives: Alternatives): Alternatives[] {
  const [first, second, ...rest] = alternatives[0].elements;
  const isStart = first?.type === "Assertion" && first.kind === "behind" && first.negate && isAnyCharacter(first);
  if (alternatives.length > 1 || !isStart || second?.type !== "Assertion") return [alternatives];
  const of = (...elements: NoParent<Element>[]): Alternatives => [{ type: "Concatenation", elements }];
  return [of(first, second), ...conjunctsOf(of(first, ...rest))];
}

function isAnyCharacter({ alternatives }: NoParent<Assertion>): boolean {
  const [only, ...others] = alternatives.flatMap(({ elements }) => elements);
  return others.length === 0 && only?.type === "CharacterClass" && only.characters.isAll;
}

/** Python's and Rust's, which hold only at the ends of the whole text. */
const ANCHORS: Readonly<Record<string, string>> = { A: "(?<![^])", Z: "(?![^])", z: "(?![^])" };

/** Unicode mode refuses some spellings that are common in schemas, and whose meaning is plain. */
function literalOf(pattern: string): JS.Literal {
  const [, flags = "", rest] = /^(?:\(\?([ims]+)\))?(.*)$/s.exec(pattern) as RegExpExecArray;
  const source = rest.replace(/\\([dsw])-|\\(.)|\(\?P</gisu, (part, shorthand, escaped) => {
    if (shorthand) return `\\${shorthand}\\x2d`;
    if (escaped === undefined) return "(?<";
    if (Object.hasOwn(ANCHORS, escaped)) return ANCHORS[escaped];
    return /[A-Za-z\d]/.test(escaped) ? part : `\\u{${escaped.codePointAt(0).toString(16)}}`;
  });
  return { source, flags: `${flags}u` };
}

const kept = new Map<string, Automaton>();

/** The strings in which a pattern finds a match. It throws on what no automaton of a bounded size can hold. */
export function matching(pattern: string): Automaton {
  const known = kept.get(pattern);
  if (known) return known;
  const { expression } = JS.Parser.fromLiteral(literalOf(pattern)).parse({
    backreferences: "unknown",
    maxBackreferenceWords: 0,
    simplify: false,
    maxNodes: MAX_NODES,
  });
  const automaton = metered(MAX_STEPS, () =>
    conjunctsOf(expression.alternatives)
      .map((each) => automatonOf(new Graph(each)))
      .reduce(intersection),
  );
  if (kept.size === MAX_KEPT) kept.clear();
  kept.set(pattern, automaton);
  return automaton;
}
