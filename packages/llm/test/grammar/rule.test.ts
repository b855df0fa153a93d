import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { compile } from "../../src/grammar/matcher.js";
import { value } from "../../src/grammar/terms.js";
import { ValueReader } from "../../src/grammar/value-reader.js";
import { anySchema, example, random, respelt, smallValue } from "./generators.js";
import { allows, isValid, wander } from "./judge.js";

const RUNS = { seed: 12, numRuns: 150 };
const values = fc.array(smallValue, { minLength: 12, maxLength: 12 });

/** The same assertions, with no list of properties to keep to. */
// biome-ignore lint/suspicious/noThenProperty: the keyword's name.
const opened = (schema: object): object => ({ if: true, then: schema });

/** Undefined if the schema is refused for one of the two reasons that a generated one may be. */
function orRefused<Result>(work: Promise<Result>): Promise<Result | undefined> {
  return work.catch((error) => {
    expect(error.message).toMatch(/No value|uniqueItems that must fail/);
    return /No value/.test(error.message) ? (false as Result) : undefined;
  });
}

describe("the grammar forbids only what is invalid", () => {
  it("a valid value passes unchanged, however it is shuffled and spelt", () => {
    const holds = fc.asyncProperty(example, random, async ({ schema, value: instance }, next) => {
      const [term, text] = [value(schema), respelt(instance, next)];
      expect((await compile(term)).after(Buffer.from(text))?.isComplete, text).toBe(true);
      expect(new ValueReader(term).push(`${text}!`)).toEqual({ json: text, rest: "!" });
    });
    return fc.assert(holds, RUNS);
  });

  it("any mix of keywords gets a validator's verdicts", () => {
    const holds = fc.asyncProperty(anySchema(2), values, random, async (schema, instances, next) => {
      for (const text of instances.map((instance) => respelt(instance, next))) {
        const verdict = await orRefused(allows(opened(schema), text));
        if (verdict !== undefined) expect(verdict, text).toBe(isValid(schema, text));
        else if (isValid(schema, text)) expect(await allows(opened(schema), text, { strict: false }), text).toBe(true);
        if (verdict === false) expect(await orRefused(allows(schema, text)), text).toBeFalsy();
      }
    });
    return fc.assert(holds, RUNS);
  });

  it("whatever is begun can be finished, and is then valid", async () => {
    let judged = 0;
    const holds = fc.asyncProperty(anySchema(2), random, async (schema, next) => {
      const text = await orRefused(wander(value(schema), next, '[{"ab1,'));
      // The validator rounds numbers to doubles.
      if (!text || /\d{9}|\d[eE][+-]?0*[1-9]\d/.test(text.replaceAll(".", ""))) return;
      expect(isValid(schema, text), text).toBe(true);
      judged++;
    });
    await fc.assert(holds, RUNS);
    expect(judged).toBeGreaterThan(RUNS.numRuns / 2);
  });
});
