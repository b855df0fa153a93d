import { ifAffordable, Overspent, spend } from "../values/meter.js";
import type { StringShape, Word } from "../values/shapes.js";
import { allowsString } from "../values/strings.js";
import { ALWAYS, type Clause, Clauses, joined } from "./clauses.js";
import {
  type Atom,
  any,
  atomsOf,
  FALSE,
  type Formula,
  keyOf,
  not,
  sizeOf,
  TYPES,
  type Type,
  words,
} from "./formula.js";
import { numberShapes, Strings } from "./scalars.js";

/** One way to meet a formula: atoms that all hold. */
export type Case = readonly Atom[];

/** How far into required properties and items a contradiction is looked for, before cases are made. */
const LOOK_DEPTH = 3;
const MAX_STEPS = 2_000_000;
const MAX_LENDERS = 64;
const MAX_CASES = 2048;

export const TOO_INTRICATE = `a value past the limit of ${MAX_CASES} cases, or of the work to list them`;

interface Attempt {
  readonly maxCases: number;
  /** Whether an object may have properties that only an alternative to its own schema lists. */
  readonly borrows?: boolean;
  /** What it leaves out, which widens the schema. */
  readonly drops?: readonly ("choices" | "exclusions")[];
}

/** Cases can be exponentially many. Each attempt gives up something to have fewer. */
const ATTEMPTS: readonly Attempt[] = [
  { maxCases: 256, borrows: true },
  { maxCases: MAX_CASES },
  { maxCases: MAX_CASES, drops: ["exclusions"] },
  { maxCases: 1, drops: ["exclusions", "choices"] },
];

export function namesIn(atoms: Case): Set<string> {
  const listed = atomsOf(atoms, "properties").flatMap(({ values }) => [...values.keys()]);
  return new Set([...listed, ...requiredIn(atoms)]);
}

export function requiredIn(atoms: Case): Set<string> {
  return new Set(atomsOf(atoms, "required").flatMap(({ names }) => names));
}

export function itemFormulas(atoms: Case, index: number): Formula[] {
  return atomsOf(atoms, "items").flatMap(({ start, end, value }) => (start <= index && index < end ? value : []));
}

/** Takes the logic out of formulas, by listing the cases in which they hold. */
export class Cases {
  readonly strings = new Strings();
  readonly #cannotEnforce: (what: string) => void;
  readonly #clauses: ReadonlyMap<Type, Clauses>;
  readonly #cases = new Map<string, Case[]>();
  readonly #keys = new Map<string, (Word | StringShape)[]>();
  readonly #impossible = new Map<string, boolean>();

  constructor(cannotEnforce: (what: string) => void) {
    this.#cannotEnforce = cannotEnforce;
    this.#clauses = new Map(TYPES.map((type) => [type, new Clauses(type, cannotEnforce)]));
  }

  of(formulas: readonly Formula[], type: Type): Case[] {
    const clause = this.#clause(formulas, type);
    if (!clause) return [];
    const key = `${type} ${keyOf(formulas)}`;
    const cases = this.#cases.get(key) ?? this.#attempt(clause, type);
    this.#cases.set(key, cases);
    return cases;
  }

  stringShapes(formulas: readonly Formula[]): (Word | StringShape)[] {
    const key = keyOf(formulas);
    const shapes = this.#keys.get(key) ?? this.of(formulas, "string").flatMap((atoms) => this.strings.shapes(atoms));
    this.#keys.set(key, shapes);
    return shapes;
  }

  mayMatch(keys: Formula, name: string): boolean {
    return this.stringShapes([keys]).some((shape) => allowsString(shape, name));
  }

  /** What a property's value must meet. A pattern that is passed over may or may not match, so it demands nothing. */
  propertyFormulas(atoms: Case, name: string): Formula[] {
    spend(atoms.length / 4);
    return atoms.flatMap((atom) => {
      if (atom.kind === "properties") return atom.values.get(name) ?? [];
      return atom.kind === "members" && !this.mayMatch(not(atom.keys), name) ? atom.value : [];
    });
  }

  /** True only if no value meets the formulas. It does not find every contradiction. */
  areImpossible(formulas: readonly Formula[], depth = LOOK_DEPTH): boolean {
    const key = `${depth} ${keyOf(formulas)}`;
    const isImpossible = (type: Type): boolean => {
      if (type !== "array" && type !== "object") return this.of(formulas, type).length === 0;
      return this.#contradicts([], this.#clause(formulas, type), type, depth);
    };
    const answer = this.#impossible.get(key) ?? TYPES.every(isImpossible);
    this.#impossible.set(key, answer);
    return answer;
  }

  #clause(formulas: readonly Formula[], type: Type): Clause | undefined {
    return this.#clauses.get(type)?.ofAll(formulas);
  }

  #contradicts(known: Case, clause: Clause | undefined, type: Type, depth = LOOK_DEPTH): boolean {
    if (!clause) return true;
    const atoms = [...known, ...clause.atoms];
    spend(1 + atoms.length / 4);
    if (type === "number") return numberShapes(atoms).length === 0;
    if (type === "string") return this.strings.shapes(atoms).length === 0;
    const [least, most] = sizeOf(atoms);
    const names = [...requiredIn(atoms)];
    if (Math.max(least, names.length) > most) return true;
    if (depth === 0) return false;
    const fails = (formulas: Formula[]): boolean => this.areImpossible(formulas, depth - 1);
    if (type === "object") return names.some((name) => fails(this.propertyFormulas(atoms, name)));
    return atomsOf(atoms, "items").some(({ start }) => start < least && fails(itemFormulas(atoms, start)));
  }

  #attempt(clause: Clause, type: Type): Case[] {
    const isWide = clause.choices.some(({ length }) => length > MAX_LENDERS);
    for (const attempt of ATTEMPTS.filter(({ borrows }) => !(borrows && isWide))) {
      if (attempt.drops) this.#cannotEnforce(TOO_INTRICATE);
      const cases = ifAffordable(MAX_STEPS, () => this.#search(clause, type, attempt));
      if (cases) return cases;
    }
    return [[]];
  }

  #search(root: Clause, type: Type, { maxCases, borrows, drops = [] }: Attempt): Case[] {
    const cases = new Map<string, Case>();
    const contradicts = (atoms: Case, clause?: Clause): boolean => this.#contradicts(atoms, clause, type);
    const visit = (clause: Clause, isClosed: boolean): void => {
      if (contradicts([], clause)) return;
      const [choice, ...choices] = drops.includes("choices") ? [] : clause.choices;
      if (choice) {
        for (const option of choice) visit(joined([{ ...clause, choices }, option]), isClosed);
        return;
      }
      const atoms = isClosed ? clause.atoms : this.#closed(clause.atoms, borrows ? root : ALWAYS);
      const exclusions = drops.includes("exclusions") ? [] : clause.exclusions;
      const open = exclusions.findIndex(({ formula }) => !contradicts(atoms, this.#clause([formula], type)));
      if (open < 0) cases.set(keyOf(atoms), atoms);
      else
        visit(
          joined([{ atoms, choices: [], exclusions: exclusions.slice(open + 1) }, exclusions[open].failures]),
          true,
        );
      if (cases.size > maxCases) throw new Overspent();
    };
    visit(root, type !== "object");
    return [...cases.values()];
  }

  /** A schema that lists properties and is silent on the rest rarely wants more, so a model is offered no others. */
  #closed(atoms: Case, root: Clause): Case {
    if (!atomsOf(atoms, "properties").some(({ lists }) => lists)) return atoms;
    const names = namesIn(atoms);
    const seen = new Set<Clause>([root]);
    for (const { choices, exclusions } of seen) {
      const tested = exclusions.map(({ formula }) => this.#clause([formula], "object"));
      for (const clause of [...choices.flat(), ...tested]) {
        if (!clause || seen.has(clause) || this.#contradicts(atoms, clause, "object")) continue;
        seen.add(clause);
        for (const name of namesIn(clause.atoms)) names.add(name);
      }
    }
    if (sizeOf(atoms)[0] > names.size) return atoms;
    const asked = atomsOf(atoms, "members").flatMap(({ keys, asks }) => (asks ? keys : []));
    return [...atoms, { kind: "members", on: "object", keys: not(any([words(names), ...asked])), value: FALSE }];
  }
}
