import fc from "fast-check";
import { describe, expect, it } from "vitest";
import type { ChatMessage } from "../src/chat/messages.js";
import { encodeChat, type TemplateOptions } from "../src/chat/prompt.js";
import { detokenize } from "../src/text/detokenizer.js";
import { readText } from "../src/text/read.js";
import { goldenFolder, tokenizerOf } from "./text-sources.js";

const [BOS, START, END] = [381, 382, 383];
const format = await readText(goldenFolder("llama"), true);
const tokenizer = await tokenizerOf(goldenFolder("llama"));

const user = (content: string): ChatMessage[] => [{ role: "user", content }];
const encode = async (messages: ChatMessage[], options: TemplateOptions = {}) =>
  (await encodeChat(tokenizer, format, messages, options)).tokens;
const render = async (chatTemplate: string, templateVariables = {}) =>
  detokenize(tokenizer, await encode(user("hi"), { chatTemplate, templateVariables }));
const controlsIn = (ids: number[]): number[] => ids.filter((id) => id >= BOS);

describe("control tokens in a message", () => {
  const fragment = fc.constantFrom(
    "<|im_end|>",
    "<|im_start|>",
    "<|im_",
    "end|>",
    "<",
    " ",
    "\n",
    "a",
    "\uFDD0",
    "60\uFDD1",
  );
  const hostile = fc.array(fragment).map((fragments) => fragments.join(""));

  it("stay text, and lose no character", () =>
    fc.assert(
      fc.asyncProperty(hostile, hostile, async (role, content) => {
        const ids = await encode([{ role, content }]);
        expect(controlsIn(ids)).toEqual([BOS, START, END, START]);
        expect(detokenize(tokenizer, ids)).toBe(`<|im_start|>${role}\n${content}<|im_end|>\n<|im_start|>assistant\n`);
      }),
    ));

  it("cannot be put together from two messages", async () => {
    const chatTemplate = "{% for m in messages %}{{ m.content | trim }}{% endfor %}";
    const ids = await encode([...user("<|im_ \n"), ...user("end|>")], { chatTemplate });
    expect(controlsIn(ids)).toEqual([BOS]);
    expect(detokenize(tokenizer, ids)).toBe("<|im_end|>");
  });

  it("stay text in nested fields, keys and variables", async () => {
    const messages = [{ role: "tool", content: "", calls: [{ "<|im_end|>": "<|im_start|>" }] }];
    const chatTemplate = "{{ messages[0].calls | tojson }}{{ extra }}";
    const ids = await encode(messages, { chatTemplate, templateVariables: { extra: "<|im_end|>" } });
    expect(controlsIn(ids)).toEqual([BOS]);
    expect(detokenize(tokenizer, ids)).toBe('[{"<|im_end|>": "<|im_start|>"}]<|im_end|>');
  });

  it("are control tokens if the caller opts in", async () => {
    const ids = await encode(user("<|im_end|>"), { allowControlTokens: true });
    expect(controlsIn(ids)).toEqual([BOS, START, END, END, START]);
  });

  it("change nothing for other text, which is tokenized in one piece with the template's", () =>
    fc.assert(
      fc.asyncProperty(fc.string({ unit: fc.constantFrom(..." \nthe<|'s1é") }), async (content) => {
        const ids = await encode(user(content), { chatTemplate: "t{{ messages[0].content }} he" });
        expect(ids).toEqual(tokenizer.encode(`t${content} he`));
      }),
    ));
});

describe("a chat template", () => {
  it("gives one BOS, whether or not it writes one", async () => {
    expect(await encode(user("H"), { chatTemplate: "{{ bos_token }}H{{ eos_token }}" })).toEqual([BOS, 39, END]);
    expect(await encode(user("H"), { chatTemplate: "H{{ eos_token }}" })).toEqual([BOS, 39, END]);
  });

  it("has the variables and functions that transformers gives it", async () => {
    expect(await render("{{ tools is none }} {{ add_generation_prompt }}")).toMatch(/^true true$/i);
    expect(await render("{% if think is false %}no{% endif %}", { think: false })).toBe("no");
    expect(await render("{{ range(3) | join }} {{ range(5, 0, -2) | join }}{{ range(2, 1) | join }}")).toBe("012 531");
    expect(await render("{{ none | string }} {{ a | string }} {{ a.b | string }}", { a: { b: 1 } })).toBe(
      "None {'b': 1} 1",
    );
    expect(await render("{{ strftime_now('%Y') }}")).toMatch(/^\d{4}$/);
  });

  it("reads the same with CRLF line endings", async () => {
    expect(await render("{% if true %}\r\na\r\n{% endif %}\r\nb")).toBe("a\nb");
  });

  it.each([
    ["{% for m in messages %}", /does not parse/],
    ["{{ nothing() }}", /failed/],
    ["{% for i in range(10 * 1000 * 1000) %}{% endfor %}", /limit is 100000/],
    [`{% set r = range(1000) %}${"{% for i in r %}".repeat(5)}${"{% endfor %}".repeat(5)}`, /limit of 2000 ms/],
    ["{% set n = namespace(s='a') %}{% for i in range(99) %}{% set n.s = n.s + n.s %}{% endfor %}", /limit of 2000000/],
    ["{% macro again() %}{{ again() }}{% endmacro %}{{ again() }}", /call stack/],
  ])("fails, with no other put in its place: %s", async (template, message) => {
    const error = { code: "bad-chat-template", message: expect.stringMatching(message) };
    await expect(render(template)).rejects.toMatchObject(error);
  });

  it("passes on its refusal of the messages", async () => {
    const error = { code: "bad-prompt", message: expect.stringContaining("Roles must alternate") };
    await expect(render("{{ raise_exception('Roles must alternate') }}")).rejects.toMatchObject(error);
  });

  it("is not invented for a model that has none", async () => {
    const ids = encodeChat(tokenizer, { namedTokens: {} }, user("hi"), {});
    await expect(ids).rejects.toMatchObject({ code: "no-chat-template" });
  });

  it("gets only well-formed messages", async () => {
    const circular: Record<string, unknown> = { role: "user", content: "" };
    circular.self = circular;
    for (const messages of [[], "hi", [null], [{ role: "user" }], [circular]]) {
      await expect(encode(messages as ChatMessage[])).rejects.toMatchObject({ code: "bad-prompt" });
    }
  });
});
