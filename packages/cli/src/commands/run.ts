import type { ChatMessage, ChatOptions, Model, Schema, Tool } from "@plumbline/llm";
import { type Command, Option } from "commander";
import { printAnswer } from "../answer.js";
import { chat, type Speaker, userTurn } from "../chat/chat.js";
import { CliError } from "../errors.js";
import {
  collect,
  draftOption,
  loadOptionsOf,
  type ModelFlags,
  number,
  withImageFlags,
  withModelFlags,
} from "../flags.js";
import { readImageFile, readJsonFile } from "../input.js";
import { withModel } from "../model.js";
import { takeModel } from "../model-argument.js";
import { withPiped } from "../piped.js";
import { templateOptionsOf, withTemplateFlags } from "../template-flags.js";
import { note } from "../terminal.js";

/** `chatTemplate`, `schema` and `tools` name files. */
interface RunFlags extends ModelFlags, Omit<ChatOptions, "schema" | "tools" | "lora"> {
  readonly system?: string;
  readonly image?: readonly string[];
  readonly raw?: boolean;
  readonly schema?: string;
  readonly tools?: string;
}

/** The flags that only a chat template gives a meaning to. */
const CHAT_FLAGS = [
  "system",
  "image",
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
    .description("Stream an answer to a prompt, to piped text, or to both. With neither, chat.")
    .usage("[options] [model] [prompt...]")
    .argument("[prompt...]", "the question; if the first word names a model, that model answers the rest");
  const raw = new Option("--raw", "continue the prompt as plain text, with no chat template");
  withImageFlags(withTemplateFlags(withModelFlags(run)))
    .option("--image <file>", "show the model a PNG, JPEG, WebP or GIF before the prompt; may be repeated", collect)
    .option("--system <text>", "a system message")
    .addOption(raw.conflicts([...CHAT_FLAGS]))
    .option("--schema <file>", "answer in JSON that is valid under this JSON Schema")
    .option("--no-strict", "pass over the schema's keywords that cannot be enforced, in place of refusing it")
    .option("--tools <file>", "a JSON list of tools; each call is printed as a line of JSON")
    .option("--tool-choice <choice>", "auto, none, required, or a tool's name", toolChoice)
    .addOption(
      new Option("--overflow <way>", "when a chat outgrows the context (default: drop-oldest)").choices([
        "error",
        "drop-oldest",
      ]),
    )
    .option("--max-tokens <n>", "the longest answer (default: until the context is full)", number)
    .option(
      "--temperature <t>",
      "0 always takes the likeliest token (default: the model's own setting, or else 0)",
      number,
    )
    .option("--top-k <n>", "sample among the n likeliest tokens", number)
    .option("--top-p <p>", "sample among the likeliest tokens that together have probability p", number)
    .option("--min-p <p>", "drop tokens less likely than p times the likeliest", number)
    .option("--seed <n>", "make sampling repeatable", number)
    .addOption(draftOption())
    .option("--speculate", "always guess tokens ahead; by default, only where that proves quicker")
    .option("--no-speculate", "never guess tokens ahead")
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

async function action(given: readonly string[], flags: RunFlags): Promise<void> {
  const { model: source, words } = flags.model === undefined ? await takeModel(given) : { ...flags, words: given };
  const options = await requestOptions(flags);
  const prompt = await readPrompt(words, flags);
  const images = await Promise.all((flags.image ?? []).map(readImageFile));
  if (prompt?.trim() === "" && !flags.raw && images.length === 0) {
    throw new CliError("bad-usage", "The prompt is empty; expected a question.", "pass one, or pipe one to stdin.");
  }
  if (prompt === undefined && flags.tools !== undefined) {
    throw new CliError("bad-usage", "--tools needs a prompt, since a chat has nothing to run the calls.", "pass one.");
  }
  await withModel({ ...flags, model: source }, { greedy: flags.temperature === 0 }, async (model) => {
    const sampling = { ...model.recommendedSampling, ...options };
    note(introduction(model, source === undefined, options));
    const speaker = speakerOf(model, flags, sampling);
    if (prompt === undefined) await chat(model, speaker, images);
    else await printAnswer(model, speaker.ask([userTurn(prompt, images)]));
  });
}

function introduction({ name, recommendedSampling }: Model, isDefault: boolean, given: ChatOptions): string {
  const taken = Object.entries(recommendedSampling).filter(([setting]) => !(setting in given));
  const flags = taken.map(([setting, value]) => `--${setting.replace(/[A-Z]/g, "-$&").toLowerCase()} ${value}`);
  const sampling = flags.length > 0 ? `, with its own settings ${flags.join(" ")}` : "";
  return `Answering with ${isDefault ? "the default model, " : ""}${name}${sampling}.`;
}

/** Piped text comes first, as a document before the question about it. It is `undefined` when there is a person to ask. */
async function readPrompt(given: readonly string[], { schema, tools }: RunFlags): Promise<string | undefined> {
  if (schema === "-" || tools === "-") return given.join(" ");
  if (given.length === 0 && process.stdin.isTTY) return undefined;
  const { words, piped } = await withPiped(given);
  return [piped, words.join(" ")].filter((part) => part !== "").join("\n\n");
}

async function requestOptions(flags: RunFlags): Promise<ChatOptions> {
  const { model: _source, system: _system, image: _image, raw: _raw, schema, tools, ...rest } = flags;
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

function speakerOf(model: Model, flags: RunFlags, options: ChatOptions): Speaker {
  const { system, raw, overflow = "drop-oldest" } = flags;
  if (raw || !(model.hasChatTemplate || CHAT_FLAGS.some((name) => flags[name] !== undefined))) {
    if (!raw) note("This model has no chat template, so it continues the prompt as plain text.");
    return {
      ask: (turns, signal) => model.generate(turns[turns.length - 1].content as string, { ...options, signal }),
      fit: async (turns) => turns,
      async check() {
        throw new CliError("bad-usage", "Plain text cannot hold an image.", "chat through a template, without --raw.");
      },
    };
  }
  const opening = system === undefined ? [] : [{ role: "system", content: system }];
  const count = async (turns: readonly ChatMessage[], way: typeof overflow): Promise<number> =>
    (await model.tokenize([...opening, ...turns], { ...options, overflow: way })).length;
  return {
    ask: (turns, signal) => model.chat([...opening, ...turns], { ...options, overflow, signal }),
    check: async (turn) => void (await count([turn], "error")),
    async fit(turns) {
      if (overflow === "error" || turns.length === 1) return turns;
      // The library chooses what to keep, and says only how long that is.
      const kept = await count(turns, overflow);
      let first = 0;
      while (first < turns.length - 1 && (await count(turns.slice(first), "error")) > kept) first += 2;
      return turns.slice(first);
    },
  };
}
