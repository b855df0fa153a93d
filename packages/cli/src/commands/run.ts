import type { GenerateOptions, Model } from "@plumbline/llm";
import { type Command, Option } from "commander";
import { printAnswer } from "../answer.js";
import { type Ask, chat } from "../chat.js";
import { CliError } from "../errors.js";
import { collect, type ModelFlags, number, withModelFlags } from "../flags.js";
import { readText } from "../input.js";
import { withModel } from "../model.js";
import { type TemplateFlags, templateOptionsOf, withTemplateFlags } from "../template-flags.js";
import { note } from "../terminal.js";

interface RunFlags extends ModelFlags, GenerateOptions, TemplateFlags {
  readonly system?: string;
  readonly raw?: boolean;
}

export function addRun(plumb: Command): void {
  const run = plumb
    .command("run")
    .description("Stream an answer. With no prompt, read it from stdin, or chat on a terminal.")
    .argument("[prompt...]");
  const raw = new Option("--raw", "continue the prompt as plain text, with no chat template");
  withTemplateFlags(withModelFlags(run))
    .option("--system <text>", "a system message")
    .addOption(raw.conflicts(["system", "chatTemplate", "templateVariables", "thinking"]))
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

async function action(words: readonly string[], flags: RunFlags): Promise<void> {
  const prompt = await readPrompt(words);
  if (prompt?.trim() === "" && !flags.raw) {
    throw new CliError("bad-usage", "The prompt is empty; expected a question.", "pass one, or pipe one to stdin.");
  }
  const template = await templateOptionsOf(flags);
  await withModel(flags, {}, async (model) => {
    const ask = asking(model, { ...flags, ...template });
    if (prompt === undefined) await chat(model, ask);
    else await printAnswer(model, ask([{ role: "user", content: prompt }]));
  });
}

/** Gives `undefined` when there is a person to ask. */
async function readPrompt(words: readonly string[]): Promise<string | undefined> {
  if (words.length > 0) return words.join(" ");
  return process.stdin.isTTY ? undefined : readText(process.stdin, "stdin");
}

function asking(model: Model, flags: RunFlags): Ask {
  const { model: _source, quant, backend, numerics, threads, context, ...request } = flags;
  const { system, raw, chatTemplate, templateVariables, thinking, ...options } = request;
  const wantsChat = [system, chatTemplate, templateVariables].some((flag) => flag !== undefined);
  if (raw || !(model.hasChatTemplate || wantsChat)) {
    if (!raw) note("This model has no chat template, so it continues the prompt as plain text.");
    return (turns, signal) => model.generate(turns[turns.length - 1].content, { ...options, signal });
  }
  const opening = system === undefined ? [] : [{ role: "system", content: system }];
  return (turns, signal) =>
    model.chat([...opening, ...turns], { ...options, chatTemplate, templateVariables, thinking, signal });
}
