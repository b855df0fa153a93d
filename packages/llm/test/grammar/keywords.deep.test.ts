import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { z } from "zod";
import { FORMATS } from "../../src/grammar/compiler/formats.js";
import { compile } from "../../src/grammar/matcher.js";
import { jsonSchemaOf, parseOutput } from "../../src/grammar/schema.js";
import { value } from "../../src/grammar/terms.js";
import { random, respelt } from "./generators.js";
import { after, allows, isValid, wander } from "./judge.js";

async function expectSameVerdict(schema: object, json: string): Promise<void> {
  expect(await allows(schema, json), json).toBe(isValid(schema, json));
}

async function expectVerdicts(schema: object, valid: string[], invalid: string[]): Promise<void> {
  const verdicts = await Promise.all([...valid, ...invalid].map((text) => allows(schema, text)));
  expect([...valid, ...invalid].filter((_, index) => verdicts[index])).toEqual(valid);
}

const quoted = (texts: string[]): string[] => texts.map((text) => JSON.stringify(text));

describe("numbers", () => {
  it("get a validator's verdicts near their bounds, in any spelling", () => {
    const decimal = fc
      .tuple(fc.integer({ min: -1200, max: 1200 }), fc.constantFrom(1, 10, 1000))
      .map(([n, d]) => n / d);
    const keyword = fc.constantFrom("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum");
    const type = fc.constantFrom("number", "integer");
    const holds = fc.asyncProperty(
      keyword,
      fc.oneof(fc.constant(0), decimal),
      type,
      random,
      async (name, bound, type, next) => {
        const near = [0, 1, 0.1, 0.0001, 1000].flatMap((step) => [bound + step, bound - step]);
        for (const each of [...near, 0, -bound])
          await expectSameVerdict({ type, [name]: bound }, respelt(+each.toFixed(4), next));
      },
    );
    return fc.assert(holds, { seed: 1, numRuns: 30 });
  });

  it.each([
    [
      { type: "integer" },
      ["1234567890123456789", "9".repeat(500), "1.0", "1.5e1", "-0", "1e400"],
      ["1.5", "1e-1", "01"],
    ],
    [{ maximum: 1 }, ["1.5e-8", "100e-2", "1e-999999999999999999999"], ["1.000000000000000000001", "1e1", "1.", "+1"]],
    [{ multipleOf: 0.01 }, ["0.07", "19.99", "1e308", "-4.35"], ["0.075", "0.30000000000000004"]],
    [{ maximum: 2n ** 63n - 1n }, ["9223372036854775807"], ["9223372036854775808"]],
    [{ enum: [2n ** 53n + 1n] }, ["9007199254740993"], ["9007199254740992"]],
    [{ minimum: 0, exclusiveMinimum: true }, ["5e-324"], ["0", "-0.0"]],
  ])("are exact (%#)", expectVerdicts);

  it.each([
    ["7", 0],
    ["10", 0],
    ["100", 1],
    ["100e-", 0],
    ["7.0", 1],
    ["7e0", 1],
    ["7e00", 2],
    ["0", 2],
    ["0.5", 1],
    ["25", undefined],
    ["7e1", undefined],
    ["-", undefined],
  ])("from 1 to 10, %s has a detour of %s", async (prefix, detour) => {
    expect((await after({ type: "integer", minimum: 1, maximum: 10 }, prefix))?.detour).toBe(detour);
  });

  it("past 2⁵³ are never rounded in the result", async () => {
    expect(await parseOutput({}, '{"id": 1187342956013477921}')).toEqual({ id: 1187342956013477921n });
    expect(await parseOutput(z.number(), "10000000000000000000000")).toBe(1e22);
    await expect(parseOutput(z.number(), "1187342956013477921")).rejects.toMatchObject({ code: "invalid-output" });
    await expect(parseOutput({}, "1e999999999")).rejects.toMatchObject({ code: "invalid-output" });
  });
});

describe("strings", () => {
  it("and lists get a validator's verdicts on their lengths", () => {
    const holds = fc.asyncProperty(fc.nat(40), fc.nat(300), async (least, more) => {
      const most = least + more;
      const schema = { minLength: least, maxLength: most, minItems: least, maxItems: most, items: { const: 1 } };
      for (const count of [Math.max(0, least - 1), least, least + (more >> 1), most, most + 1]) {
        await expectSameVerdict(schema, JSON.stringify([...'a🙂\n"é'.repeat(count)].slice(0, count).join("")));
        await expectSameVerdict(schema, JSON.stringify(Array(count).fill(1)));
      }
    });
    return fc.assert(holds, { seed: 1, numRuns: 15 });
  });

  it("get a validator's verdicts on characters of every width", () => {
    const schema = { pattern: "^[é-丅\\u{1f5ff}-\\u{20001}\\t]$" };
    const edges = [9, 0x7f, 0xe9, 0x7ff, 0x800, 0x4e05, 0xffff, 0x1f5ff, 0x1f640, 0x20001];
    const code = fc.tuple(fc.constantFrom(...edges), fc.integer({ min: -1, max: 1 })).map(([edge, by]) => edge + by);
    const holds = fc.asyncProperty(code, random, (each, next) =>
      expectSameVerdict(schema, respelt(String.fromCodePoint(each), next)),
    );
    return fc.assert(holds, { seed: 1 });
  });

  it("match patterns as JavaScript does, lookarounds included", () => {
    const { pattern } = fc.letrec<{ pattern: string }>((tie) => ({
      pattern: fc.oneof(
        { maxDepth: 3 },
        fc.constantFrom("a", "b", ".", "[^a]", "\\b", "\\B", "^", "$", " ", "(?<=ab?)", "(?<!^a)"),
        fc.array(tie("pattern"), { minLength: 2, maxLength: 3 }).map((parts) => parts.join("")),
        fc.tuple(tie("pattern"), tie("pattern")).map(([a, b]) => `(${a}|${b})`),
        fc.tuple(tie("pattern"), fc.constantFrom("*", "+?", "?", "{2,3}")).map(([a, count]) => `(?:${a})${count}`),
        fc.tuple(fc.constantFrom("=", "!"), tie("pattern")).map(([sign, a]) => `(?${sign}${a})`),
      ),
    }));
    const texts = fc.array(fc.string({ unit: fc.constantFrom(..."aab \n"), maxLength: 5 }), { minLength: 10 });
    const holds = fc.asyncProperty(pattern, texts, async (source, strings) => {
      for (const text of quoted(strings)) await expectSameVerdict({ pattern: source }, text);
    });
    return fc.assert(holds, { seed: 1, numRuns: 100 });
  });

  it.each([
    ["^[\\w-.]+\\@$", ["a-b.c@"], ["a,b@"]],
    ["(?i)^(?P<word>ab)$", ["aB"], ["ac"]],
    ["(?m)\\A\\w+\\Z", ["ab"], ["a\nb", " a"]],
    ["^(?=.*\\d)(?=.*[A-Z]).{8,}$", ["abcdefG1"], ["abcdefg1", "abcdeG1"]],
  ])("take the pattern %s", (pattern, valid, invalid) => expectVerdicts({ pattern }, quoted(valid), quoted(invalid)));

  it.each([
    ["uri", ["postgres://db/app", "urn:isbn:1", "http://[::1]:8/a%20b?c#d"], ["/app", "http://a b", "a:%zz"]],
    ["email", ["root@localhost", "o'hara+x@a-b.c", '"a b"@[10.0.0.1]'], ["a..b@c", "a@-b"]],
    [
      "date-time",
      ["2016-12-31t18:59:60.5-05:00", "2024-02-29T00:00:00z"],
      ["2016-12-31T18:59:60Z", "2023-02-29T00:00:00Z"],
    ],
    ["hostname", ["DB-1", "xn--bcher-kva.example", `${"a.".repeat(126)}a`], ["xn--a", `${"a.".repeat(126)}aa`]],
    ["idn-hostname", ["bücher.example"], ["a·b", "a b"]],
    ["ipv6", ["1:2:3:4:5::7", "::ffff:1.2.3.4"], ["1::2::3"]],
    ["uuid", ["00000000-0000-0000-0000-000000000000"], ["0"]],
    ["regex", ["^a(b|c)+$"], ["(a"]],
    ["colour", ["anything"], []],
  ])("have the format %s", (format, valid, invalid) => expectVerdicts({ format }, quoted(valid), quoted(invalid)));

  it("keep a long maxLength beside a format", () => {
    const address = (length: number): string => "https://a.b/".padEnd(length, "c");
    return expectVerdicts(jsonSchemaOf(z.url().max(2048)), quoted([address(2048)]), quoted([address(2049)]));
  });

  it.each([
    ...Object.keys(FORMATS)
      .filter((format) => !/regex|idn-hostname/.test(format))
      .map((format): [string, object] => [format, { type: "string", format }]),
    ...Object.entries({ email: z.email(), duration: z.iso.duration(), base64: z.base64().min(5).max(11) }).map(
      ([name, schema]): [string, object] => [`Zod's ${name}`, jsonSchemaOf(schema)],
    ),
  ])("meet no dead end in %s", async (_name, schema) => {
    const holds = fc.asyncProperty(random, async (next) => {
      const json = await wander(value(schema), next, "@:60");
      if (json) expect(JSON.parse(json)).toMatch(new RegExp((schema as { pattern?: string }).pattern ?? "", "u"));
    });
    await fc.assert(holds, { seed: 1, numRuns: 3 });
  });
});

describe("objects", () => {
  it("take a thousand properties in any order, each once", async () => {
    const names = Array.from({ length: 1000 }, (_, index) => `p${index}`);
    const schema = { properties: Object.fromEntries(names.map((name) => [name, { type: "null" }])), required: names };
    const text = (keys: string[]): string => `{${keys.map((key) => `"${key}":null`)}}`;
    await expectVerdicts(schema, [text(names.toReversed())], [text(names.slice(1)), text(["p7", ...names])]);
  });

  const [a, b] = ["a", "b"].map((name) => ({ properties: { [name]: { type: "integer" } }, required: [name] }));
  const tagged = (tag: string) => ({ properties: { tag: { const: tag }, [tag]: {} }, required: ["tag"] });

  it.each([
    [a, ['{"a":1}'], ['{"a":1,"z":1}']],
    [
      { ...a, additionalProperties: { type: "boolean" } },
      ['{"z":true,"\\u0061":1}'],
      ['{"a":1,"\\u0061":true}', '{"a":1,"z":true,"z":true}'],
    ],
    [{ ...a, patternProperties: { "^x-": {} } }, ['{"a":1,"x-y":1}'], ['{"a":1,"z":1}']],
    [{ ...a, minProperties: 2 }, ['{"a":1,"z":1}'], ['{"a":1}']],
    [{ anyOf: [a, b] }, ['{"a":1,"b":2}'], ['{"a":1,"z":1}']],
    [{ oneOf: [a, b] }, ['{"a":1}'], ['{"a":1,"b":2}']],
    [{ oneOf: [tagged("cat"), tagged("dog")] }, ['{"cat":1,"tag":"cat"}'], ['{"dog":1,"tag":"cat"}']],
    [{ allOf: [a], anyOf: [b, {}], unevaluatedProperties: false }, ['{"a":1,"b":2}'], ['{"a":1,"b":"2"}']],
  ])("have unlisted properties only where the schema asks (%#)", expectVerdicts);

  it("can be one of many that overlap", () => {
    const branch = (index: number) => {
      const names = [..."abcd"].map((letter) => letter + index);
      return {
        properties: Object.fromEntries(names.map((name) => [name, { type: "null" }])),
        required: names.slice(2),
      };
    };
    const schema = { type: "object", oneOf: Array.from({ length: 30 }, (_, index) => branch(index)) };
    return expectVerdicts(schema, ['{"d7":null,"c7":null}'], ['{"d7":null,"c7":null,"c8":null,"d8":null}']);
  });
});

describe("a value is never begun that could not be finished", () => {
  const unique = (items: object) => ({ items, uniqueItems: true });
  const row = {
    type: "object",
    properties: { id: { type: "string" }, on: { type: "boolean" } },
    required: ["id", "on"],
  };

  it.each([
    [{ properties: { a: { enum: [] }, b: true } }, '{"', "b", "a"],
    [{ properties: { a: true, b: true } }, '{"a":1,"b":2', "}", ","],
    [{ required: ["a"], maxProperties: 1 }, '{"', "a", "b"],
    [{ propertyNames: { pattern: "^[ab]$" } }, '{"a":1,"', "b", "a"],
    [{ pattern: "^(ab|cdef)$", maxLength: 3 }, '"', "a", "c"],
    [{ enum: ["é", "🙂"] }, '"\\ud8', "3", "4"],
    [{ format: "time" }, '"22:59:60', "-", "Z"],
    [{ contains: { const: "a" }, maxItems: 2 }, '["b","', "a", "b"],
    [unique({ enum: ["red", "green"] }), '["red","', "g", "r"],
    [unique({ type: "boolean" }), "[true,false", "]", ","],
    [unique({ type: "integer", minimum: 1, maximum: 3 }), "[2.0,", "3", "2"],
    [unique(row), '[{"id":"a","on":true},{"id":"a","on":', "f", "t"],
    [unique(row), '[{"id":"a","on":true},{"on":true,"id":"a', "b", '"'],
    [unique(row), '[{"id":"a","on":true},{"id":"a","on":false},{"id":"a', "b", '"'],
    [unique({ items: { type: "boolean" }, maxItems: 1 }), "[[true],[", "f", "t"],
  ])("%j after %s takes %s, and not %s", async (schema, prefix, good, bad) => {
    expect(await after(schema, prefix + good)).toBeDefined();
    expect(await after(schema, prefix + bad)).toBeUndefined();
  });
});

describe("a schema", () => {
  it.each(['"\t"', '"\\ud800"', '"\\x"', "[1,]", `[${" ".repeat(9)}]`, `[\n${" ".repeat(100)}]`, "True", "{'a':1}"])(
    "has no place for %j",
    async (text) => expect(await allows({}, text)).toBe(false),
  );

  it.each([[0xc0, 0xa2], [0xed, 0xa0], [0xf4, 0x90], [0x80], [0xe2, 0x22]])(
    "has no place for bad UTF-8 (%#)",
    async (...bytes) => {
      expect((await after({}, '"'))?.after(Uint8Array.from(bytes))).toBeUndefined();
    },
  );

  it.each([
    [{ anyOf: [{ $ref: "#" }] }, "refers to itself"],
    [{ type: "integer", minimum: 0.2, maximum: 0.8 }, "No value"],
    [{ type: "array", items: { type: "boolean" }, uniqueItems: true, minItems: 3 }, "No value"],
    [{ type: "object", properties: { a: { $ref: "#" } }, required: ["a"] }, "No value"],
    [{ enum: Array.from({ length: 60_000 }, (_, index) => index.toString(36)) }, "limit of 50000 parts"],
  ])("is refused, strict or not (%#)", async (schema, name) => {
    const error = { code: "bad-schema", message: expect.stringContaining(name) };
    for (const strict of [true, false]) await expect(allows(schema, "1", { strict })).rejects.toMatchObject(error);
  });

  const ECHO = "^(.)\\1$";
  const dependents = Object.fromEntries([..."abcdefghijkl"].map((name) => [name, [name + name]]));

  it.each([
    [{ pattern: ECHO }, "backreference", '"aa"'],
    [{ pattern: "(" }, "pattern", '"a"'],
    [{ minimum: "3", exclusiveMinimum: true }, 'minimum is "3"', "1"],
    [{ not: { type: "text" } }, 'type is "text"', "1"],
    [{ properties: null, additionalProperties: false }, "properties is null", '{"a":1}'],
    [{ allOf: [{ anyOf: 1 }], unevaluatedProperties: false }, "cannot be enforced", '{"a":1}'],
    [{ not: { pattern: ECHO } }, "pattern", '"ab"'],
    [{ oneOf: [{ pattern: ECHO }, { const: "ab" }] }, "pattern", '"ab"'],
    [{ patternProperties: { [ECHO]: { type: "null" } }, additionalProperties: false }, "pattern", '{"aa":null}'],
    [{ patternProperties: { [ECHO]: false }, properties: { ab: true } }, "pattern", '{"ab":1}'],
    [{ contains: { pattern: ECHO }, maxContains: 1 }, "pattern", '["aa","ab"]'],
    [{ not: { uniqueItems: true } }, "uniqueItems", "[1,1]"],
    [{ $ref: "other.json#/a", unevaluatedProperties: false }, "other.json", '{"a":1}'],
    [{ dependentRequired: dependents }, "limit of 2048 cases", '{"a":1,"aa":2}'],
  ])(
    "that cannot be enforced is refused by name, or under strict: false only widened (%#)",
    async (schema, name, valid) => {
      await expect(allows(schema, valid)).rejects.toMatchObject({
        code: "bad-schema",
        message: expect.stringContaining(name),
      });
      expect(await allows(schema, valid, { strict: false })).toBe(true);
    },
  );

  it("with a keyword of the wrong form keeps the others under strict: false", async () => {
    const schema = { type: "object", required: null, properties: { a: { type: "string", required: true } } };
    expect(await allows(schema, '{"a":"b"}', { strict: false })).toBe(true);
    expect(await allows(schema, '{"a":1}', { strict: false })).toBe(false);
  });

  it("that is ambiguous at every depth does not multiply the work", async () => {
    const branch = (maxItems: number) => ({ type: "array", items: { $ref: "#" }, maxItems });
    expect(await allows({ anyOf: [1, 2, 3].map(branch) }, "[".repeat(3000) + "]".repeat(3000))).toBe(true);
  });

  it("stops a token that takes too long to check", async () => {
    const start = await compile(value({ items: { enum: Array.from({ length: 5000 }, (_, index) => index) } }));
    expect(() => start.after(Buffer.from(`[${"1,".repeat(50)}`))).toThrow(/limit of \d+ steps/);
  });
});
