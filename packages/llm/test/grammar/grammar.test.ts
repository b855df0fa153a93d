import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { z } from "zod";
import { jsonSchemaOf } from "../../src/grammar/schema.js";
import { Matcher } from "../../src/grammar/worker/matcher.js";
import { STRING_FORMATS } from "../../src/grammar/worker/string-formats.js";
import { accepts, isValid } from "./judge.js";

const allows = (schema: object, text: string): Promise<boolean> => accepts({ schema }, text);

async function expectSameVerdict(schema: object, json: string): Promise<void> {
  expect(await allows(schema, json), json).toBe(isValid(schema, json));
}

/** A text of the grammar, a byte at a time. */
async function wander(schema: object, random: (below: number) => number): Promise<string> {
  const matcher = new Matcher({ schema });
  const every = Array.from({ length: 256 }, (_, byte) => Uint8Array.of(byte));
  const written: number[] = [];
  for (;;) {
    const open = (await matcher.allows(every)).flatMap((fits, byte) => (fits ? byte : []));
    if (open.length === 0) break;
    const leaves = written.length > 20 && open.includes(0x22);
    written.push(leaves ? 0x22 : open[random(open.length)]);
    matcher.write(every[written[written.length - 1]]);
  }
  matcher.close();
  return new TextDecoder("utf-8", { fatal: true }).decode(Uint8Array.from(written));
}

describe("a schema's grammar agrees with a validator", () => {
  it("on numbers near their bounds", () => {
    const decimal = fc
      .tuple(fc.integer({ min: -1200, max: 1200 }), fc.constantFrom(1, 10, 1000))
      .map(([n, d]) => n / d);
    const bound = fc.oneof(fc.constant(0), decimal);
    const keyword = fc.constantFrom("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum");
    const holds = fc.asyncProperty(keyword, bound, fc.constantFrom("number", "integer"), async (name, value, type) => {
      const near = [0, 1, 0.1, 0.0001, 1000].flatMap((step) => [value + step, value - step]);
      for (const each of [...near, 0, -value]) await expectSameVerdict({ type, [name]: value }, `${+each.toFixed(4)}`);
    });
    return fc.assert(holds, { numRuns: 30 });
  });

  it("on the lengths of strings and lists", () => {
    const holds = fc.asyncProperty(fc.nat(40), fc.nat(300), async (least, more) => {
      const most = least + more;
      const schema = { minLength: least, maxLength: most, minItems: least, maxItems: most, items: { const: 1 } };
      for (const count of [Math.max(0, least - 1), least, least + (more >> 1), most, most + 1]) {
        await expectSameVerdict(schema, JSON.stringify([...'a🙂\n"é'.repeat(count)].slice(0, count).join("")));
        await expectSameVerdict(schema, JSON.stringify(Array(count).fill(1)));
      }
    });
    return fc.assert(holds, { numRuns: 15 });
  });

  it("on characters of every width", () => {
    const schema = { pattern: "^[é-丅\\u{1f5ff}-\\u{20001}\\t]$" };
    const edges = [9, 0x7f, 0xe9, 0x7ff, 0x800, 0x4e05, 0xffff, 0x1f5ff, 0x1f640, 0x20001];
    const code = fc.tuple(fc.constantFrom(...edges), fc.integer({ min: -1, max: 1 })).map(([edge, by]) => edge + by);
    return fc.assert(
      fc.asyncProperty(code, (each) => expectSameVerdict(schema, JSON.stringify(String.fromCodePoint(each)))),
    );
  });

  it("on any JSON, however it is indented", () => {
    const value = fc.jsonValue({ maxDepth: 3 }).filter((each) => !/\d{15}|e[+-]\d{3}/.test(JSON.stringify(each)));
    const holds = fc.asyncProperty(value, fc.constantFrom(0, 2, "\t"), (each, indent) =>
      expectSameVerdict({}, JSON.stringify(each, null, indent)),
    );
    return fc.assert(holds);
  });

  it.each([
    ...Object.keys(STRING_FORMATS).map((format): [string, object] => [format, { type: "string", format }]),
    ["a long URL", jsonSchemaOf(z.url().max(2048))],
    ["any string", { type: "string" }],
    ...Object.entries({ email: z.email(), uuid: z.uuid(), datetime: z.iso.datetime(), base64: z.base64() }).map(
      ([name, schema]): [string, object] => [`Zod's ${name}`, jsonSchemaOf(schema)],
    ),
  ])("on what it writes for %s", async (name, schema) => {
    const holds = fc.asyncProperty(fc.infiniteStream(fc.noBias(fc.nat())), async (numbers) => {
      const json = await wander(schema, (below) => numbers.next().value % below);
      expect(isValid({ ...schema, ...(name.endsWith("base64") && { format: "byte" }) }, json), json).toBe(true);
    });
    await fc.assert(holds, { numRuns: 4, endOnFailure: true });
  });
});

describe("a schema's grammar", () => {
  it.each(['"\t"', '"\\ud800"', '"\\x"', "01", "1e999", "[1,]", `[${" ".repeat(30)}]`, "[\n\n]", "{} ", "True"])(
    "has no place for %j",
    async (text) => expect(await allows({}, text)).toBe(false),
  );

  it("does not let another property take a declared name", async () => {
    const schema = { properties: { a: { type: "null" } }, additionalProperties: { type: "boolean" } };
    expect(await allows(schema, '{"a": null, "ab": true}')).toBe(true);
    expect(await allows(schema, '{"a": null, "a": true}')).toBe(false);
    expect(await allows(schema, '{"\\u0061": true}')).toBe(false);
  });

  it("never starts on a property that it could not finish", async () => {
    const matcher = new Matcher({ schema: { properties: { a: { enum: [] }, b: true } } });
    expect(await matcher.allows(['{"a', '{"b'].map((text) => new TextEncoder().encode(text)))).toEqual([false, true]);
    matcher.close();
  });

  it.each([
    [{ uniqueItems: true }, "uniqueItems"],
    [{ properties: { a: { not: { type: "null" } } } }, "not"],
    [{ minProperties: 1 }, "minProperties"],
    [{ patternProperties: { a: true } }, "patternProperties"],
    [{ oneOf: [{ type: "number" }, { type: "integer" }] }, "oneOf"],
    [{ multipleOf: 0.1 }, "multipleOf"],
    [{ format: "colour" }, "colour"],
    [{ pattern: "a\\b" }, "pattern"],
    [{ pattern: "(" }, "pattern"],
    [{ $ref: "other.json#/a" }, "other.json"],
    [{ minimum: "3" }, 'minimum is "3"'],
    [{ type: "text" }, 'type is "text"'],
    [{ type: "integer", minimum: 0.2, maximum: 0.8 }, "No value"],
    [{ type: "object", properties: { a: { $ref: "#" } }, required: ["a"] }, "No value"],
  ])("is refused for %j, by name", async (schema, name) => {
    const error = { code: "bad-schema", message: expect.stringContaining(name) };
    await expect(allows(schema, "1")).rejects.toMatchObject(error);
  });
});
