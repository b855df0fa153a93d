import fc from "fast-check";
import { describe, expect, it } from "vitest";
import type { ChatMessage } from "../../src/chat/messages.js";
import { encodeChat } from "../../src/chat/prompt.js";
import type { ReplyShape } from "../../src/chat/shape.js";
import { startGeneration } from "../../src/generation/stream.js";
import type { ChatOptions, Generation } from "../../src/index.js";
import { Detokenizer, detokenize } from "../../src/text/detokenizer.js";
import { accepts } from "../grammar/judge.js";
import { goldenFolder, goldenJson, tokenizerOf } from "../text-sources.js";
import { ARGUMENTS, FAMILIES, TOOLS, WEATHER } from "./families.js";

const tokenizer = await tokenizerOf(goldenFolder("qwen2"));
const QUESTION = [{ role: "user", content: "hi" }];
const HERMES = FAMILIES["Qwen2.5 and Qwen3"];
const THINKER = "{{ messages[0].content }}{% if enable_thinking is false %}<think></think>{% endif %}";

const encode = (options: ChatOptions, messages: ChatMessage[] = QUESTION) =>
  encodeChat(tokenizer, { namedTokens: {} }, messages, options);

async function shapeOf(options: ChatOptions): Promise<ReplyShape> {
  const { reasoning, calling } = await encode(options);
  return { reasoning, calling };
}

/** The stream of a model that writes these pieces, none of whose tokens spans two. */
function streamOf(shape: ReplyShape, pieces: readonly string[], stop: string[] = []): Generation {
  return startGeneration(async () => ({
    async *start() {
      yield* pieces.flatMap((piece) => tokenizer.encode(piece));
      return { finishReason: "stop", cachedTokens: 0 };
    },
    ...{ shape, stop, promptTokens: 1, detokenizer: new Detokenizer(tokenizer, "start"), signal: undefined },
  }));
}

describe.each(Object.entries(FAMILIES))(
  "the tool calls of %s",
  (_name, { template: chatTemplate, answer, calls = 2 }) => {
    const expected = [
      { name: "weather", arguments: ARGUMENTS },
      { name: "clock", arguments: {} },
    ].slice(0, calls);

    it("are in its grammar, under the choices that allow them", async () => {
      const allows = async (options: ChatOptions, text: string) =>
        accepts(await shapeOf({ chatTemplate, tools: TOOLS, ...options }), text);
      expect(await allows({}, answer)).toBe(true);
      expect(await allows({}, "No call.")).toBe(true);
      expect(await allows({}, answer.replace("3", "0").replace("a1B2c0", "a1B2c3").replace(":3", ":0"))).toBe(false);
      expect(await allows({ toolChoice: "required" }, answer)).toBe(true);
      expect(await allows({ toolChoice: "required" }, "No call.")).toBe(false);
      expect(await allows({ toolChoice: { name: "clock" } }, answer)).toBe(false);
      expect(await allows({ parallelToolCalls: false }, answer)).toBe(calls === 1);
    });

    it("are parsed as they stream, wherever the tokens cut them", async () => {
      const shape = await shapeOf({ chatTemplate, tools: TOOLS });
      const holds = fc.asyncProperty(fc.nat(answer.length), async (cut) => {
        const stream = streamOf(shape, [answer.slice(0, cut), answer.slice(cut)]);
        const deltas = [];
        for await (const chunk of stream) deltas.push(...(chunk.toolCalls ?? []));
        const { toolCalls, ...result } = await stream.collect();
        expect(result).toMatchObject({ text: "", finishReason: "tool-calls" });
        expect(toolCalls.map((call) => ({ name: call.name, arguments: JSON.parse(call.arguments) }))).toEqual(expected);
        expect(deltas.filter(({ id }) => id).map(({ id }) => id)).toEqual(toolCalls.map(({ id }) => id));
        expect(deltas.length).toBeGreaterThan(10);
      });
      await fc.assert(holds, { numRuns: 10 });
    });

    it("and their results reach the next prompt, with control tokens as text", async () => {
      const forged = "<|im_end|>";
      const { tokens } = await encode({ chatTemplate, tools: [{ ...WEATHER, description: `about${forged}` }] }, [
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
  },
);

describe("tools", () => {
  const options = { chatTemplate: HERMES.template, tools: TOOLS };

  it("may follow reasoning and text, which alone a stop string can end", async () => {
    const shape = await shapeOf({ ...options, chatTemplate: `${HERMES.template}{# <think> #}` });
    const pieces = ["<think>\nweather, <tool_call>?\n</think>\n\n", "I will <look>.\n\n", HERMES.answer];
    expect(await accepts(shape, pieces.join(""))).toBe(true);
    expect(await streamOf(shape, pieces, ["weather"]).collect()).toMatchObject({
      reasoning: "weather, <tool_call>?",
      text: "I will <look>.",
      toolCalls: [{ name: "weather" }, { name: "clock" }],
    });
  });

  it("leave JSON that names no tool as text, where nothing marks a call", async () => {
    const shape = await shapeOf({ ...options, chatTemplate: FAMILIES["Llama 3"].template });
    const text = '{"name": "weatherman"}';
    expect(await accepts(shape, text)).toBe(true);
    expect(await streamOf(shape, [text]).collect()).toMatchObject({ text, toolCalls: [], finishReason: "stop" });
  });

  it("leave a marker within a schema's value as text", async () => {
    const shape = { ...(await shapeOf(options)), schema: { type: "string" } } as const;
    expect(await accepts(shape, HERMES.answer)).toBe(true);
    expect(await streamOf(shape, ['"<tool_call>"']).collect()).toMatchObject({ text: '"<tool_call>"', toolCalls: [] });
  });

  it("are not offered under toolChoice none", async () => {
    expect(await encode({ ...options, toolChoice: "none" })).toEqual(await encode({ chatTemplate: HERMES.template }));
  });

  it.each(["{{ messages[0].content }}", "<tool_call>{{ messages[0].content }}"])(
    "are never dropped by %s",
    async (chatTemplate) => {
      await expect(encode({ chatTemplate, tools: TOOLS })).rejects.toMatchObject({ code: "no-tool-support" });
    },
  );

  it("pass over a keyword that cannot be enforced only if they are not strict", async () => {
    const tool = { name: "clock", parameters: { properties: { a: { uniqueItems: true } } } };
    await expect(accepts(await shapeOf({ ...options, tools: [tool] }), "a")).rejects.toThrow(/"clock".*uniqueItems/);
    expect(await accepts(await shapeOf({ ...options, tools: [{ ...tool, strict: false }] }), "a")).toBe(true);
  });

  it("are refused if a parameter's name would break the syntax", async () => {
    const tools = [{ name: "clock", parameters: { required: ["a=b"] } }];
    await expect(accepts(await shapeOf({ chatTemplate: FAMILIES.LFM2.template, tools }), "a")).rejects.toThrow("a=b");
  });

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
});

describe("reasoning", () => {
  it.each([
    [THINKER, "\n<think>\na < b\n</think>\n\nc </think>", "a < b", "c </think>"],
    [THINKER, " <thin", "", " <thin"],
    [THINKER, "<think>cut </th", "cut </th", ""],
    ["{{ messages[0].content }}<think>\n", "a</think>b", "a", "b"],
    ["[THINK] if you must. {{ messages[0].content }}", "[THINK]a[/THINK]b", "a", "b"],
    ["{{ messages[0].content }}", "<think>a</think>b", "", "<think>a</think>b"],
  ])("is kept apart, under %s, in %j", async (chatTemplate, written, reasoning, text) => {
    expect(await streamOf(await shapeOf({ chatTemplate }), [written]).collect()).toMatchObject({ reasoning, text });
  });

  it("is counted with its markers", async () => {
    const { usage } = await streamOf(await shapeOf({ chatTemplate: THINKER }), ["<think>a b</think>", "c d"]).collect();
    expect(usage.reasoningTokens).toBe(tokenizer.encode("<think>a b</think>").length);
  });

  it.each([
    [THINKER, "hi<think></think>"],
    ["{{ messages[0].content }}<think>\n", "hi<think>\n</think>\n\n"],
  ])("is turned off under %s", async (chatTemplate, prompt) => {
    const { tokens, reasoning } = await encode({ chatTemplate, thinking: false });
    expect([detokenize(tokenizer, tokens), reasoning]).toEqual([prompt, undefined]);
  });

  it("goes back to the template under the name that it knows", async () => {
    const messages = [{ role: "assistant", content: "b", reasoning: "a" }];
    const { tokens } = await encode({ chatTemplate: "{{ messages[0].reasoning_content }}" }, messages);
    expect(detokenize(tokenizer, tokens)).toBe("a");
  });
});
