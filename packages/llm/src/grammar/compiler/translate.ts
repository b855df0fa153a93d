import { quote } from "../../base/errors.js";
import { isRecord, type JsonSchema, type Keywords } from "../json-schema.js";
import { among, assertionsOf, itemAt, patternFormula } from "./assertions.js";
import { all, any, FALSE, type Formula, keyOf, not, ofType, required, TRUE, words } from "./formula.js";
import { dependenciesOf, misfitsOf, tupleOf } from "./keywords.js";
import { References, type Scope } from "./references.js";

/** Each of an `anyOf`'s branches that evaluates something doubles them. */
const MAX_COVERS = 256;

/** Where a schema is met. */
interface Context {
  readonly scope: Scope;
  /** Under `if`, `not` and the like, `properties` is no list of what an object may hold. */
  readonly isTest: boolean;
}

/** Under some conditions, the keys or items that a schema and those beside it evaluate. */
interface Cover {
  readonly conditions: readonly Formula[];
  /** Of keys, or of items wherever they stand. */
  readonly matches: readonly Formula[];
  /** A number of first items. */
  readonly count: number;
}

const NO_COVER: Cover = { conditions: [], matches: [], count: 0 };

function present(name: string): Formula {
  return all([ofType("object"), required(name)]);
}

/** A `oneOf` of distinct constants, which is how an enum's values are given titles. */
function constantsOf(branches: readonly JsonSchema[]): unknown[] | undefined {
  const isConstant = (branch: JsonSchema): branch is Keywords =>
    isRecord(branch) &&
    /string|number/.test(typeof branch.const) &&
    Object.keys(branch).every((key) => /^(const|title|description)$/.test(key));
  const values = branches.filter(isConstant).map((branch) => branch.const);
  return new Set(values).size === branches.length ? values : undefined;
}

/** Turns the schemas of one document into formulas. */
class Translation {
  readonly #references: References;
  readonly #formulas = new Map<string, Formula>();
  readonly #patterns = new Map<string, Formula>();
  /** Formulas whose parts are still to come. A queue keeps a long chain of references off the stack. */
  readonly #pending: (() => void)[] = [];

  constructor(root: JsonSchema) {
    this.#references = new References(root);
  }

  run(root: JsonSchema): Formula {
    const formula = this.#formula(root, { scope: new Map(), isTest: false });
    for (const fill of this.#pending) fill();
    return formula;
  }

  #formula(schema: JsonSchema, outer: Context): Formula {
    if (typeof schema === "boolean") return schema ? TRUE : FALSE;
    if (Object.keys(schema).length === 0) return TRUE;
    const context = this.#enter(schema, outer);
    const key = `${keyOf([schema])} ${keyOf(context.scope.values())} ${context.isTest}`;
    const known = this.#formulas.get(key);
    if (known) return known;
    const parts: Formula[] = [];
    const formula = all(parts);
    this.#formulas.set(key, formula);
    this.#pending.push(() => {
      const misfits = misfitsOf(schema);
      for (const { what } of misfits) parts.push({ kind: "unknown", what });
      if (misfits.some(({ isSelfContained }) => !isSelfContained)) return;
      const groups = [
        assertionsOf({ ...schema, ...Object.fromEntries(misfits.map(({ name }) => [name, undefined])) }),
        this.#logic(schema, context),
        this.#array(schema, context),
        this.#object(schema, context),
      ];
      for (const group of groups) for (const part of group) parts.push(part);
    });
    return formula;
  }

  #enter(schema: Keywords, { scope, isTest }: Context): Context {
    return { scope: this.#references.enter(schema, scope), isTest };
  }

  #test(schema: JsonSchema, { scope }: Context): Formula {
    return this.#formula(schema, { scope, isTest: true });
  }

  #pattern(pattern: string): Formula {
    const formula = this.#patterns.get(pattern) ?? patternFormula(pattern);
    this.#patterns.set(pattern, formula);
    return formula;
  }

  *#logic(schema: Keywords, context: Context): Generator<Formula> {
    const each = (schemas: readonly JsonSchema[]): Formula[] => schemas.map((part) => this.#formula(part, context));
    for (const [reference, target] of this.#references.targetsOf(schema, context.scope)) {
      const what = `the reference ${quote(reference)}, which leads to no schema within it`;
      yield target === undefined ? { kind: "unknown", what } : this.#formula(target, context);
    }
    yield* each(schema.allOf ?? []);
    if (schema.anyOf) yield any(each(schema.anyOf));
    if (schema.oneOf) {
      const constants = constantsOf(schema.oneOf);
      yield constants ? among(constants) : { kind: "one", parts: each(schema.oneOf) };
    }
    if (schema.not !== undefined) yield not(this.#test(schema.not, context));
    if (schema.if !== undefined && (schema.then ?? schema.else) !== undefined) {
      const [condition, yes, no] = [schema.if, schema.then, schema.else].map((part) =>
        this.#test(part ?? true, context),
      );
      yield any([all([condition, yes]), all([not(condition), no])]);
    }
    for (const [name, demand] of dependenciesOf(schema)) {
      yield any([all([present(name), this.#test(demand, context)]), not(present(name))]);
    }
  }

  *#array(schema: Keywords, context: Context): Generator<Formula> {
    const { contains, minContains = 1, maxContains = Infinity, unevaluatedItems } = schema;
    const from = (start: number, value: Formula): Formula => ({
      kind: "items",
      on: "array",
      start,
      end: Infinity,
      value,
    });
    const [first, rest] = tupleOf(schema);
    yield* first.map((item, index) => itemAt(index, this.#formula(item, context)));
    if (rest !== undefined) yield from(first.length, this.#formula(rest, context));
    if (contains !== undefined) {
      const value = this.#test(contains, context);
      yield { kind: "contains", on: "array", start: 0, value, least: Number(minContains), most: Number(maxContains) };
    }
    if (unevaluatedItems === undefined) return;
    const others = this.#formula(unevaluatedItems, context);
    yield this.#unevaluated("array", schema, context, ({ count, matches }) =>
      count === Infinity ? TRUE : from(count, any([others, ...matches])),
    );
  }

  *#object(schema: Keywords, context: Context): Generator<Formula> {
    const { properties, patternProperties = {}, additionalProperties, propertyNames, unevaluatedProperties } = schema;
    const members = (keys: Formula, demand: JsonSchema): Formula => {
      const value = this.#formula(demand, context);
      return { kind: "members", on: "object", keys, value, asks: demand !== false };
    };
    if (properties) {
      const values = new Map(Object.entries(properties).map(([name, each]) => [name, this.#formula(each, context)]));
      yield { kind: "properties", on: "object", values, lists: !context.isTest };
    }
    for (const [pattern, each] of Object.entries(patternProperties)) yield members(this.#pattern(pattern), each);
    if (additionalProperties !== undefined) yield members(not(any(this.#namedKeys(schema))), additionalProperties);
    if (propertyNames !== undefined) yield members(not(this.#test(propertyNames, context)), false);
    if (unevaluatedProperties === undefined) return;
    yield this.#unevaluated("object", schema, context, ({ matches }) =>
      members(not(any([...matches])), unevaluatedProperties),
    );
  }

  #namedKeys({ properties, patternProperties = {} }: Keywords): Formula[] {
    const patterns = Object.keys(patternProperties).map((pattern) => this.#pattern(pattern));
    return properties ? [words(Object.keys(properties)), ...patterns] : patterns;
  }

  /** The more that is evaluated, the less is left to check, so it is enough that any one cover will do. */
  #unevaluated(on: "array" | "object", schema: Keywords, context: Context, rest: (cover: Cover) => Formula): Formula {
    const covers = this.#covers(on, schema, context, []);
    if (!covers) {
      const keyword = on === "array" ? "unevaluatedItems" : "unevaluatedProperties";
      return {
        kind: "unknown",
        on,
        what: `${keyword} beside too many alternatives, or a reference that leads nowhere`,
      };
    }
    return any([not(ofType(on)), ...covers.map((cover) => all([...cover.conditions, rest(cover)]))]);
  }

  /** The covers of a schema that holds. `path` has those that it is part of. */
  #covers(on: "array" | "object", schema: JsonSchema, outer: Context, path: readonly Keywords[]): Cover[] | undefined {
    if (typeof schema === "boolean" || path.includes(schema)) return [NO_COVER];
    if (misfitsOf(schema).some(({ isSelfContained }) => !isSelfContained)) return undefined;
    const context = this.#enter(schema, outer);
    let isKnown = true;
    const inner = (part: JsonSchema | undefined, ...conditions: Formula[]): Cover[] => {
      const covers = part === undefined || !isKnown ? undefined : this.#covers(on, part, context, [...path, schema]);
      isKnown &&= covers !== undefined;
      return (covers ?? []).map((cover) => ({ ...cover, conditions: [...conditions, ...cover.conditions] }));
    };
    const ifHolds = (part: JsonSchema): Cover[] => inner(part, this.#test(part, context));
    const condition = this.#test(schema.if ?? true, context);
    const factors = [
      ...this.#references.targetsOf(schema, context.scope).map(([, target]) => inner(target)),
      ...(schema.allOf ?? []).map((part) => inner(part)),
      ...(schema.anyOf ?? []).map(ifHolds),
      (schema.oneOf ?? []).flatMap(ifHolds),
      ...(schema.if === undefined
        ? []
        : [
            inner(schema.if, condition),
            [...inner(schema.then ?? true, condition), ...inner(schema.else ?? true, not(condition))],
          ]),
      ...dependenciesOf(schema).map(([name, part]) => inner(part, present(name))),
    ];
    let covers = [this.#ownCover(on, schema, context, path.length > 0)];
    for (const factor of factors) {
      const useful = factor.filter(({ matches, count }) => matches.length + count > 0);
      const options = useful.some(({ conditions }) => conditions.length === 0) ? useful : [NO_COVER, ...useful];
      if (covers.length * options.length > MAX_COVERS) return undefined;
      covers = covers.flatMap((a) =>
        options.map((b) => ({
          conditions: [...a.conditions, ...b.conditions],
          matches: [...a.matches, ...b.matches],
          count: Math.max(a.count, b.count),
        })),
      );
    }
    return isKnown ? covers : undefined;
  }

  #ownCover(on: "array" | "object", schema: Keywords, context: Context, isInner: boolean): Cover {
    const [first, rest] = tupleOf(schema);
    const others =
      on === "array" ? [rest, schema.unevaluatedItems] : [schema.additionalProperties, schema.unevaluatedProperties];
    if (others[0] !== undefined || (isInner && others[1] !== undefined))
      return { conditions: [], matches: [TRUE], count: Infinity };
    if (on === "object") return { ...NO_COVER, matches: this.#namedKeys(schema) };
    const matches = schema.contains === undefined ? [] : [this.#test(schema.contains, context)];
    return { conditions: [], matches, count: first.length };
  }
}

export function translate(root: JsonSchema): Formula {
  return new Translation(root).run(root);
}
