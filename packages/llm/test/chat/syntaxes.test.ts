import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { Tally, toValue } from "../../src/chat/data.js";
import type { Dict } from "../../src/chat/jinja/values.js";
import { chatReply } from "../../src/chat/reply.js";
import { SYNTAXES } from "../../src/chat/tools/syntaxes.js";
import { offeredTools } from "../../src/chat/tools/tool.js";
import { writeCalls } from "../../src/chat/tools/write.js";
import { compile, matches } from "../../src/grammar/matcher.js";
import type { Term } from "../../src/grammar/terms.js";
import { NO_GUARD } from "../../src/text/control-guard.js";
import { read } from "./answers.js";
import { ARGUMENTS, TOOLS } from "./families.js";

const CALLS = [
  { name: "weather", arguments: ARGUMENTS },
  { name: "clock", arguments: {} },
];
const parsed = (calls: { name?: string; arguments: string }[]) =>
  calls.map((call) => ({ ...call, arguments: JSON.parse(call.arguments) }));

describe.each(Object.entries(SYNTAXES))("the syntax %s", (_name, syntax) => {
  const calls = CALLS.slice(0, syntax.separator === undefined ? 1 : 2);
  const written = writeCalls(
    syntax,
    calls.map((call) => ({ ...call, id: "a1", arguments: toValue(call.arguments, NO_GUARD, new Tally()) as Dict })),
  );
  async function reply(required: boolean) {
    const calling = { syntax, tools: offeredTools({ tools: TOOLS }), required, parallel: true };
    const reasoning = { open: "<think>", close: "</think>", opened: false };
    const made = await chatReply({ tokens: [], calling, reasoning, controls: new Map() }, undefined);
    await compile(made.grammar?.term as Term);
    return { ...made, term: made.grammar?.term as Term };
  }

  it("allows and reads what it writes", async () => {
    const made = await reply(true);
    expect(await matches(made.term, written), written).toBe(true);
    expect(parsed(read(made, [...written]).calls)).toEqual(calls);
  });

  it("reads whole calls from whatever its grammar allows", () => {
    const edit = fc.tuple(
      fc.nat(written.length),
      fc.nat(2),
      fc.constantFrom("", " ", "\n", "a", '"', ",", "<think>", "</think>"),
    );
    const holds = fc.asyncProperty(
      fc.constantFrom("", "So. ", "<think>"),
      edit,
      fc.boolean(),
      async (before, [at, cut, put], required) => {
        const text = before + written.slice(0, at) + put + written.slice(at + cut);
        const made = await reply(required);
        if (!(await matches(made.term, text))) return;
        const found = parsed(read(made, [...text]).calls);
        if (required) expect(found).not.toEqual([]);
        for (const { name } of found) expect(["weather", "clock"]).toContain(name);
      },
    );
    return fc.assert(holds, { numRuns: 15 });
  });
});
