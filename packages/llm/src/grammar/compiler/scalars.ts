import { significandOf } from "../../base/json.js";
import { ANY_TEXT, type Automaton, lengthsOf } from "../values/automaton.js";
import { type Decimal, leastCommonMultiple, spell } from "../values/decimal.js";
import { spend } from "../values/meter.js";
import { allowsNumber, hasNumber, type Side, tighter } from "../values/ranges.js";
import type { Bound, NumberShape, StringShape, Word } from "../values/shapes.js";
import { allowsString, hasString } from "../values/strings.js";
import { intersection, successorsOf } from "./automata.js";
import { type Atom, atomsOf, keyOf, sizeOf } from "./formula.js";

function digitsOf({ units }: Decimal): string {
  return significandOf(String(units)).digits;
}

export function numberShapes(atoms: readonly Atom[]): NumberShape[] {
  const tightest = (side: Side): Bound | undefined =>
    atomsOf(atoms, "bound")
      .filter((atom) => atom.side === side)
      .reduce((best: Bound | undefined, { bound }) => tighter(best, bound, side), undefined);
  const steps = (holds: boolean) =>
    atomsOf(atoms, "multiple").flatMap((atom) => (atom.holds === holds ? atom.step : []));
  const lists = (holds: boolean) =>
    atomsOf(atoms, "numbers").flatMap((atom) => (atom.holds === holds ? [atom.values] : []));
  const shape: NumberShape = {
    type: "number",
    lower: tightest(1),
    upper: tightest(-1),
    step: steps(true).length > 0 ? steps(true).reduce(leastCommonMultiple) : undefined,
    nonSteps: steps(false),
    except: new Set(lists(false).flat().map(spell)),
  };
  const [listed, ...others] = lists(true);
  if (!listed) return hasNumber(shape) ? [shape] : [];
  const sets = others.map((values) => new Set(values.map(spell)));
  const except = new Set<string>();
  return listed
    .filter((value) => allowsNumber(shape, value) && sets.every((set) => set.has(spell(value))))
    .map((value) => ({ value, exclusive: false }))
    .map((point) => ({
      type: "number",
      lower: point,
      upper: point,
      digits: digitsOf(point.value),
      nonSteps: [],
      except,
    }));
}

/** Makes string shapes. Equal words and tables are one object, so that the validator follows each once. */
export class Strings {
  readonly #words = new Map<string, Word>();
  readonly #tables = new Map<string, Pick<StringShape, "automaton" | "lengths">>();
  readonly #products = new Map<string, Automaton>();
  readonly #shapes = new Map<string, (Word | StringShape)[]>();

  word(value: string): Word {
    const word = this.#words.get(value) ?? { type: "word", value };
    this.#words.set(value, word);
    return word;
  }

  shapes(atoms: readonly Atom[]): (Word | StringShape)[] {
    const key = keyOf(atoms);
    const shapes = this.#shapes.get(key) ?? this.#make(atoms);
    this.#shapes.set(key, shapes);
    return shapes;
  }

  #make(atoms: readonly Atom[]): (Word | StringShape)[] {
    const lists = atomsOf(atoms, "words");
    const automata = atomsOf(atoms, "language").map(({ automaton }) => automaton);
    const checks = atomsOf(atoms, "check").map(({ name, holds }) => ({ name, holds }));
    const shape: StringShape = { type: "string", ...this.#table(automata, ...sizeOf(atoms)), checks, except: [] };
    const listed = lists.find(({ holds }) => holds)?.words;
    if (!listed) {
      const rest = { ...shape, except: lists.flatMap(({ words }) => [...words]) };
      return hasString(rest) ? [rest] : [];
    }
    spend(listed.size / 8);
    return [...listed]
      .filter((text) => lists.every(({ words, holds }) => words.has(text) === holds) && allowsString(shape, text))
      .map((text) => this.word(text));
  }

  #product(a: Automaton, b: Automaton): Automaton {
    const product = this.#products.get(keyOf([a, b])) ?? intersection(a, b);
    this.#products.set(keyOf([a, b]), product);
    return product;
  }

  #table(automata: readonly Automaton[], least: number, most: number): Pick<StringShape, "automaton" | "lengths"> {
    const key = `${keyOf(automata)} ${least}`;
    let table = this.#tables.get(key);
    if (!table) {
      const automaton = automata.length > 0 ? [...new Set(automata)].reduce((a, b) => this.#product(a, b)) : ANY_TEXT;
      table = { automaton, lengths: lengthsOf(successorsOf(automaton), automaton.final, least, most) };
      this.#tables.set(key, table);
    }
    return { ...table, lengths: { ...table.lengths, most } };
  }
}
