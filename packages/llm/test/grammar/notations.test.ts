import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { compile, matches } from "../../src/grammar/matcher.js";
import {
  ascii,
  choice,
  freeText,
  NEVER,
  type Notation,
  optional,
  repeat,
  SPACE,
  value,
} from "../../src/grammar/terms.js";
import { ValueReader } from "../../src/grammar/value-reader.js";
import { random } from "./generators.js";
import { isValid, wander } from "./judge.js";

const NOTATIONS = {
  keywords: { python: true, parameters: { open: "(", afterKey: "=", separator: ",", close: ")" } },
  marked: { quote: "<q>", python: true },
  tagged: {
    python: true,
    parameters: { beforeKey: "<p=", afterKey: ">\n", afterKeyOfString: ">\n", afterValue: "\n</p>", close: "</f>" },
  },
  typed: {
    parameters: {
      beforeKey: "<p ",
      afterKey: " json>",
      afterKeyOfString: " text>",
      afterValue: "</｜p>",
      close: "</f>",
    },
  },
} satisfies Record<string, Notation>;

const SCHEMA = {
  type: "object",
  properties: {
    s: { type: "string", minLength: 1, maxLength: 20 },
    u: { type: ["string", "integer", "null"], minimum: 100, maximum: 1000, maxLength: 5 },
    "dc:x": { type: "array", items: { enum: [true, "é'", null] }, maxItems: 3 },
  },
};

/** The JSON for a text that comes a character at a time. */
function read(term, text: string): string {
  const reader = new ValueReader(term);
  let whole = "";
  for (const character of `${text}]`) {
    const { json, rest } = reader.push(character);
    whole += json;
    if (rest !== undefined) return whole;
  }
  throw new Error(`${text} does not end.`);
}

describe("a value in a notation", () => {
  it.each([
    ["keywords", "()", {}],
    ["keywords", `(u=None, s="a'b",dc:x=[True, 'é\\''])`, { u: null, s: "a'b", "dc:x": [true, "é'"] }],
    ["keywords", "(s='it's \"a\"\n\\d\\x41\\users')", { s: 'it\'s "a"\n\\dA\\users' }],
    ["keywords", "(s='print('a')', u=1e+2)", { s: "print('a')", u: 100 }],
    ["keywords", "(s=':(')", { s: ":(" }],
    ["marked", '{dc:x:[None,true],s:<q>a<"\\\n<q>}', { "dc:x": [null, true], s: 'a<"\\\n' }],
    ["tagged", "<p=u>\n120\n</p>\n<p=s>\n120\n</p>\n</f>", { u: 120, s: "120" }],
    ["tagged", "<p=u>\n12\n</p>\n</f>", { u: "12" }],
    ["tagged", "<p=u>\nNone\n</p>\n<p=s>\nif (a < b)\n</\n\n</p></f>", { u: null, s: "if (a < b)\n</\n" }],
    ["tagged", "<p=u>\n\n</p></f>", { u: "" }],
    ["typed", "<p u text>120</｜p>\n<p dc:x json>[null]</｜p></f>", { u: "120", "dc:x": [null] }],
  ])("is allowed and read: %s %j", async (name, text, expected) => {
    const term = value(SCHEMA, { notation: NOTATIONS[name] });
    expect(await matches(term, text)).toBe(true);
    expect(JSON.parse(read(term, text))).toEqual(expected);
  });

  it.each([
    ["keywords", "(s='a', s='b')"],
    ["keywords", "(s='a', z='b')"],
    ["marked", "{s:<q>a<q>b<q>}"],
    ["tagged", "<p=s>\na\n</p>\n<p=s>\nb\n</p></f>"],
    ["tagged", "<p=dc:x>\nyes\n</p></f>"],
    ["typed", '<p s json>"a"</｜p></f>'],
  ])("is not allowed: %s %j", async (name, text) => {
    expect(await matches(value(SCHEMA, { notation: NOTATIONS[name] }), text)).toBe(false);
  });

  it.each(Object.entries(NOTATIONS))("is read as valid JSON whatever is written: %s", (_name, notation) => {
    const holds = fc.asyncProperty(random, fc.boolean(), async (next, isOpen) => {
      const schema = isOpen
        ? { ...SCHEMA, additionalProperties: { enum: [1, "1"] }, propertyNames: { maxLength: 4 } }
        : SCHEMA;
      const term = value(schema, { notation });
      const text = await wander(term, next, "psu1<'\\");
      if (text) expect(isValid(schema, read(term, text)), text).toBe(true);
    });
    return fc.assert(holds, { seed: 1, numRuns: 15 });
  });

  it("keeps its digits, and streams a string before its end", () => {
    const reader = new ValueReader(value(true, { notation: NOTATIONS.tagged }));
    expect(reader.push("<p=id>\n1187342956013477921\n</p>\n<p=s>\nab\n<")).toEqual({
      json: '{"id": 1187342956013477921, "s": "ab',
    });
    expect(reader.push("/p></f> more")).toEqual({ json: '"}', rest: " more" });
  });

  it("has one reading, however many of its values could be text", async () => {
    const parameters = Array.from({ length: 40 }, (_, index) => `<p=k${index}>\n${index}\n</p>`);
    expect(await matches(value(true, { notation: NOTATIONS.tagged }), `${parameters.join("\n")}</f>`)).toBe(true);
  });
});

describe("a term", () => {
  const reply = [freeText(["<call>"], ["<think>"]), optional(["<call>", repeat(ascii("az", "_"), 2, 3), SPACE])];

  it.each([
    ["a <cal <think>é", true],
    ["<<call>a_\n", true],
    ["<call>abcd", false],
    ["a<call>", false],
    [" \n<think>", false],
    ["<thin", true],
  ])("matches %j: %s", async (text, expected) => expect(await matches(reply, text)).toBe(expected));

  it("never starts on what cannot be finished", async () => {
    const start = await compile(choice(["a", NEVER], repeat([SPACE, optional("b")])));
    expect(["a", " b  bb"].map((text) => start.after(Buffer.from(text)) !== undefined)).toEqual([false, true]);
  });

  it("says whose schema is at fault", async () => {
    await expect(compile(value(false, { blame: "The tool is unusable." }))).rejects.toThrow(
      /^The tool is unusable. No value/,
    );
  });
});
