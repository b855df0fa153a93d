import { LlmError, quote } from "../../base/errors.js";
import { PYTHON_WORDS } from "../../chat/tools/json.js";
import { Demands } from "./demands.js";
import { type JsonSchema, type JsonType, type Keywords, typeOf } from "./json-schema.js";
import { anyOf } from "./languages.js";
import { MAX_DIVISOR, numberTerm } from "./numbers.js";
import { bareString, jsonString, languageOf, patternsOf } from "./strings.js";
import { type Choice, choice, NEVER, optional, repeat, SPACE, separated, type Term } from "./terms.js";

const COMMA = [",", SPACE];
const STRING: Keywords = { type: "string" };
const OBJECT: Keywords = { type: "object" };

export interface ValueOptions {
  /** `false` passes over what cannot be enforced. */
  readonly strict: boolean;
  /** Whether `True`, `False` and `None` may stand for JSON's words. */
  readonly python?: boolean;
}

interface Member {
  readonly term: Term;
  readonly required: boolean;
}

/** The members in order, less any that are not required; then any number of `other`. */
function memberList(members: readonly Member[], separator: Term, other: Term): Term {
  let opening = separated(other, separator);
  let following = repeat([separator, other]);
  for (const { term, required } of members.toReversed()) {
    const present = choice([term, following]);
    opening = choice(present, required ? NEVER : opening);
    following = choice([separator, present], required ? NEVER : following);
  }
  return opening;
}

function refuse(what: string): never {
  const fix = "leave it out, and check it on the result; for a tool, `strict: false` passes over it.";
  throw new LlmError("bad-schema", `The schema uses ${what}, which a grammar cannot enforce.`, fix);
}

/**
 * Turns one JSON Schema into grammars whose every text is valid under it. XGrammar has a converter of its own, but
 * that one lets control characters into strings, a pattern run past its closing quote, and `allOf` match anything.
 */
export class Values {
  readonly root: Demands;
  readonly #python: boolean;
  readonly #ids = new Map<Keywords, number>();
  readonly #rules = new Map<string, Choice>();

  constructor(root: JsonSchema, { strict, python = false }: ValueOptions) {
    this.root = new Demands({ root, cannotEnforce: strict ? refuse : () => {} }, [root]);
    this.#python = python;
  }

  /** A value as JSON. */
  json(demands: Demands = this.root): Term {
    for (const schema of demands.schemas) if (!this.#ids.has(schema)) this.#ids.set(schema, this.#ids.size);
    const key = demands.schemas.map((schema) => this.#ids.get(schema)).join();
    const known = this.#rules.get(key);
    if (known) return known;
    const rule = choice();
    this.#rules.set(key, rule);
    rule.alternatives.push(this.#eachBranch(demands, (branch) => this.#unbranched(branch)));
    return rule;
  }

  /** The root, which must be an object, as JSON. */
  jsonObject(): Term {
    return this.json(this.root.and(OBJECT));
  }

  /** The root's named properties, in a notation of the caller's. */
  properties(write: (name: string, value: Demands) => Term, separator: Term): Term {
    return this.#eachBranch(this.root.and(OBJECT), (demands) => {
      if (demands.types.length === 0) return NEVER;
      if (demands.values) demands.document.cannotEnforce("enum or const for all of a tool's arguments at once");
      const awkward = demands.names.find((name) => /[=>(),\n]/.test(name));
      if (awkward) {
        const problem = `The parameter ${quote(awkward)} has a name that this model's syntax cannot hold.`;
        throw new LlmError("bad-schema", problem, "name it with letters, digits and _.");
      }
      return memberList(this.#members(demands, write), separator, NEVER);
    });
  }

  /** A value that is a string with no quotes, up to a closing tag, or that is null. */
  bare(demands: Demands, closingTag: string): Term {
    return this.#eachBranch(demands, (branch) => {
      const listed = this.#listed(branch);
      const texts = listed?.filter(
        (value): value is string => typeof value === "string" && !value.includes(closingTag),
      );
      const free = !listed && branch.types.includes("string") ? bareString(branch, closingTag) : NEVER;
      return choice(...(texts ?? []), free, this.json(branch.and({ type: "null" })));
    });
  }

  #eachBranch(demands: Demands, build: (branch: Demands) => Term): Term {
    const branches = demands.branches?.map((branch) => this.#eachBranch(branch, build));
    return branches ? { alternatives: branches } : build(demands);
  }

  #unbranched(demands: Demands): Term {
    const listed = this.#listed(demands);
    if (listed) return { alternatives: listed.map((value) => this.#literal(value)) };
    const { types } = demands;
    const distinct = types.filter((type) => type !== "integer" || !types.includes("number"));
    return choice(...distinct.map((type) => this.#ofType(type, demands)));
  }

  #ofType(type: JsonType, demands: Demands): Term {
    switch (type) {
      case "null":
        return this.#literal(null);
      case "boolean":
        return choice(this.#literal(true), this.#literal(false));
      case "integer":
      case "number": {
        const divisors = this.#divisors(demands);
        return numberTerm(type === "integer" || divisors.length > 0, demands.bounds, divisors);
      }
      case "string":
        return jsonString(demands);
      case "array":
        return this.#array(demands);
      case "object":
        return this.#object(demands);
    }
  }

  #literal(value: unknown): Term {
    const json = JSON.stringify(value);
    return this.#python && json in PYTHON_WORDS ? choice(json, PYTHON_WORDS[json]) : json;
  }

  #divisors(demands: Demands): number[] {
    return demands.all("multipleOf").filter((divisor) => {
      const isEnforced = Number.isInteger(divisor) && divisor >= 1 && divisor <= MAX_DIVISOR;
      if (!isEnforced) demands.document.cannotEnforce(`multipleOf ${divisor} (it takes 1, 2, … ${MAX_DIVISOR})`);
      return isEnforced;
    });
  }

  /** The values of `enum` and `const` that the other keywords allow too. */
  #listed(demands: Demands): unknown[] | undefined {
    const { values } = demands;
    const languages = values?.some((value) => typeof value === "string")
      ? patternsOf(demands).map((pattern) => languageOf(pattern))
      : [];
    const fits = (count: number, [least, most]: [number, number]): boolean => least <= count && count <= most;
    return values?.filter((value) => {
      if (typeof value === "number") {
        const inBounds = demands.bounds.every((bound) =>
          value === bound.value ? !bound.exclusive : Math.sign(value - bound.value) === bound.side,
        );
        return inBounds && this.#divisors(demands).every((divisor) => value % divisor === 0);
      }
      if (typeof value === "string") {
        const codes = Array.from(value, (character) => character.codePointAt(0) as number);
        return fits(codes.length, demands.count("Length")) && languages.every((language) => language.test(codes));
      }
      if (Array.isArray(value)) {
        const itemsFit = value.every((item, index) => this.#allows(demands.item(index), item));
        return itemsFit && fits(value.length, demands.count("Items"));
      }
      if (typeOf(value) !== "object") return true;
      const entriesFit = Object.entries(value as object).every(
        ([name, each]) => this.#allows(demands.keys, name) && this.#allows(demands.property(name), each),
      );
      return entriesFit && demands.required.every((name) => Object.hasOwn(value as object, name));
    });
  }

  #allows(demands: Demands, value: unknown): boolean {
    const { branches } = demands;
    if (branches) return branches.some((branch) => this.#allows(branch, value));
    return this.#listed(demands.and({ const: value }))?.length === 1;
  }

  #array(demands: Demands): Term {
    const [least, most] = demands.count("Items");
    const fixed = Math.min(Math.max(demands.tupleLength, 1), most);
    if (most < least) return NEVER;
    let items = repeat([COMMA, this.json(demands.item(fixed))], Math.max(0, least - fixed), most - fixed);
    for (let index = fixed - 1; index >= 0; index--) {
      items = [index > 0 ? COMMA : SPACE, this.json(demands.item(index)), items];
      if (index >= least) items = optional(items);
    }
    return ["[", items, SPACE, "]"];
  }

  #members(demands: Demands, write: (name: string, value: Demands) => Term): Member[] {
    const { names, required, keys } = demands;
    return names.map((name) => ({
      term: this.#allows(keys, name) ? write(name, demands.property(name)) : NEVER,
      required: required.includes(name),
    }));
  }

  #object(demands: Demands): Term {
    const member = (key: Term, value: Demands): Term => [SPACE, key, ":", optional(" "), this.json(value)];
    const { names, keys, isOpen } = demands;
    const unnamed = names.length === 0 ? true : { pattern: `^(?!${anyOf(names)}$)` };
    const other = isOpen ? member(this.json(keys.and(STRING, unnamed)), demands.property()) : NEVER;
    const members = this.#members(demands, (name, value) => member(JSON.stringify(name), value));
    return ["{", memberList(members, ",", other), SPACE, "}"];
  }
}
