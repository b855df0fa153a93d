import fc from "fast-check";

export type Random = (below: number) => number;

export const random: fc.Arbitrary<Random> = fc
  .noShrink(fc.noBias(fc.integer({ min: 1, max: 2 ** 31 - 2 })))
  .map((seed) => {
    let state = seed;
    return (below) => {
      state = (state * 48271) % 2147483647;
      return state % below;
    };
  });

const pick = <Item>(items: readonly Item[], next: Random): Item => items[next(items.length)];

function spellNumber(number: number, next: Random): string {
  const [, sign, whole, fraction = "", power = "0"] = /(-?)(\d+)(?:\.(\d+))?(?:e(.+))?/.exec(`${number}`) as string[];
  if (next(3) === 0) return `${number}`;
  const digits = whole + fraction + "0".repeat(next(3));
  const point = 1 + next(digits.length);
  const mantissa = `${BigInt(digits.slice(0, point))}${point < digits.length ? "." : ""}${digits.slice(point)}`;
  const exponent = Number(power) + whole.length - point;
  const tail = `${pick(["e", "E"], next)}${exponent < 0 ? "-" : pick(["", "+"], next)}${pick(["", "0"], next)}`;
  return sign + mantissa + (exponent === 0 && next(2) ? "" : tail + Math.abs(exponent));
}

function spellString(text: string, next: Random): string {
  const escaped = (unit: string): string => {
    const hex = unit.charCodeAt(0).toString(16).padStart(4, "0");
    return `\\u${next(2) ? hex : hex.toUpperCase()}`;
  };
  const spell = (character: string): string => {
    if (next(5) === 0) return character.replace(/./gs, escaped);
    return character === "/" && next(2) ? "\\/" : JSON.stringify(character).slice(1, -1);
  };
  return `"${Array.from(text, spell).join("")}"`;
}

/** The value as JSON, with its properties shuffled, and its numbers, characters and white space spelt at random. */
export function respelt(value: unknown, next: Random): string {
  const gap = (): string => pick(["", "", " ", "\n    ", "\r\n\t", "  "], next);
  const list = (entries: string[]): string => entries.map((entry) => gap() + entry + gap()).join(",") || gap();
  if (typeof value === "number") return spellNumber(value, next);
  if (typeof value === "string") return spellString(value, next);
  if (typeof value !== "object" || value === null) return String(value);
  if (Array.isArray(value)) return `[${list(value.map((item) => respelt(item, next)))}]`;
  const members = Object.entries(value).map(([key, each]) => ({ key, each, rank: next(1000) }));
  members.sort((a, b) => a.rank - b.rank);
  return `{${list(members.map(({ key, each }) => `${spellString(key, next)}${gap()}:${gap()}${respelt(each, next)}`))}}`;
}

const KEYS = ["a", "b", "ab", "é"];
const key = fc.constantFrom(...KEYS);
const number = fc.constantFrom(-2, -0.5, 0, 1, 1.5, 2, 3, 10, 12, 100);
const scalar = fc.oneof(number, fc.constantFrom(null, true, false, "", "a", "b", "ab", "ba", "🙂é", "a\n"));

/** Drawn from so few that they often fall on the edges of `anySchema`. */
export const { smallValue } = fc.letrec<{ smallValue: unknown }>((tie) => ({
  smallValue: fc.oneof(
    { maxDepth: 2 },
    scalar,
    fc.array(tie("smallValue"), { maxLength: 3 }),
    fc.dictionary(key, tie("smallValue"), { maxKeys: 3, noNullPrototype: true }),
  ),
}));

const count = fc.nat(3);
const pattern = fc.constantFrom("^a", "b$", "^[ab]{1,2}$", "^(?!ab)", "\\ba\\b", "^.$");
const TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"];
const keyword = (name: string, value: fc.Arbitrary<unknown>) => value.map((each) => ({ [name]: each }));
const merged = (parts: fc.Arbitrary<object>) =>
  fc.array(parts, { minLength: 1, maxLength: 3 }).map((each): object => Object.assign({}, ...each));

const assertion = fc.oneof(
  { weight: 4, arbitrary: keyword("type", fc.uniqueArray(fc.constantFrom(...TYPES), { minLength: 1, maxLength: 2 })) },
  keyword("const", smallValue),
  keyword("enum", fc.uniqueArray(smallValue, { minLength: 1, maxLength: 4, selector: (each) => JSON.stringify(each) })),
  ...["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"].map((name) => keyword(name, number)),
  keyword("multipleOf", fc.constantFrom(0.5, 1.5, 2, 3)),
  ...["Length", "Items", "Properties"].flatMap((unit) => [keyword(`min${unit}`, count), keyword(`max${unit}`, count)]),
  keyword("pattern", pattern),
  keyword("required", fc.uniqueArray(key, { maxLength: 2 })),
  keyword("dependentRequired", fc.dictionary(key, fc.uniqueArray(key, { maxLength: 2 }), { maxKeys: 2 })),
);

/** Any mix of keywords. Many allow nothing, or nearly everything. */
export function anySchema(depth: number, more: readonly string[] = []): fc.Arbitrary<object> {
  if (depth === 0) return merged(assertion);
  const inner = fc.oneof({ weight: 8, arbitrary: anySchema(depth - 1, more) }, fc.boolean());
  const several = fc.array(inner, { minLength: 1, maxLength: 3 });
  const single = ["not", "items", "additionalProperties", "propertyNames", ...more];
  return merged(
    fc.oneof(
      { weight: 5, arbitrary: assertion },
      ...single.map((name) => keyword(name, inner)),
      ...["allOf", "anyOf", "oneOf", "oneOf", "prefixItems"].map((name) => keyword(name, several)),
      ...["properties", "properties", "dependentSchemas"].map((name) =>
        keyword(name, fc.dictionary(key, inner, { maxKeys: 3 })),
      ),
      keyword("patternProperties", fc.dictionary(pattern, inner, { maxKeys: 2 })),
      fc
        .tuple(inner, inner, inner)
        .map((parts) => Object.fromEntries(["if", "then", "else"].map((name, at) => [name, parts[at]]))),
      fc.record({ contains: inner, minContains: count, maxContains: count }, { requiredKeys: ["contains"] }),
      fc.constant({ uniqueItems: true }),
    ),
  );
}

interface Example {
  readonly schema: object;
  readonly value: unknown;
}

const text = fc.string({ unit: "binary", maxLength: 12 });
const finite = fc.double({ noNaN: true, noDefaultInfinity: true }).map((each) => each + 0);

/** A schema as applications write them, with a value that is valid under it. */
export const { example } = fc.letrec<{ example: Example }>((tie) => ({
  example: fc.oneof(
    { maxDepth: 3 },
    fc.oneof(
      fc.tuple(finite, finite, finite).map((three) => {
        const [minimum, value, maximum] = three.sort((a, b) => a - b);
        return { schema: { type: "number", minimum, maximum }, value };
      }),
      fc.maxSafeInteger().map((value) => ({ schema: { type: "integer", minimum: value - 1 }, value })),
      fc.integer().map((cents) => ({ schema: { type: "number", multipleOf: 0.01 }, value: cents / 100 })),
      text.map((value) => ({ schema: { type: "string", maxLength: [...value].length }, value })),
      fc.array(text, { minLength: 1, maxLength: 4 }).map((words) => ({ schema: { enum: words }, value: words[0] })),
      fc.webUrl({ withQueryParameters: true }).map((value) => ({ schema: { format: "uri", maxLength: 2083 }, value })),
      fc.emailAddress().map((value) => ({ schema: { type: "string", format: "email" }, value })),
      fc.jsonValue({ maxDepth: 2 }).map((value) => ({ schema: {}, value })),
    ),
    fc.array(tie("example"), { maxLength: 3 }).map((items) => ({
      schema: { type: "array", items: { anyOf: [false, ...items.map(({ schema }) => schema)] } },
      value: items.map(({ value }) => value),
    })),
    fc.dictionary(text, fc.tuple(tie("example"), fc.nat(2)), { maxKeys: 8 }).map((fields) => {
      const where = (least: number) => Object.entries(fields).filter(([, [, presence]]) => presence >= least);
      const properties = Object.fromEntries(where(0).map(([name, [{ schema }]]) => [name, schema]));
      return {
        schema: { type: "object", properties, required: where(2).map(([name]) => name) },
        value: Object.fromEntries(where(1).map(([name, [{ value }]]) => [name, value])),
      };
    }),
  ),
}));
