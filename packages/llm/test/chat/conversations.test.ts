import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { z } from "zod";
import { encodeChat } from "../../src/chat/prompt.js";
import type { ChatMessage, ChatOptions } from "../../src/index.js";
import { detokenize } from "../../src/text/detokenizer.js";
import { promptOf, QUESTION, tokenizer } from "./answers.js";
import { calling, FAMILIES, TOOLS, turns } from "./families.js";

const as = (role: string) => (content: string) => ({ role, content });
const [system, developer, user, assistant] = ["system", "developer", "user", "assistant"].map(as);
const calls = (...given: (string | object)[]): ChatMessage => ({
  ...assistant(""),
  toolCalls: given.map((each, index) => ({ id: `call_${index}`, name: "f", arguments: each as string })),
});
const result = (content: string, index = 0): ChatMessage => ({ role: "tool", content, toolCallId: `call_${index}` });
const refusing = (condition: string): string =>
  `{% for m in messages %}{{ raise_exception('no') if ${condition} }}{% endfor %}`;

const HERMES = FAMILIES["Qwen2.5 and Qwen3"].template;
const ONE_SYSTEM = refusing("m.role == 'developer' or (m.role == 'system' and not loop.first)") + turns();
const ALTERNATING = refusing("(m.role == 'user') != (loop.index is odd)") + turns();

describe("instructions", () => {
  const chat = [system("A"), developer("B"), user("C"), assistant("D"), developer("E"), user("F")];

  it.each([
    ["prints them all", turns(), "[system]A[developer]B[user]C[assistant]D[developer]E[user]F"],
    ["refuses all but the first", ONE_SYSTEM, "[system]A\n\nB[user]C[assistant]D[user]E[user]F"],
    [
      "knows no developer",
      turns().replace("messages", "messages if m.role != 'developer'"),
      "[system]A[system]B[user]C[assistant]D[system]E[user]F",
    ],
    [
      "drops all but the first",
      turns().replace(
        "messages",
        "messages[:1] + messages[1:] | selectattr('role', 'in', ['user', 'assistant']) | list",
      ),
      "[system]A\n\nB[user]C[assistant]D[user]E[user]F",
    ],
    ["has only users and assistants, in turn", ALTERNATING, "[user]A\n\nB\n\nC[assistant]D[user]E\n\nF"],
  ])("all reach a template that %s", async (_habit, chatTemplate, prompt) => {
    expect(await promptOf({ chatTemplate }, chat)).toBe(prompt);
  });

  it("may start with a developer's", async () => {
    expect(await promptOf({ chatTemplate: ONE_SYSTEM }, [developer("A"), user("B")])).toBe("[system]A[user]B");
  });
});

it.each([
  ["reads only parts", "{% for m in messages %}{% for part in m.content %}{{ part.text }}{% endfor %}{% endfor %}"],
  [
    "wants reasoning in every answer",
    `${refusing("m.role == 'assistant' and m.reasoning is undefined")}{{ messages | join(attribute='content') }}`,
  ],
])("a chat reaches a template that %s", async (_habit, chatTemplate) => {
  expect(await promptOf({ chatTemplate }, [user("A"), assistant("B"), user("C")])).toBe("ABC");
});

describe("an earlier call", () => {
  const printed = (given: string | object) =>
    promptOf(
      {
        chatTemplate:
          "{{ messages[-1].tool_calls[0].function.arguments | tojson if messages[-1].tool_calls }}{% for m in messages[:-1] %}{{ m.tool_calls }}{{ m.content if m.role == 'tool' }}{% endfor %}{{ messages[-1].content }}",
      },
      [calls(given)],
    );

  it.each([
    [
      '{"id":-98765432109876543210987,"a":2.0,"b":1.50,"c":1E5,"d":1e-7,"2":0,"1":-0.0}',
      '{"id": -98765432109876543210987, "a": 2.0, "b": 1.5, "c": 100000.0, "d": 1e-07, "2": 0, "1": -0.0}',
    ],
    [{ id: 2n ** 64n, x: 0.5, n: 2 }, '{"id": 18446744073709551616, "x": 0.5, "n": 2}'],
    ['{"__proto__": {"a": "\\u00e9"}}', '{"__proto__": {"a": "é"}}'],
    [" ", "{}"],
  ])("has its arguments as Python reads them: %o", async (given, expected) => {
    expect(await printed(given)).toBe(expected);
  });

  it.each([
    ['{"a": [1, {"b": "long no', '{"a": [1, {"b": "long no"}]}'],
    ['{"a": "x\\u00', '{"a": "x"}'],
    ['{"a": 1, "b": tr', '{"a": 1}'],
    ['{"a": 1, "b', '{"a": 1}'],
  ])("keeps what had been written when it was cut: %s", async (given, expected) => {
    expect(await printed(given)).toBe(expected);
  });

  it("may have been cut anywhere", () =>
    fc.assert(
      fc.asyncProperty(fc.dictionary(fc.string(), fc.jsonValue({ maxDepth: 3 })), fc.nat(), async (given, cut) => {
        const json = JSON.stringify(given);
        expect(JSON.parse(await printed(json))).toEqual(JSON.parse(json));
        expect(await printed(json.slice(0, cut % json.length))).toMatch(/^\{.*\}$/s);
      }),
    ));

  it.each([
    "[1]",
    "no",
    '{"a": 1} x',
    '{"a" 1}',
    "{1: 2}",
    '{"a": tru}',
    '{"a": 1,}',
    '{"a": "\\x"}',
    `{"a":${"[".repeat(99)}`,
  ])("is refused if its arguments are no object, nor the start of one: %s", (given) =>
    expect(printed(given)).rejects.toMatchObject({ code: "bad-prompt" }),
  );

  it("counts towards one limit on values, with the variables", async () => {
    const many = Array(130_000).fill(0);
    const prompt = promptOf({ chatTemplate: HERMES, templateVariables: { many } }, [calls(JSON.stringify({ many }))]);
    await expect(prompt).rejects.toMatchObject({ code: "bad-prompt", message: expect.stringContaining("250000") });
  });

  it("needs no result, even where the template counts turns", async () => {
    const chatTemplate = refusing("m.tool_calls and loop.nextitem.role != 'tool'") + HERMES;
    expect(await promptOf({ chatTemplate }, [user("A"), calls('{"x": "cu'), user("B")])).toBe(
      '[user]A[assistant]<tool_call>\n{"name": "f", "arguments": {"x": "cu"}}\n</tool_call>[user]B',
    );
  });

  it.each([
    ["refuses", refusing("m.tool_calls | length > 1") + FAMILIES["Llama 3"].template],
    ["drops", FAMILIES["Llama 3"].template.replace("in m.tool_calls", "in (m.tool_calls or [])[:1]")],
  ])("gets a turn of its own where the template %s a second", async (_habit, chatTemplate) => {
    const chat = [user("A"), calls({ n: 0 }, { n: 1 }), result("one", 1), result("zero", 0)];
    const turn = (n: number) => `[assistant]{"name": "f", "parameters": {"n": ${n}}}[tool]`;
    expect(await promptOf({ chatTemplate }, chat)).toBe(`[user]A${turn(0)}zero${turn(1)}one`);
  });

  it("keeps its text and its reasoning where the template takes only one", async () => {
    const chatTemplate = `${refusing("m.content and m.thinking")}{{ messages[1].thinking }}${HERMES}`;
    const chat = [user("A"), { ...calls({}), content: "C", reasoning: "B" }, result("D")];
    expect(await promptOf({ chatTemplate }, chat)).toMatch(/^B\n\nC\[user\]A\[assistant\]<tool_call>/);
  });

  it("has an id that the template takes, and its result the same", async () => {
    const chatTemplate =
      FAMILIES["Mistral Small"].template.replace("[ARGS]", "[CALL_ID]{{ c.id }}[ARGS]") + turns("{{ m.tool_call_id }}");
    expect(await promptOf({ chatTemplate }, [user("A"), calls({}), result("B")])).toMatch(/ID\](\w{9})\[.*B\1$/);
  });
});

describe("tools", () => {
  it("go in the system prompt of a template with no place for them, and their results in a user's turn", async () => {
    const chat = [system("Be brief."), user("A"), calls({ x: 1 }, {}), result("B"), result("C", 1)];
    const prompt = await promptOf({ chatTemplate: ALTERNATING, tools: TOOLS }, chat);
    expect(prompt).toMatch(/^\[user\]Be brief\.\n\n.*"name": "weather".*"name": "clock".*\n\nA\[assistant\]/s);
    const [written, results] = prompt.split("[assistant]")[1].split("[user]");
    expect(written).toBe('{"name": "f", "arguments": {"x": 1}}\n{"name": "f", "arguments": {}}');
    expect(results).toMatch(/^The function f returned:\nB\n\nThe function f returned:\nC\n\nNow continue/);
  });

  it("are explained in the template's own syntax if it prints only calls", async () => {
    const prompt = await promptOf({ chatTemplate: FAMILIES["DeepSeek-R1"].template, tools: TOOLS });
    expect(prompt).toMatch(/^\[system\].*"weather".*<｜tool▁call▁begin｜>function.*\[user\]Go$/s);
  });

  it("take the tool_use template, unless the caller gives another", async () => {
    const format = { chatTemplate: "plain", namedTemplates: { tool_use: HERMES }, namedTokens: {} };
    const prompt = async (options: ChatOptions) =>
      detokenize(tokenizer, (await encodeChat(tokenizer, format, QUESTION, options)).tokens);
    expect(await prompt({})).toBe("plain");
    expect(await prompt({ tools: TOOLS })).toBe(await promptOf({ chatTemplate: HERMES, tools: TOOLS }));
    expect(await prompt({ tools: TOOLS, chatTemplate: `own${HERMES}` })).toMatch(/^own/);
  });

  it("are printed as they were given, with a description only if the template needs one", async () => {
    const parameters = { $schema: "https://json-schema.org/draft/2020-12/schema", maxProperties: 2n ** 60n };
    const tools = [
      { name: "f", parameters },
      { name: "g", parameters: z.object({}) },
    ];
    expect(await promptOf({ chatTemplate: calling(""), tools })).toMatch(
      /"name": "f", "parameters": \{"\$schema": "\S+", "maxProperties": 1152921504606846976\}.*"g", "parameters": \{"type"/,
    );
    const chatTemplate = "{% for t in tools %}{{ t.function.name + ':' + t.function.description }}{% endfor %}";
    expect(await promptOf({ chatTemplate, tools })).toBe("f:g:");
  });
});
