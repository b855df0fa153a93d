import { readFileSync } from "node:fs";
import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { hasPublicFiles, PUBLIC_FILES_NOTE, publicFile } from "../../../../test/support/public-files.js";
import { compile } from "../../src/grammar/matcher.js";
import { value } from "../../src/grammar/terms.js";
import { random } from "./generators.js";
import { allows, isValid, wander } from "./judge.js";

interface Group {
  readonly name: string;
  readonly schema: object;
  readonly tests: readonly { readonly text: string; readonly valid: boolean }[];
}

const groupsOf = (set: string): Group[] => JSON.parse(readFileSync(publicFile(`schemas/${set}.json`), "utf8"));

/** Valid instances with a property that no `properties` beside it lists. */
const UNLISTED = [
  '{"foo": 1, "bar": 2, "quux": true}',
  '{"bar": 1}',
  '{"baz": 1}',
  '{"foo": "pass", "bar": {"baz": {"foo": "fail"}}}',
  '{"bar": 1, "baz": 2}',
  '{"quux": []}',
];

describe.skipIf(!hasPublicFiles)(`schemas that others wrote${PUBLIC_FILES_NOTE}`, () => {
  it.each(["github-mcp", "zod", "pydantic"])(
    "all of %s are accepted, and what they let be written is valid",
    async (set) => {
      const [next] = fc.sample(random, { seed: 1, numRuns: 1 });
      for (const { name, schema } of groupsOf(set)) {
        const text = await wander(value(schema), next, "a1.@");
        // The validator rounds numbers, and its formats are not quite the RFCs'. The test suite judges those.
        const unformatted = JSON.parse(JSON.stringify(schema), (key, each) =>
          key === "format" && `${each}` === each ? undefined : each,
        );
        if (text && !/\d{9}|\d[eE.]/.test(text)) expect(isValid(unformatted, text), `${name}: ${text}`).toBe(true);
      }
    },
  );

  it("the test suite's verdicts are ours, but for unlisted properties and other documents", async () => {
    const missed: string[] = [];
    for (const { name, schema, tests } of groupsOf("test-suite")) {
      const refusal = await compile(value(schema)).then(
        () => undefined,
        (error) => error.message,
      );
      const isUnsatisfiable = tests.every(({ valid }) => !valid);
      if (refusal) expect(refusal, name).toMatch(isUnsatisfiable ? /^No value/ : /the reference "[^#]/);
      for (const { text, valid } of refusal && isUnsatisfiable ? [] : tests) {
        const verdict = await allows(schema, text, { strict: !refusal });
        if (valid && !verdict && !refusal) missed.push(text);
        if (!valid && !refusal) expect(verdict, `${name}: ${text}`).toBe(false);
      }
    }
    expect(missed).toEqual(UNLISTED);
  });
});
