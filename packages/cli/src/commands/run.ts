import type { ChatOptions, Model, Schema, Tool } from "@plumbline/llm";
import { type Command, Option } from "commander";
import { printAnswer } from "../answer.js";
import { type Ask, chat } from "../chat.js";
import { CliError } from "../errors.js";
import { collect, loadOptionsOf, type ModelFlags, number, withModelFlags } from "../flags.js";
import { readJsonFile, readText } from "../input.js";
import { withModel } from "../model.js";
import { templateOptionsOf, withTemplateFlags } from "../template-flags.js";
import { note } from "../terminal.js";

/** `chatTemplate`, `schema` and `tools` name files. */
interface RunFlags extends ModelFlags, Omit<ChatOptions, "schema" | "tools"> {
  readonly system?: string;
  readonly raw?: boolean;
  readonly schema?: string;
  readonly tools?: string;
}

/** The flags that only a chat template gives a meaning to. */
const CHAT_FLAGS = [
  "system",
  "chatTemplate",
  "templateVariables",
  "thinking",
  "tools",
  "toolChoice",
  "overflow",
] as const;

export function addRun(plumb: Command): void {
  const run = plumb
    .command("run")
    .description("Stream an answer. With no prompt, read it from stdin, or chat on a terminal.")
    .argument("[prompt...]");
  const raw = new Option("--raw", "continue the prompt as plain text, with no chat template");
  withTemplateFlags(withModelFlags(run))
    .option("--system <text>", "a system message")
    .addOption(raw.conflicts([...CHAT_FLAGS]))
    .option("--schema <file>", "answer in JSON that is valid under this JSON Schema")
    .option("--tools <file>", "a JSON list of tools; each call is printed as a line of JSON")
    .option("--tool-choice <choice>", "auto, none, required, or a tool's name", toolChoice)
    .addOption(new Option("--overflow <way>", "when a chat outgrows the context").choices(["error", "drop-oldest"]))
    .option("--max-tokens <n>", "the longest answer (default: until the context is full)", number)
    .option("--temperature <t>", "0, the default, always takes the likeliest token", number)
    .option("--top-k <n>", "sample among the n likeliest tokens", number)
    .option("--top-p <p>", "sample among the likeliest tokens that together have probability p", number)
    .option("--min-p <p>", "drop tokens less likely than p times the likeliest", number)
    .option("--seed <n>", "make sampling repeatable", number)
    .option("--speculate", "guess tokens from the text so far: quicker where the answer repeats it")
    .option("--repetition-penalty <x>", "divide the logits of tokens already seen", number)
    .option("--presence-penalty <x>", "subtract from the logits of tokens in the answer", number)
    .option("--frequency-penalty <x>", "the same, once for each time", number)
    .option("--stop <text>", "end the answer at this text; may be repeated", collect)
    .option("--ignore-eos", "go on past the model's end tokens")
    .action(action);
}

function toolChoice(text: string): ChatOptions["toolChoice"] {
  return text === "auto" || text === "none" || text === "required" ? text : { name: text };
}

async function action(words: readonly string[], flags: RunFlags): Promise<void> {
  const prompt = await readPrompt(words);
  if (prompt?.trim() === "" && !flags.raw) {
    throw new CliError("bad-usage", "The prompt is empty; expected a question.", "pass one, or pipe one to stdin.");
  }
  if (prompt === undefined && flags.tools !== undefined) {
    throw new CliError("bad-usage", "--tools needs a prompt, since a chat has nothing to run the calls.", "pass one.");
  }
  const options = await requestOptions(flags);
  await withModel(flags, { greedy: !flags.temperature }, async (model) => {
    const ask = asking(model, flags, options);
    if (prompt === undefined) await chat(model, ask);
    else await printAnswer(model, ask([{ role: "user", content: prompt }]));
  });
}

/** Gives `undefined` when there is a person to ask. */
async function readPrompt(words: readonly string[]): Promise<string | undefined> {
  if (words.length > 0) return words.join(" ");
  return process.stdin.isTTY ? undefined : readText(process.stdin, "stdin");
}

async function requestOptions(flags: RunFlags): Promise<ChatOptions> {
  const { model: _source, system: _system, raw: _raw, schema, tools, ...rest } = flags;
  const forLoading = loadOptionsOf(flags);
  return {
    ...Object.fromEntries(Object.entries(rest).filter(([name]) => !(name in forLoading))),
    ...(await templateOptionsOf(flags)),
    schema: schema === undefined ? undefined : ((await readJsonFile(schema)) as Schema),
    tools: tools === undefined ? undefined : unwrapped(await readJsonFile(tools)),
  };
}

/** Takes tools in the OpenAI API's form too. The library checks them. */
function unwrapped(tools: unknown): Tool[] {
  return [tools as Tool & { function?: Tool }].flat().map((tool) => tool?.function ?? tool);
}

function asking(model: Model, flags: RunFlags, options: ChatOptions): Ask {
  const { system, raw } = flags;
  if (raw || !(model.hasChatTemplate || CHAT_FLAGS.some((name) => flags[name] !== undefined))) {
    if (!raw) note("This model has no chat template, so it continues the prompt as plain text.");
    return (turns, signal) => model.generate(turns[turns.length - 1].content, { ...options, signal });
  }
  const opening = system === undefined ? [] : [{ role: "system", content: system }];
  return (turns, signal) => model.chat([...opening, ...turns], { ...options, signal });
}
