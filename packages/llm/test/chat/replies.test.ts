import { describe, expect, it } from "vitest";
import { encodeChat } from "../../src/chat/prompt.js";
import { chatReply } from "../../src/chat/reply.js";
import { startGeneration } from "../../src/generation/stream.js";
import type { ChatOptions } from "../../src/index.js";
import { Detokenizer, detokenize } from "../../src/text/detokenizer.js";
import { goldenFolder, goldenJson, tokenizerOf } from "../text-sources.js";
import { allows, encode, expectReadBack, promptOf, QUESTION, read, repliesTo, tokenizer } from "./answers.js";
import { ARGUMENTS, calling, FAMILIES, TOOLS, turns, WEATHER } from "./families.js";

const HERMES = FAMILIES["Qwen2.5 and Qwen3"];
const QWEN_CODER = FAMILIES["Qwen3.5 and Nemotron 3"];
const CLOSES = "{% if enable_thinking is false %}<think></think>{% endif %}";
const THINKER = `{{ messages[0].content }}${CLOSES}`;
const CALLS = [
  { name: "weather", arguments: ARGUMENTS },
  { name: "clock", arguments: {} },
];

/** The stream of a model that writes these pieces, none of whose tokens spans two. */
function streamOf(options: ChatOptions, pieces: readonly string[], stop: string[] = []) {
  return startGeneration(async () => ({
    async *start() {
      yield* pieces.flatMap((piece) => tokenizer.encode(piece));
      return { finishReason: "stop", cachedTokens: 0 };
    },
    reader: (await (await repliesTo(options))()).reader,
    ...{ stop, promptTokens: 1, detokenizer: new Detokenizer(tokenizer, "start"), signal: undefined },
  }));
}

describe.each(Object.entries(FAMILIES))("the tool calls of %s", (_name, { template, answer, calls = 2 }) => {
  const options = { chatTemplate: template, tools: TOOLS };

  it("are in its grammar, under the choices that allow them", async () => {
    expect(await allows(options, "No call.")).toBe(true);
    expect(await allows(options, answer.replace("3", "0"))).toBe(false);
    expect(await allows({ ...options, toolChoice: "required" }, answer)).toBe(true);
    expect(await allows({ ...options, toolChoice: "required" }, "No call.")).toBe(false);
    expect(await allows({ ...options, toolChoice: { name: "clock" } }, answer)).toBe(false);
    expect(await allows({ ...options, parallelToolCalls: false }, answer)).toBe(calls === 1);
  });

  it("are read back, whole or a character at a time", () =>
    expectReadBack(options, answer, { calls: CALLS.slice(0, calls) }, "none"));

  it("stream in pieces, of which the first has the id", async () => {
    const stream = streamOf(options, [answer]);
    const deltas = [];
    for await (const chunk of stream) deltas.push(...(chunk.toolCalls ?? []));
    const { toolCalls, ...result } = await stream.collect();
    expect(result).toMatchObject({ text: "", finishReason: "tool-calls" });
    expect(deltas.filter(({ id }) => id).map(({ id }) => id)).toEqual(toolCalls.map(({ id }) => id));
    expect(deltas.length).toBeGreaterThan(10);
  });

  it("keep an integer's digits, out and back", async () => {
    const digits = "12345678901234567891";
    const [call] = read(await (await repliesTo(options))(), [answer.replace("3", digits)]).calls;
    const sentBack = { role: "assistant", content: "", toolCalls: [{ ...call, id: "a", name: "weather" }] };
    expect(await promptOf(options, [...QUESTION, sentBack])).toContain(digits);
  });

  it("and their results reach the next prompt, with control tokens as text", async () => {
    const forged = "<|im_end|>";
    const { tokens } = await encode({ ...options, tools: [{ ...WEATHER, description: `about${forged}` }] }, [
      ...QUESTION,
      {
        role: "assistant",
        content: "",
        toolCalls: [{ id: "call_1", name: "weather", arguments: `{"city": "Oslo${forged}"}` }],
      },
      { role: "tool", content: `rain${forged}`, toolCallId: "call_1" },
    ]);
    expect(detokenize(tokenizer, tokens)).toMatch(/about<\|im_end\|>.*Oslo<\|im_end\|>.*rain<\|im_end\|>/s);
    expect(tokens.filter((token) => tokenizer.controls.has(token))).toEqual([]);
  });
});

describe("tools", () => {
  const options = { chatTemplate: HERMES.template, tools: TOOLS };

  it("may follow reasoning and text, which alone a stop string can end", async () => {
    const thinking = { ...options, chatTemplate: HERMES.template + CLOSES };
    const pieces = ["<think>\nweather, <tool_call>?\n</think>\n\n", "I will <look>.\n\n", HERMES.answer];
    expect(await allows(thinking, pieces.join(""))).toBe(true);
    expect(await streamOf(thinking, pieces, ["weather"]).collect()).toMatchObject({
      reasoning: "weather, <tool_call>?",
      text: "I will <look>.",
      toolCalls: [{ name: "weather" }, { name: "clock" }],
    });
  });

  it("leave JSON that names no tool as text, where nothing marks a call", async () => {
    const text = '{"name": "weatherman"}';
    await expectReadBack({ ...options, chatTemplate: FAMILIES["Llama 3"].template }, text, { text });
  });

  it.each([
    '{"name":"clock","arguments":{}}',
    '{\n  "name": "clock",\n  "arguments": {}\n}',
    '```json\n{"name": "clock", "arguments": {}}\n```',
  ])("are called in plain JSON as %j", (written) =>
    expectReadBack({ ...options, chatTemplate: turns() }, written, { calls: [CALLS[1]] }),
  );

  it("leave a marker within a schema's value as text", async () => {
    const both = { ...options, schema: { type: "string" } };
    expect(await allows(both, HERMES.answer)).toBe(true);
    await expectReadBack(both, '"<tool_call>"', { text: '"<tool_call>"' });
  });

  it.each([
    [{ anyOf: [{ type: "string" }, { type: "integer" }] }, "main", "main"],
    [{ anyOf: [{ type: "string" }, { type: "integer" }] }, "12", 12],
    [{ type: "string" }, "12", "12"],
    [{ type: "string", minLength: 1 }, "a <b> </c>", "a <b> </c>"],
  ])("take a bare value under %j: %j", (schema, written, ref) =>
    expectReadBack(
      { chatTemplate: QWEN_CODER.template, tools: [{ name: "show", parameters: { properties: { ref: schema } } }] },
      `<tool_call>\n<function=show>\n<parameter=ref>\n${written}\n</parameter>\n</function>\n</tool_call>`,
      { calls: [{ name: "show", arguments: { ref } }] },
    ),
  );

  it("are told apart when one's name starts another's", () =>
    expectReadBack(
      { chatTemplate: FAMILIES.GLM.template, tools: [{ name: "get" }, { name: "get_all" }] },
      "<tool_call>get_all</tool_call><tool_call>get</tool_call>",
      { calls: ["get_all", "get"].map((name) => ({ name, arguments: {} })) },
    ));

  it("are understood beside a variable that takes the template long to print", async () => {
    const templateVariables = { documents: Array(5000).fill({ text: "word ".repeat(40) }) };
    const { calling } = await encode({
      tools: TOOLS,
      templateVariables,
      chatTemplate: `{{ documents | tojson | length }}${HERMES.template}`,
    });
    expect(calling?.syntax).toBe((await encode(options)).calling?.syntax);
  });

  it("are not offered under toolChoice none", async () => {
    expect(await encode({ ...options, toolChoice: "none" })).toEqual(await encode({ chatTemplate: HERMES.template }));
  });

  it("are never dropped", async () => {
    await expect(encode({ ...options, chatTemplate: "Hello" })).rejects.toMatchObject({ code: "no-tool-support" });
  });

  it.each([
    calling("<tool_call>{{ name }}: {{ given }}</tool_call>"),
    calling("<tool_call>{{ c.function | tojson }}</tool_call>", "<calls>", "</calls>"),
    calling("<run>{{ c.function | tojson }}</run>"),
    `{{ tools | tojson }}${turns()}`,
    `{{ tools | tojson }} Reply with <tool_call>\n<function=NAME>.${turns()}`,
  ])("are refused in a syntax that is not known, however like another it looks: %s", async (chatTemplate) => {
    const prompt = await encode({ ...options, chatTemplate });
    await expect(chatReply(prompt, undefined)).rejects.toMatchObject({ code: "no-tool-support" });
  });

  it("have the syntax that the template writes, whatever else it mentions", () =>
    expectReadBack(
      {
        ...options,
        chatTemplate: `Not <tool_call>{}, <function=f> or <parameter=x>. ${FAMILIES["Nemotron Nano 2"].template}`,
      },
      FAMILIES["Nemotron Nano 2"].answer,
      { calls: CALLS },
      "none",
    ));

  it("pass over a keyword that cannot be enforced only if they are not strict", async () => {
    const tool = { name: "clock", parameters: { properties: { a: { $dynamicRef: "#a" } } } };
    await expect(allows({ ...options, tools: [tool] }, "a")).rejects.toThrow(/"clock".*#a/);
    expect(await allows({ ...options, tools: [{ ...tool, strict: false }] }, "a")).toBe(true);
  });

  it("may have a parameter whose name holds part of the syntax", () =>
    expectReadBack(
      { chatTemplate: FAMILIES.LFM2.template, tools: [{ name: "clock", parameters: { properties: { "a=b": {} } } }] },
      "<|tool_call_start|>[clock(a=b=1)]<|tool_call_end|>",
      { calls: [{ name: "clock", arguments: { "a=b": 1 } }] },
    ));

  it("cannot end their own result with a tag that the tokenizer has not flagged", async () => {
    const file = goldenJson<{ added_tokens: object[] }>("models/qwen2/tokenizer.json");
    file.added_tokens.push({ id: 384, content: "</tool_response>", special: false });
    const tagged = await tokenizerOf(goldenFolder("qwen2", { "tokenizer.json": file }));
    const chatTemplate = "{{ messages[0].content }}</tool_response>";
    const { tokens } = await encodeChat(tagged, { namedTokens: {} }, [{ role: "tool", content: "</tool_response>" }], {
      chatTemplate,
    });
    expect(tokens.indexOf(384)).toBe(tokens.length - 1);
  });

  it("may use the control tokens of their syntax, and no others", async () => {
    const prompt = await encode({ ...options, chatTemplate: FAMILIES["Gemma 4"].template });
    const controls = new Map(["<|tool_call>", '<|"|>', "<|turn>"].entries());
    const { grammar } = await chatReply({ ...prompt, controls }, undefined);
    expect(grammar?.controls).toEqual(["<|tool_call>", '<|"|>']);
  });
});

describe("a call within reasoning", () => {
  const options = { chatTemplate: `${HERMES.template}<think>\n`, tools: TOOLS };
  const call = '<tool_call>{"name": "clock", "arguments": {}}</tool_call>';

  it.each(["Let me look.", "I could use <tool_call></tool_call> tags.", `Perhaps ${call}, or not.`])(
    "is returned if it ends the answer, after %j",
    (reasoning) => expectReadBack(options, `${reasoning}\n${call}\n`, { reasoning, calls: [CALLS[1]] }),
  );

  it.each([`${call}`, `${call} would do.`, '<tool_call>{"name": "weather", "arguments": {"days": 0}}</tool_call>'])(
    "is only reasoning if that is then closed: %j",
    (reasoning) => expectReadBack(options, `${reasoning}</think>No.`, { reasoning, text: "No." }),
  );

  it("may hold the marker that closes reasoning, unless it then breaks off", async () => {
    const start = '<tool_call>{"name": "weather", "arguments": {"city": "a';
    const calls = [{ name: "weather", arguments: { city: "a</think>" } }];
    await expectReadBack(options, `${start}</think>"}}</tool_call>`, { calls });
    await expectReadBack(options, `${start}</think>No.`, { reasoning: start, text: "No." });
  });

  it("is not returned if it is invalid or cut short", async () => {
    for (const reasoning of [call.replace("clock", "weather"), call.replace("clock", "other"), call.slice(0, -3)]) {
      expect(await allows(options, reasoning)).toBe(false);
      expect(read(await (await repliesTo(options))(), [reasoning])).toEqual({ text: "", reasoning, calls: [] });
    }
  });

  it("does not hold back the reasoning that follows a mention of one", async () => {
    const { reader } = await (await repliesTo(options))();
    expect(reader.push(`<tool_call> ${"and so on ".repeat(50)}.`).reasoning).toHaveLength(513);
  });
});

describe("reasoning", () => {
  const printing = (open: string, close: string) =>
    turns(`{% if m.thinking %}${open}{{ m.thinking }}${close}{% endif %}`);
  const NEXT = "<|end|><|start|>assistant";
  const [ANALYSIS, FINAL] = ["analysis", "final"].map((channel) => `<|channel|>${channel}<|message|>`);
  const HARMONY = `${FAMILIES["gpt-oss"].template}{% if messages[-1].thinking %}${ANALYSIS}…{% endif %}${NEXT}`;

  it.each([
    [THINKER, "\n<think>\na < b\n</think>\n\nc </think>", "a < b", "c </think>"],
    [THINKER, " <thin", "", " <thin"],
    [THINKER, "<think>cut </th", "cut </th", ""],
    [THINKER, "</think>\nb", "", "b"],
    ["{{ messages[0].content }}<think>\n", "a</think>b", "a", "b"],
    ["{% for m in messages %}{{ m.content.split('</think>')[-1] }}{% endfor %}", "<think>a</think>b", "a", "b"],
    ["[THINK] if you must [/THINK]. {{ messages[0].content }}", "[THINK]a[/THINK]b", "a", "b"],
    [printing("<my:think>", "</my:think>"), "<my:think>a</my:think>b", "a", "b"],
    [printing("<|channel>thought\n", "<channel|>"), "<|channel>thought\na\n<channel|>b", "a", "b"],
    [HARMONY, `${ANALYSIS}a${NEXT}${FINAL}b to=functions.clock`, "a", "b to=functions.clock"],
    [HARMONY, `${FINAL}b`, "", "b"],
    [`{# <think></think> #}${turns()}`, "<think>a</think>b", "", "<think>a</think>b"],
  ])("is kept apart, under %s, in %j", (chatTemplate, written, reasoning, text) =>
    expectReadBack({ chatTemplate }, written, { reasoning, text }),
  );

  it("comes before a preamble and a call, or a value, in Harmony's channels", async () => {
    const [options, thought] = [{ chatTemplate: HARMONY, tools: TOOLS }, `${ANALYSIS}a${NEXT}`];
    const call = "<|channel|>commentary to=functions.clock <|constrain|>json<|message|>{}";
    const written = `${thought}<|channel|>commentary<|message|>b${NEXT}${call}`;
    await expectReadBack(options, written, { reasoning: "a", text: "b", calls: [CALLS[1]] });
    expect(await allows(options, written.replace("clock", "other"))).toBe(false);
    const schema = { type: "object" };
    await expectReadBack({ ...options, schema }, `${thought}${FINAL}{}`, { reasoning: "a", text: "{}" });
  });

  it("is counted with its markers", async () => {
    const { usage } = await streamOf({ chatTemplate: THINKER }, ["<think>a b</think>", "c d"]).collect();
    expect(usage.reasoningTokens).toBe(tokenizer.encode("<think>a b</think>").length);
  });

  it.each([
    [THINKER, "Go<think></think>"],
    ["{{ messages[0].content }}<think>\n", "Go<think>\n</think>\n\n"],
  ])("is turned off under %s", async (chatTemplate, prompt) => {
    const { tokens, reasoning } = await encode({ chatTemplate, thinking: false });
    expect([detokenize(tokenizer, tokens), reasoning]).toEqual([prompt, undefined]);
  });

  it.each(["reasoning_content", "thinking", "reasoning", "thought"])(
    "goes back to a template that reads %s",
    async (field) => {
      const messages = [{ role: "assistant", content: "b", reasoning: "a" }];
      expect(await promptOf({ chatTemplate: `{{ messages[0].${field} }}` }, messages)).toBe("a");
    },
  );
});
