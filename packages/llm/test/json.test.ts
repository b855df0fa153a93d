import fc from "fast-check";
import { expect, test } from "vitest";
import { parseJson, stringifyJson } from "../src/base/json.js";
import { parsingJson } from "../src/base/long-json.js";
import { atOnce } from "../src/base/slices.js";

test.each([
  ["9007199254740991", 9007199254740991],
  ["9007199254740993", 9007199254740993n],
  ["-12345678901234567890", -12345678901234567890n],
  ["9007199254740993.0", 9007199254740993n],
  ["9.007199254740993e15", 9007199254740993n],
  ["1e400", 10n ** 400n],
  ["6.02e23", 6.02e23],
  ["0.1234567890123456789", 0.12345678901234568],
  ['"9007199254740993"', "9007199254740993"],
])("%s is read without rounding an integer", (text, value) => {
  expect(parseJson(`{"a\\"1": [1.5, ${text}]}`)).toEqual({ 'a"1': [1.5, value] });
});

test("an integer too long to build is an error", () => {
  expect(() => parseJson("1e999999999")).toThrow(/more than 10000 digits/);
});

test("other values are read and written as JSON's own functions do", () => {
  const property = fc.property(fc.jsonValue(), fc.bigInt({ min: 2n ** 53n }), (value, large) => {
    const text = JSON.stringify(value);
    expect(stringifyJson([value, large])).toBe(`[${text},${large}]`);
    expect(parseJson(text, Number)).toEqual(JSON.parse(text));
  });
  fc.assert(property, { seed: 1 });
});

test("parsing in pieces gives what JSON.parse does, and refuses what it refuses", () => {
  const outcome = (parse: () => unknown): string => {
    try {
      return JSON.stringify(parse());
    } catch {
      return "refused";
    }
  };
  const damage = fc.tuple(fc.nat(), fc.nat(1), fc.constantFrom("", "", ",", ":", '"', "]", "{", "\\", " "));
  fc.assert(
    fc.property(
      fc.array(fc.jsonValue({ maxDepth: 3 })),
      fc.nat(20),
      fc.nat(1),
      damage,
      (value, piece, indent, [at, cut, put]) => {
        const whole = JSON.stringify({ value, ["__proto__"]: 1 }, null, indent);
        const text = whole.slice(0, at % whole.length) + put + whole.slice((at % whole.length) + cut);
        expect(outcome(() => atOnce(parsingJson(text, piece)))).toBe(outcome(() => JSON.parse(text)));
      },
    ),
    { numRuns: 500 },
  );
});
