import { LlmError } from "../../base/errors.js";
import { spend } from "../values/meter.js";
import { type Atom, all, any, type Formula, not, opposite, type Type } from "./formula.js";

/** A formula as it applies to one type. All of its atoms hold, one clause of each choice, and none of the exclusions. */
export interface Clause {
  readonly atoms: readonly Atom[];
  readonly choices: readonly (readonly Clause[])[];
  readonly exclusions: readonly Exclusion[];
}

/** A formula that can fail in several ways. It is taken up last, since the rest has often ruled it out by then. */
export interface Exclusion {
  readonly formula: Formula;
  readonly failures: Clause;
}

export const ALWAYS: Clause = { atoms: [], choices: [], exclusions: [] };

function isAlways({ atoms, choices, exclusions }: Clause): boolean {
  return atoms.length + choices.length + exclusions.length === 0;
}

export function joined(clauses: readonly Clause[]): Clause {
  const gather = <Item>(pick: (clause: Clause) => readonly Item[]): Item[] => {
    const items = new Set<Item>();
    for (const clause of clauses) for (const item of pick(clause)) items.add(item);
    spend(1 + items.size / 8);
    return [...items];
  };
  if (clauses.length === 1) return clauses[0];
  return { atoms: gather((c) => c.atoms), choices: gather((c) => c.choices), exclusions: gather((c) => c.exclusions) };
}

/** Narrows formulas to one type. Undefined stands for a formula that no value of the type meets. */
export class Clauses {
  readonly #type: Type;
  readonly #cannotEnforce: (what: string) => void;
  readonly #known = new Map<Formula, Clause | undefined>();
  readonly #path = new Set<Formula>();

  constructor(type: Type, cannotEnforce: (what: string) => void) {
    this.#type = type;
    this.#cannotEnforce = cannotEnforce;
  }

  of(formula: Formula): Clause | undefined {
    if (this.#known.has(formula)) return this.#known.get(formula);
    if (this.#path.has(formula)) {
      const problem = "The schema refers to itself with no property or item in between.";
      throw new LlmError("bad-schema", problem, "move the $ref under `properties` or `items`.");
    }
    this.#path.add(formula);
    try {
      const clause = this.#narrow(formula);
      this.#known.set(formula, clause);
      return clause;
    } finally {
      this.#path.delete(formula);
    }
  }

  ofAll(formulas: readonly Formula[]): Clause | undefined {
    const clauses: Clause[] = [];
    for (const formula of formulas) {
      const clause = this.of(formula);
      if (!clause) return undefined;
      clauses.push(clause);
    }
    return joined(clauses);
  }

  #narrow(formula: Formula): Clause | undefined {
    switch (formula.kind) {
      case "all":
        return this.ofAll(formula.parts);
      case "any": {
        const options = formula.parts.map((part) => this.of(part)).filter((clause) => clause !== undefined);
        if (options.some(isAlways)) return ALWAYS;
        return options.length > 1 ? { ...ALWAYS, choices: [options] } : options[0];
      }
      case "one": {
        const parts = formula.parts.filter((part) => this.of(part));
        return this.of(any(parts.map((part, index) => all([part, ...parts.toSpliced(index, 1).map(not)]))));
      }
      case "not": {
        const failures = this.of(opposite(formula.part));
        if (!failures || failures.choices.length === 0) return failures;
        return { ...ALWAYS, exclusions: [{ formula: formula.part, failures }] };
      }
      case "type":
        return formula.types.includes(this.#type) ? ALWAYS : undefined;
      case "unknown":
        if ((formula.on ?? this.#type) === this.#type) this.#cannotEnforce(formula.what);
        return ALWAYS;
      default:
        return formula.on === this.#type ? { ...ALWAYS, atoms: [formula] } : ALWAYS;
    }
  }
}
