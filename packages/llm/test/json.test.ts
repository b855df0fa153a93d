import fc from "fast-check";
import { expect, test } from "vitest";
import { parseJson, stringifyJson } from "../src/base/json.js";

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
