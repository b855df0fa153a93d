import { Template } from "@huggingface/jinja";
import { describe, expect, it } from "vitest";
import { parseArguments, Tally } from "../../src/chat/data.js";
import { OutOfSteps, withinSteps } from "../../src/chat/jinja/limits.js";
import { compile } from "../../src/chat/jinja/statements.js";
import { NO_GUARD } from "../../src/text/control-guard.js";
import { goldenJson } from "../text-sources.js";

const golden = goldenJson<{ variables: string; cases: [string, string | null][] }>("text/jinja.json");
const variables = parseArguments(golden.variables, NO_GUARD, new Tally()) ?? new Map();

describe("a template", () => {
  it.each(golden.cases)("gives what transformers does, or fails with it: %j", (source, expected) => {
    const render = () => compile(source)(variables);
    if (expected === null) expect(render).toThrow();
    else expect(render()).toBe(expected);
  });

  it("is told where it went wrong", () => {
    expect(() => compile("a\n\n{% if %}")).toThrow("expected a value, and found %}, on line 3");
    expect(() => compile("{{ d.nothing.a }}")(variables)).toThrow("d.nothing is undefined");
  });

  it("reaches nothing of JavaScript's", () => {
    const source = "{{ s.constructor }}{{ l.__proto__ }}{{ d.toString }}{{ range.call }}{{ constructor }}";
    expect(compile(source)(variables)).toBe("");
    expect(() => compile("{{ 1 | constructor }}")(variables)).toThrow("no filter");
  });

  const text = "ab ".repeat(400_000);
  const doubled =
    "{% set n = namespace(a=[1], b=[1]) %}{% for i in range(60) %}{% set n.a = [n.a, n.a] %}{% set n.b = [n.b, n.b] %}{% endfor %}";
  it.each([
    ...["split()", "replace('a', 'b')", "title()", "strip('ab ')", "find(t[:9])"].map((call) => `{{ t.${call} }}`),
    ...["list", "sort", "tojson", "indent", "length", "e"].map((filter) => `{{ t | ${filter} }}`),
    ...["[t]", "t[::2]", "t % ()", "'z' in t", "[1] * 999999", "[t] | unique | list", "strftime_now(t)"].map(
      (each) => `{{ ${each} }}`,
    ),
    ...["n.a", "n.a | tojson", "n.a == n.b"].map((each) => `${doubled}{{ ${each} }}`),
  ])("pays for its work before doing it: %s", (source) => {
    const run = compile(source);
    expect(() => withinSteps(100_000, () => run(new Map([["t", text]])))).toThrow(OutOfSteps);
  });
});

it.each(["{{ true }} {{ ['a'] }}", "{{ false is sameas false }}", "{{ '%}\n' }}", "{{ '<' + 'a' | safe }}"])(
  "@huggingface/jinja still differs from Jinja on %j, which is why it is not used",
  (source) => {
    const theirs = () => expect(new Template(source).render({})).toBe(compile(source)(new Map()));
    expect(theirs).toThrow();
  },
);
