import {
  JSON_TYPES,
  type JsonSchema,
  type JsonType,
  type Keywords,
  listedValues,
  namedTypes,
  resolve,
  typeOf,
} from "./json-schema.js";
import { checkKeywords } from "./keywords.js";
import type { Bound } from "./numbers.js";

const ANYTHING: Keywords = {};
const NOTHING: Keywords = { type: [] };
/** How deep into required properties the difference between two branches of a `oneOf` is looked for. */
const MAX_DISCRIMINATOR_DEPTH = 2;

/** A schema's root, and what to do about a part of it that no grammar can enforce. */
export interface Document {
  readonly root: JsonSchema;
  cannotEnforce(what: string): void;
}

function keywordsOf(schema: JsonSchema): Keywords {
  if (typeof schema !== "boolean") return schema;
  return schema ? ANYTHING : NOTHING;
}

function tupleOf({ prefixItems = [], items = true, additionalItems = true }: Keywords): [JsonSchema[], JsonSchema] {
  return Array.isArray(items) ? [items, additionalItems] : [[...prefixItems], items as JsonSchema];
}

/** Spells equal values alike, whatever the order of their keys. */
function canonical(value: unknown): string {
  return JSON.stringify(value, (_key, each) =>
    typeOf(each) === "object" ? Object.fromEntries(Object.entries(each).sort(([a], [b]) => (a < b ? -1 : 1))) : each,
  );
}

/** All the schemas that one value must satisfy. Keeping them side by side gives `allOf` and `$ref` with no merging. */
export class Demands {
  readonly document: Document;
  readonly schemas: readonly Keywords[];

  constructor(document: Document, given: readonly JsonSchema[]) {
    const schemas = new Set(given.map(keywordsOf));
    for (const schema of schemas) {
      for (const name of checkKeywords(schema)) document.cannotEnforce(name);
      if (schema.$ref !== undefined) schemas.add(keywordsOf(resolve(schema.$ref, document.root)));
      for (const part of schema.allOf ?? []) schemas.add(keywordsOf(part));
    }
    this.document = document;
    this.schemas = [...schemas];
  }

  and(...more: JsonSchema[]): Demands {
    return new Demands(this.document, [...this.schemas, ...more]);
  }

  /** What each of the schemas that has this keyword says. */
  all<Name extends keyof Keywords>(name: Name): NonNullable<Keywords[Name]>[] {
    const found = this.schemas.map((schema) => schema[name]);
    return found.filter((value) => value !== undefined && value !== null);
  }

  /** One set of demands for each branch of the first `anyOf` or `oneOf` that is still open. */
  get branches(): Demands[] | undefined {
    const isOpen = (list: readonly JsonSchema[]): boolean =>
      !list.some((branch) => branch !== false && this.schemas.includes(keywordsOf(branch)));
    const exclusive = this.all("oneOf").find(isOpen);
    const open = exclusive ?? this.all("anyOf").find(isOpen);
    const branches = open?.filter((branch) => branch !== false).map((branch) => this.and(branch));
    if (exclusive && branches?.some((one) => branches.some((other) => one !== other && !one.excludes(other)))) {
      this.document.cannotEnforce("a oneOf whose branches may overlap (anyOf can be enforced)");
    }
    return branches;
  }

  /** `integer` is among them wherever `number` is. */
  get types(): JsonType[] {
    const lists = this.schemas.map(namedTypes).filter((list) => list !== undefined);
    const allows = (list: JsonType[], type: JsonType): boolean =>
      list.includes(type) || (type === "integer" && list.includes("number"));
    return JSON_TYPES.filter((type) => lists.every((list) => allows(list, type)));
  }

  /** Those of the right type that every `enum` and `const` lists, if there is any such keyword. */
  get values(): unknown[] | undefined {
    const lists = [...this.schemas.map(listedValues).filter((list) => list !== undefined), ...this.all("enum")];
    const sets = lists.map((list) => new Set(list.map(canonical)));
    const { types } = this;
    return lists[0]?.filter((value) => types.includes(typeOf(value)) && sets.every((set) => set.has(canonical(value))));
  }

  get bounds(): Bound[] {
    return [
      ...this.all("minimum").map((value): Bound => ({ value, side: 1, exclusive: false })),
      ...this.all("maximum").map((value): Bound => ({ value, side: -1, exclusive: false })),
      ...this.all("exclusiveMinimum").map((value): Bound => ({ value, side: 1, exclusive: true })),
      ...this.all("exclusiveMaximum").map((value): Bound => ({ value, side: -1, exclusive: true })),
    ];
  }

  /** The least and the most characters of a string, or items of an array. */
  count(unit: "Length" | "Items"): [number, number] {
    return [Math.max(0, ...this.all(`min${unit}`)), Math.min(...this.all(`max${unit}`))];
  }

  /** How many of an array's first items have schemas of their own. */
  get tupleLength(): number {
    return Math.max(...this.schemas.map((schema) => tupleOf(schema)[0].length));
  }

  item(index: number): Demands {
    const own = this.schemas.map(tupleOf).map(([first, rest]) => first[index] ?? rest);
    return new Demands(this.document, own);
  }

  get required(): string[] {
    return this.all("required").flat();
  }

  /** The properties that are spoken of by name, in order. */
  get names(): string[] {
    return [...new Set([...this.all("properties").flatMap(Object.keys), ...this.required])];
  }

  /** Whether to offer other properties. A schema that lists some and is silent on the rest rarely wants more. */
  get isOpen(): boolean {
    return this.all("properties").length === 0 || this.all("additionalProperties").some(Boolean);
  }

  /** The demands on a property; with no name, on any that is not among `names`. */
  property(name?: string): Demands {
    const own = this.schemas.map(({ properties = {}, additionalProperties = true }) =>
      name !== undefined && Object.hasOwn(properties, name) ? properties[name] : additionalProperties,
    );
    return new Demands(this.document, own);
  }

  get keys(): Demands {
    return new Demands(this.document, this.all("propertyNames"));
  }

  /** Whether it is certain that no value meets both. */
  excludes(other: Demands, depth = 0): boolean {
    const both = this.and(...other.schemas);
    const { types, values } = both;
    if (types.length === 0 || values?.length === 0) return true;
    if (depth === MAX_DISCRIMINATOR_DEPTH) return false;
    const areObjects = types.every((type) => type === "object");
    return areObjects && both.required.some((name) => this.property(name).excludes(other.property(name), depth + 1));
  }
}
