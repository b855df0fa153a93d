import { readFileSync } from "node:fs";
import { describe, expect, it } from "vitest";
import { hasPublicFiles, PUBLIC_FILES_NOTE, publicFile } from "../../../../test/support/public-files.js";
import type { ChatMessage, Tool } from "../../src/index.js";
import { HARMONY_TEMPLATE } from "../../src/models/templates/harmony.js";
import { turnsTemplate } from "../../src/models/templates/turns.js";
import { encode, expectReadBack, promptOf } from "./answers.js";

interface Call {
  id: string;
  function: { name: string; arguments: Record<string, unknown> };
}
type Tools = { function: Tool }[] | null;
type Message = ChatMessage & { tool_calls?: Call[]; tool_call_id?: string };

interface Expected {
  scenarios: Record<string, { messages: Message[]; tools: Tools }>;
  replies: Record<string, { calls: Call[]; tools: Tools; text: string; reasoning: string | null }>;
  templates: Record<
    string,
    { prompts: Record<string, unknown>; replies: Record<string, { prompt?: string; full?: string }> }
  >;
}

const read = (name: string): string => readFileSync(publicFile(`templates/${name}`), "utf8");
const { scenarios, replies, templates }: Expected = hasPublicFiles
  ? JSON.parse(read("expected.json"))
  : { scenarios: {}, replies: {}, templates: {} };

const toolsOf = (tools: Tools) => tools?.map((tool) => tool.function);
const messagesOf = (messages: Message[]): ChatMessage[] =>
  messages.map(({ tool_calls, tool_call_id, ...message }) => ({
    ...message,
    toolCalls: tool_calls?.map((call) => ({ id: call.id, ...call.function })),
    toolCallId: tool_call_id,
  }));

const DATE = /\d{4}-\d\d-\d\d|\d\d? [A-Z][a-z]+ \d{4}|[A-Z][a-z]+ \d\d?, \d{4}/g;
const undated = (text: string): string => text.replace(DATE, "a date");

/** What shows that each tool, call and result of a scenario is in a prompt. A call with no arguments has only its name. */
function keepsAll(prompt: string, { messages, tools }: Expected["scenarios"][string]): boolean {
  // Some templates list the tools in the middle of the chat, and their descriptions start as the questions do.
  const chat = prompt.slice(prompt.search(/(Weather|Time|Both)\?|Book(?! a table)/));
  const calls = messages.flatMap(({ tool_calls = [] }) => tool_calls.map((call) => call.function));
  const described = (tools ?? []).every(({ function: tool }) => prompt.includes(tool.description?.slice(0, 8) ?? ""));
  return (
    described &&
    calls.every(({ name, arguments: given }) => chat.includes(String(given.city ?? given.budget ?? name))) &&
    messages.every(({ role, content }) => role !== "tool" || chat.includes(content.replace(/.*"/, "")))
  );
}

/** What follows an answer in these templates: the end token, at which a model stops, and the start of the next turn. */
const ENDING =
  /(<\/s>|<\|((ifm\|)?im_end|eot|end_of_msg|eo[mt]_id|end_of_text|call|calls|return|END_OF_TURN_TOKEN|message_sep|role_end)\|>|<\|end\|>\s*(<\/s>)?$|<\|tool_response>|<turn\|>|<end_of_(turn|sentence)>|<seed:eos>|<SPECIAL_12>|\[e~\[|<｜end▁of▁sentence｜>|<\/assistant>|<sep>|<｜hy_eos).*/s;

/** What the model writes: the rendered turn from where it leaves the prompt, which may have opened or closed reasoning. */
function writtenAfter(prompt: string, full: string, isReasoning: string | undefined): string {
  const turn = (text: string) => text.slice(text.lastIndexOf("Go"));
  const [before, all] = [turn(prompt), turn(full)];
  let shared = 0;
  while (shared < before.length && before[shared] === all[shared]) shared++;
  if (shared < before.length) shared = Math.max(...[">", "\n"].map((end) => before.lastIndexOf(end, shared - 1))) + 1;
  const written = all.slice(shared).replace(ENDING, "");
  if (isReasoning) return written.includes(isReasoning) ? written : isReasoning + written;
  return shared < before.length ? written.replace(/^<\/think>/, "") : written;
}

/** Their calls are refused: the first ends its answer before a call, and the others have syntaxes of their own. */
const UNKNOWN_SYNTAX = /^(GigaChat3-|meetkai-functionary-medium-v3.2|Kimi-K3|MiniMax-M3|openbmb-)/;
/** It puts instructions after the last turn, so the end of its text is not what the model writes. */
const TRAILING_INSTRUCTIONS = /command-r-plus/;

describe.skipIf(!hasPublicFiles)(`published chat templates${PUBLIC_FILES_NOTE}`, () => {
  it("are there", () => expect(Object.keys(templates).length).toBeGreaterThan(20));

  describe.each([
    ["google-gemma-4-31B-it", turnsTemplate(true), /pydantic/],
    ["openai-gpt-oss-120b", HARMONY_TEMPLATE, /pydantic|rich/],
  ])("the stand-in for %s", (name, chatTemplate, differs) => {
    // The published ones lose a union's types, and gpt-oss's the descriptions within a nested object. These keep them.
    it.each(Object.entries(scenarios).filter(([kind]) => !differs.test(kind)))(
      "gives the same prompt: %s",
      async (_, { tools, messages }) => {
        const [own, published] = [chatTemplate, read(`${name}.jinja`)].map((chatTemplate) =>
          promptOf({ chatTemplate, tools: toolsOf(tools) }, messagesOf(messages)),
        );
        expect(await own).toBe(await published);
      },
    );
  });

  describe.each(Object.entries(templates))("%s", (name, rendered) => {
    const chatTemplate = read(`${name}.jinja`);
    const prompts = Object.entries(rendered.prompts).filter(([, prompt]) => typeof prompt === "string");

    it.each(prompts as [string, string][])(
      "gives transformers' prompt, or adds what that drops: %s",
      async (kind, expected) => {
        const scenario = scenarios[kind];
        const prompt = await promptOf({ chatTemplate, tools: toolsOf(scenario.tools) }, messagesOf(scenario.messages));
        if (keepsAll(expected, scenario)) expect(undated(prompt)).toBe(undated(expected));
        else expect(keepsAll(prompt, scenario), prompt).toBe(true);
      },
    );

    if (prompts.length === 0) {
      it("fails, as it does in transformers", () =>
        expect(promptOf({ chatTemplate })).rejects.toMatchObject({ code: "bad-chat-template" }));
    } else {
      it("takes what an agent sends, and drops none of it", async () => {
        const call = (id: string, given: string) => ({ id, name: "get_weather", arguments: given });
        const messages = [
          { role: "system", content: "Word1" },
          { role: "developer", content: "Word2" },
          { role: "user", content: "Word3" },
          { role: "user", content: "Word4" },
          {
            role: "assistant",
            content: "",
            reasoning: "Hm.",
            toolCalls: [call("call_a", '{"city": "Word5"}'), call("call_b", '{"city": "Word6"}')],
          },
          { role: "tool", toolCallId: "call_a", content: "Word7" },
          { role: "tool", toolCallId: "call_b", content: "Word8" },
          { role: "assistant", content: "", toolCalls: [call("call_c", '{"city": "Word9')] },
          { role: "system", content: "WordA" },
          { role: "user", content: "WordB" },
        ];
        const prompt = await promptOf({ chatTemplate, tools: toolsOf(scenarios.tools.tools) }, messages);
        expect(
          [..."123456789AB"].filter((each) => !prompt.includes(`Word${each}`)),
          prompt,
        ).toEqual([]);
      });
    }

    const written = Object.entries(rendered.replies).filter(([kind, { prompt, full = "" }]) => {
      const { calls, text } = replies[kind];
      const turn = full.slice(full.lastIndexOf("Go"));
      const isWhole = calls.every(
        ({ function: call }) => turn.includes(String(call.arguments.city ?? call.name)[0]) && turn.includes(call.name),
      );
      return (
        prompt &&
        isWhole &&
        turn.includes(text) &&
        (kind !== "two" || turn.includes("Lima")) &&
        !TRAILING_INSTRUCTIONS.test(name)
      );
    });
    it.each(written)(
      "has what it writes read back, cut at every position: %s",
      async (kind, { prompt = "", full = "" }) => {
        const { calls, tools, text, reasoning } = replies[kind];
        const thinks = reasoning !== null && full.includes(reasoning);
        const options = { chatTemplate, tools: toolsOf(tools), ...(thinks && { thinking: true }) };
        if (UNKNOWN_SYNTAX.test(name)) {
          if (tools) await expect(expectReadBack(options, "", {})).rejects.toMatchObject({ code: "no-tool-support" });
          else expect((await encode(options)).calling).toBeUndefined();
          return;
        }
        const markers = (await encode(options)).reasoning;
        const answer = writtenAfter(
          thinks ? await promptOf(options) : prompt,
          full,
          markers?.opened ? markers.close : undefined,
        );
        const expected = { reasoning: thinks ? reasoning : "", calls: calls.map((call) => call.function) };
        await expectReadBack(options, answer, {
          ...expected,
          text: text && expect.stringMatching(`^\\s*${text}\\s*$`),
        });
      },
    );
  });
});
